package jetstream

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/internal/natswire"
)

// anyReply has the fields of the replies to all requests.
type anyReply struct {
	natswire.StreamInfo
	Success   bool                    `json:"success"`
	Stream    string                  `json:"stream"`
	Seq       uint64                  `json:"seq"`
	Duplicate bool                    `json:"duplicate"`
	Purged    uint64                  `json:"purged"`
	Message   *natswire.StoredMessage `json:"message"`
}

// formOf returns the name of a reply's type, and whether it has the field success.
func formOf(step conformance.Step) (name string, confirms bool) {
	switch step := step.(type) {
	case js.Consumer:
		return "consumer_create", false
	case js.DeleteConsumer:
		return "consumer_delete", true
	case js.Purge:
		return "stream_purge", true
	case js.Delete:
		return "stream_msg_delete", true
	case js.Stepdown:
		if step.Consumer != "" {
			return "consumer_leader_stepdown", true
		}
		return "stream_leader_stepdown", true
	case js.Get:
		return "stream_msg_get", false
	case js.Info:
		return "stream_info", false
	case js.Update:
		return "stream_update", false
	}
	return "", false
}

func checkType(reply natswire.Reply, name string) error {
	if want := natswire.ReplyType(name); name != "" && reply.Type != want {
		return malformedError{fmt.Errorf("a reply has the type %.80q, not %s", reply.Type, want)}
	}
	return nil
}

// decodeReply returns a refusal that will pass as the error.
func (p *player) decodeReply(request outgoing, op natswire.Op) (js.Reply, error) {
	step := request.Step
	switch step := step.(type) {
	case js.Get:
		if step.Direct {
			return p.decodeDirect(op)
		}
	case js.Ack, js.Nak, js.Term, js.Progress:
		if len(op.Header)+len(op.Payload) > 0 {
			return js.Reply{}, malformedError{fmt.Errorf("the confirmation of an ack is not empty: %.200q", string(op.Header)+string(op.Payload))}
		}
		return js.Reply{}, nil
	}
	raw, err := decode[anyReply](op.Payload)
	name, confirms := formOf(step)
	switch {
	case err != nil:
		return js.Reply{}, err
	case raw.Error != nil && errors.As(p.servers.limited(raw.Error), new(roomError)):
		return js.Reply{}, p.servers.limited(raw.Error)
	case raw.Error != nil && passing(raw.Error) && raw.Error.Status != natswire.StatusOf(raw.Error.Code):
		return js.Reply{}, malformedError{fmt.Errorf("a temporary error has the status %d: %w", raw.Error.Status, raw.Error)}
	case raw.Error != nil && (passing(raw.Error) || raw.Error.Code == natswire.CodeStreamNotFound || p.missesPeer(raw.Error)):
		return js.Reply{}, raw.Error
	case raw.Error != nil && (raw.Error.Code <= 0 || raw.Error.Code > math.MaxUint16):
		return js.Reply{}, malformedError{fmt.Errorf("an error with no valid err_code: %w", raw.Error)}
	case confirms && raw.Success == (raw.Error != nil):
		return js.Reply{}, malformedError{errors.New("a reply must have either an error or success")}
	}
	reply := js.Reply{Stream: raw.Stream, Seq: raw.Seq, Duplicate: raw.Duplicate, Purged: raw.Purged}
	if m := raw.Message; m != nil {
		reply.Message, reply.Time = p.stream.message(m.Seq, m.Subject, m.Header, m.Data), nanos(m.Time)
	}
	if raw.Error != nil {
		reply.Error, reply.Status, reply.Description = uint16(raw.Error.Code), raw.Error.Status, raw.Error.Description
	} else if asked, isInfo := step.(js.Info); isInfo || name == "stream_update" {
		reply.Info = new(p.counters(raw.StreamInfo, &asked))
	} else if _, isConsumer := step.(js.Consumer); isConsumer {
		sent, _ := decode[natswire.ConsumerRequest](request.op.Payload)
		info, unreadable := decode[natswire.ConsumerInfo](op.Payload)
		reply.Consumer, err = new(p.stateOf(info, sent.Config, request.Sent)), cmp.Or(unreadable, p.checkNames(info, sent.Config.Durable))
	}
	return reply, cmp.Or(err, checkType(raw.Reply, name))
}

