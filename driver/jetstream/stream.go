package jetstream

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/internal/text"
)

// duplicateWindow outlasts any batch, so that no id expires in a scenario.
const duplicateWindow = time.Hour

// stream is a scenario's stream under the names that keep it apart from others.
type stream struct {
	settings js.Stream
	// bucket is its name without the prefix that nats.go's stores require.
	bucket, name string
	// prefix starts each of its subjects.
	prefix string
	fit    fit
	// kin plays the scenario that it belongs to, if any.
	kin *player
}

func newStream(bucket string, settings js.Stream) stream {
	settings.Replicas = max(settings.Replicas, 1)
	switch settings.Kind {
	case "kv":
		// Enough history to give PurgeDeletes something to remove.
		settings.MaxMsgsPerSubject, settings.Discard, settings.DenyDelete = cmp.Or(settings.MaxMsgsPerSubject, 5), natswire.DiscardNew, true
		return stream{settings: settings, bucket: bucket, name: "KV_" + bucket, prefix: "$KV." + bucket + "."}
	case "object":
		settings.Discard = natswire.DiscardNew
		return stream{settings: settings, bucket: bucket, name: "OBJ_" + bucket, prefix: "$O." + bucket + "."}
	}
	return stream{settings: settings, bucket: bucket, name: bucket, prefix: bucket + "."}
}

func (s stream) config(settings js.Stream) []byte {
	config := natswire.StreamConfig{
		Name:                 s.name,
		Subjects:             []string{s.prefix + ">"},
		Retention:            cmp.Or(settings.Retention, natswire.RetainLimits),
		Storage:              cmp.Or(settings.Storage, natswire.StorageFile),
		Replicas:             settings.Replicas,
		Discard:              cmp.Or(settings.Discard, natswire.DiscardOld),
		MaxMsgs:              int64(settings.MaxMsgs),
		MaxMsgsPerSubject:    int64(settings.MaxMsgsPerSubject),
		FirstSeq:             settings.FirstSeq,
		DuplicateWindow:      cmp.Or(settings.DuplicateWindow, min(duplicateWindow, cmp.Or(settings.MaxAge, duplicateWindow))),
		MaxBytes:             int64(settings.MaxBytes),
		MaxMsgSize:           int32(settings.MaxMsgSize),
		DiscardNewPerSubject: settings.DiscardPerSubject,
		AllowDirect:          settings.AllowDirect,
		Compression:          settings.Compression,
		Sealed:               settings.Sealed,
		AllowRollup:          settings.AllowsRollup(),
		DenyPurge:            settings.DenyPurge,
		DenyDelete:           settings.DenyDelete,
		MaxAge:               settings.MaxAge,
		AllowTTL:             settings.AllowsTTL(),
		MarkerTTL:            settings.MarkerTTL,
	}
	for _, name := range settings.Origins() {
		origin := s.kin.siteCalled(name).stream
		config.Sources = append(config.Sources, natswire.Origin{Name: origin.name, Filter: origin.absolute(settings.Filter)})
	}
	if settings.Mirror != "" {
		config.Mirror, config.Sources, config.Subjects, config.DuplicateWindow = &config.Sources[0], nil, nil, settings.DuplicateWindow
	}
	return encode(s.fit.applied(config))
}

// message puts a stored message into the judge's terms.
func (s stream) message(seq uint64, subject string, header natswire.Header, body []byte) js.Message {
	if s.settings.IsCopy() {
		header = header.Portable()
	}
	return js.Message{Seq: seq, Subject: s.relative(subject), Header: headerDigest(header), Body: bodyDigest(body)}
}

func bodyDigest(body []byte) string { return digest(body, 32) }

// headerDigest keeps the names and the short fields, which the judge reads.
func headerDigest(header natswire.Header) string {
	const longestField, longestBlock = 256, 4096
	var kept []byte
	for line := range bytes.Lines(header) {
		if len(line) > longestField {
			name, _, _ := bytes.Cut(line[:longestField], []byte(":"))
			line = []byte(string(name) + ": " + digest(line, 0) + "\r\n")
		}
		kept = append(kept, line...)
	}
	return digest(kept, longestBlock)
}

func digest(data []byte, longestKept int) string {
	if len(data) <= longestKept {
		return string(data)
	}
	sum := sha256.Sum256(data)
	return fmt.Sprintf("%d bytes, sha256 %x", len(data), sum[:8])
}

// create is safe to repeat, since the same configuration is accepted twice. It
// fits the stream to the limits that it meets.
func (s *session) create(target *stream) (info natswire.StreamInfo, err error) {
	s.servers.own(target.name)
	again := func(err error) bool {
		room, isLimit := errors.AsType[roomError](err)
		if refusal, ok := errors.AsType[*natswire.APIError](room.cause); ok && target.fit.concede(refusal) {
			return true
		}
		// A cluster that has just started may not know all its peers yet, and a slow
		// one may look a repeated request's stream up before it has made it.
		unready := hasCode(err, natswire.CodeNoPeers) || isLimit && s.servers.Nodes > 1 && hasCode(room.cause, natswire.CodeInsufficientResources)
		return (s.servers.fresh && unready) || hasCode(err, natswire.CodeStreamNotFound)
	}
	err = s.retry(recoveryLimit, again, func() (err error) {
		info, err = call[natswire.StreamInfo](s, natswire.APIStreamCreate+target.name, target.config(target.settings), replyLimit)
		return err
	})
	room, isLimit := errors.AsType[roomError](err)
	switch {
	case isLimit && room.limit != natswire.Exhausted:
		// A stream that reserves nothing would find no more room alone.
		if room.limit == natswire.Unavailable && target.fit.maxBytes == 0 && target.settings.MaxBytes == 0 && !hasCode(room.cause, natswire.CodeNoPeers) {
			if room.limit = natswire.Forbidden; !s.servers.Limited {
				room.limit = natswire.Exhausted
			}
		}
		kind := fmt.Sprintf("%s storage and %s", cmp.Or(target.settings.Storage, natswire.StorageFile), text.Count(target.settings.Replicas, "replica"))
		return info, roomError{room.limit, fmt.Errorf("a stream with %s was refused: %w", kind, room.cause)}
	case err != nil && !errors.Is(err, errUnreachable):
		return info, fmt.Errorf("creating a stream: %w", err)
	}
	return info, err
}

// remove is content with a stream that does not exist.
func (s *session) remove(name string, limit time.Duration) error {
	err := s.retry(limit, nil, func() error {
		_, err := call[natswire.SuccessReply](s, natswire.APIStreamDelete+name, nil, replyLimit)
		return err
	})
	if hasCode(err, natswire.CodeStreamNotFound) {
		return nil
	}
	return err
}
