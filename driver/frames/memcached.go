package frames

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/frames"
	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/text"
)

const (
	longestValue  = 16 << 10
	mostDocuments = 64
)

// seededKeys exist in vbucket 0 when a scenario starts.
var seededKeys = []string{"a", "b"}

// Memcached is a site with a data port on which vbucket 0 is active.
type Memcached struct {
	Site
	// Login names a bucket of the kit's, which nobody else uses meanwhile.
	Login kv.Login
}

// Play runs a scenario. The bucket may hold what earlier ones left.
func (m Memcached) Play(ctx context.Context, scenario *conformance.Scenario, history *conformance.History) error {
	m.Login.Features = []memd.HelloFeature{memd.FeatureJSON, memd.FeatureSnappy, memd.FeatureXattr, memd.FeatureAltRequests}
	return play(ctx, m.Site, memcachedDialect{m, history, keysOf(scenario)}, scenario, history)
}

// keysOf lists the documents that the bystander reads.
func keysOf(scenario *conformance.Scenario) []string {
	keys := slices.Clone(seededKeys)
	for _, step := range scenario.Steps {
		sender, ok := step.(frames.Sender)
		if !ok {
			continue
		}
		frame, err := mcbp.DecodeClipped([]byte(sender.Piece().Bytes))
		key := string(frame.Key)
		if err == nil && key != "" && len(key) <= mcbp.MaxKeyBytes && len(keys) < mostDocuments && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

type memcachedDialect struct {
	Memcached
	history *conformance.History
	keys    []string
}

func (d memcachedDialect) options(name string) kv.Options {
	return kv.Options{Clock: d.Clock, Timeout: patience, Recorder: d.history, Client: name, Server: serverName}
}

type memcachedReader struct {
	client *kv.Client
	keys   []string
}

func (d memcachedDialect) behave(ctx context.Context, name string) (reader, error) {
	conn, err := d.Dial(ctx)
	if err != nil {
		return nil, err
	}
	client := kv.New(conn, d.options(name))
	if err := client.Open(ctx, d.Login); err != nil {
		client.Close()
		return nil, err
	}
	return memcachedReader{client, d.keys}, nil
}

func (r memcachedReader) close() { r.client.Close() }

// seed makes do with a document that an earlier scenario left locked.
func (r memcachedReader) seed(ctx context.Context) error {
	for _, key := range r.keys {
		request := r.client.Request(memd.CmdDelete, kv.Address{Key: key})
		if slices.Contains(seededKeys, key) {
			request.Opcode, request.Extras, request.Value = memd.CmdSet, mcbp.Store{}.Append(nil), []byte(`{"seed":1}`)
		}
		if _, err := r.client.Do(ctx, request, memd.StatusKeyNotFound, memd.StatusLocked, memd.StatusInvalidArgs); err != nil {
			return err
		}
	}
	return nil
}

func (r memcachedReader) read(ctx context.Context) (reading frames.Reading, err error) {
	for _, key := range r.keys {
		document, timed, err := r.readDocument(ctx, kv.Address{Key: key})
		if err != nil {
			return reading, err
		}
		reading.Items, reading.Timed = append(reading.Items, strconv.Quote(key)+": "+document), reading.Timed || timed
	}
	return reading, nil
}

// readDocument leaves out the CAS, which a lock hides for a while.
func (r memcachedReader) readDocument(ctx context.Context, at kv.Address) (document string, timed bool, err error) {
	reply, err := r.client.Do(ctx, r.client.Request(memd.CmdGet, at), memd.StatusKeyNotFound, memd.StatusInvalidArgs)
	if err != nil {
		return "", false, err
	}
	if reply.Status != memd.StatusSuccess {
		return "absent", false, nil
	}
	value, _, err := reply.Plain()
	if err != nil {
		return "", false, err
	}
	document = strconv.Quote(text.Clip(string(value), longestValue))
	if reply, err = r.client.Do(ctx, r.client.Request(memd.CmdGetMeta, at), memd.StatusKeyNotFound); err != nil {
		return "", false, err
	}
	if reply.Status != memd.StatusSuccess {
		// It has expired between the two requests.
		return "absent", true, nil
	}
	meta, err := mcbp.ParseMeta(reply.Extras)
	return fmt.Sprintf("revision %d, flags %d, expiry %d, %s", meta.Rev, meta.Flags, meta.Expiry, document), meta.Expiry != 0, err
}