// missesPeer reports whether a refusal rests on a node that is back, which the cluster learns late.
func (p *player) missesPeer(refusal *natswire.APIError) bool {
	return refusal.Code == natswire.CodeNoPeers && strings.Contains(refusal.Description, "peer offline") && p.servers.out() == 0
}

// decodeDirect gives a status the err_code that the leader would have sent.
func (p *player) decodeDirect(op natswire.Op) (js.Reply, error) {
	header := op.Header
	switch status := header.Status(); {
	case status == natswire.StatusNotFound && len(op.Payload) == 0:
		return js.Reply{Error: uint16(natswire.CodeMessageNotFound), Status: 404}, nil
	case status == natswire.StatusBadRequest && len(op.Payload) == 0:
		return js.Reply{Error: uint16(natswire.CodeBadRequest), Status: 400}, nil
	}
	seq, badSeq := strconv.ParseUint(header.Get(natswire.HeaderSequence), 10, 64)
	stamp, badStamp := time.Parse(time.RFC3339Nano, header.Get(natswire.HeaderTimeStamp))
	if cmp.Or(badSeq, badStamp) != nil || header.Status() != 0 {
		return js.Reply{}, malformedError{fmt.Errorf("a direct get is answered by neither a message nor a refusal: %.200q", []byte(header))}
	}
	own := header.Without(natswire.HeaderStream, natswire.HeaderSubject, natswire.HeaderSequence, natswire.HeaderTimeStamp)
	return js.Reply{
		Message: p.stream.message(seq, header.Get(natswire.HeaderSubject), own, op.Payload),
		Stream:  header.Get(natswire.HeaderStream), Time: nanos(stamp),
	}, nil
}

// nanos gives 0 for the zero time, which servers send for none.
func nanos(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixNano()
}

// counters takes nil for the request of all subjects and holes.
func (p *player) counters(info natswire.StreamInfo, asked *js.Info) js.Counters {
	state := info.State
	counters := js.Counters{
		Messages: state.Messages, FirstSeq: state.FirstSeq, LastSeq: state.LastSeq, Bytes: state.Bytes,
		NumSubjects: state.NumSubjects, NumDeleted: state.NumDeleted, Subjects: make(map[string]uint64, len(state.Subjects)), Deleted: state.Deleted,
		Config: canonical(info.Config), Created: nanos(info.Created), FirstTime: nanos(state.FirstTime), LastTime: nanos(state.LastTime), Asked: asked,
	}
	for subject, count := range state.Subjects {
		counters.Subjects[p.stream.relative(subject)] = count
	}
	if p.has(subjectPages) {
		counters.Page = &js.Page{Total: info.Total, Offset: info.Offset}
	}
	return counters
}

// canonical leaves out what is not set, however a server says so, and the
// metadata that it adds.
func canonical(config natswire.StreamConfig) string {
	const unlimited = -1
	for _, limit := range [...]*int64{&config.MaxMsgs, &config.MaxMsgsPerSubject, &config.MaxBytes} {
		if *limit == unlimited {
			*limit = 0
		}
	}
	if config.MaxMsgSize == unlimited {
		config.MaxMsgSize = 0
	}
	if config.Metadata = nil; config.Compression == "none" {
		config.Compression = ""
	}
	encoded, _ := json.Marshal(config)
	return string(encoded)
}

// asked returns the configuration that is sent for some settings, as the judge takes it.
func (s stream) asked(settings js.Stream) string {
	config, _ := decode[natswire.StreamConfig](s.config(settings))
	return canonical(config)
}
