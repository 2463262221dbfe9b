package dcp

import (
	"cmp"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/mcbp"
)

const (
	rigUUID    = 0xabc
	rigSeconds = 1_700_000_000
	rigValue   = `"value"`
	// rigCollection is the id of collection a.
	rigCollection = 8
)

var rigLog = mcbp.FailoverLog{{UUID: rigUUID}}.Append(nil)

// rig plays both ends of a connection to a judge. Its producer is correct
// unless a test edits a frame.
type rig struct {
	history *conformance.History
	judge   *Judge
	*Connection

	high, purge    uint64
	opaque, stream uint32
	collections    bool
	// changes has each change by its seqno, which also serves as its revision.
	changes map[uint64]Change
}

func newRig(profile Capabilities) *rig {
	r := &rig{history: conformance.NewHistory(&conformance.Scenario{Protocol: Protocol}, nil), changes: map[uint64]Change{}}
	r.judge = NewJudge(r.history, profile, 0, VBucket{State: "active", Log: rigLog}, func() uint64 { return r.purge })
	r.connect(profile.Has(Collections), 0)
	return r
}

func (r *rig) connect(collections bool, flags memd.DcpOpenFlag) {
	r.Connection, r.collections = r.judge.Connect("consumer"), collections
	features := mcbp.AppendFeatures(nil, memd.FeatureSnappy)
	if collections {
		features = mcbp.AppendFeatures(features, memd.FeatureCollections)
	}
	r.call(mcbp.Frame{Opcode: memd.CmdHello, Value: features}, memd.StatusSuccess, features)
	r.call(mcbp.Frame{Opcode: memd.CmdDcpOpenConnection, Extras: mcbp.AppendOpen(nil, flags|memd.DcpOpenFlagProducer)}, memd.StatusSuccess, nil)
	r.control("enable_noop", "true")
}

func (r *rig) control(key, value string) {
	r.call(mcbp.Frame{Opcode: memd.CmdDcpControl, Key: []byte(key), Value: []byte(value)}, memd.StatusSuccess, nil)
}

func (r *rig) send(request mcbp.Frame) {
	r.opaque++
	if request.Opaque = r.opaque; request.Opcode == memd.CmdDcpStreamReq {
		r.stream = r.opaque
	}
	r.Sent("consumer", "producer", request.Append(nil))
}

func (r *rig) receive(frame mcbp.Frame) { r.Received("consumer", "producer", frame.Append(nil)) }

func (r *rig) call(request mcbp.Frame, status memd.StatusCode, value []byte) {
	r.send(request)
	r.receive(mcbp.Frame{Magic: mcbp.Response, Opcode: request.Opcode, Opaque: r.opaque, Status: status, Value: value})
}

func (r *rig) change(change Change) {
	r.high++
	change.Seqno, change.CAS = r.high, uint64(rigSeconds*time.Second)+r.high
	change.Rev = r.high
	r.changes[r.high] = change
	r.judge.Changed(change)
}

func (r *rig) document(kind ChangeKind, key Key) {
	collection, name := key.Split()
	change := Change{Kind: kind, Name: string(key), Key: name}
	if collection != Default {
		change.Collection = rigCollection
	}
	if kind == Written {
		change.Value = []byte(rigValue)
	}
	r.change(change)
}

func (r *rig) write(keys ...Key) {
	for _, key := range keys {
		r.document(Written, key)
	}
}

func (r *rig) createA() {
	r.change(Change{Kind: CollectionCreated, Name: "a", Collection: rigCollection})
}

const onlyA = `{"collections":["8"]}`

// request asks from a seqno to another, where 0 means no end.
func request(from, to uint64, options string) mcbp.Frame {
	extras := mcbp.StreamRequest{Start: from, End: cmp.Or(to, mcbp.NoEnd), UUID: rigUUID, SnapStart: from, SnapEnd: from}
	return mcbp.Frame{Opcode: memd.CmdDcpStreamReq, Extras: extras.Append(nil), Value: []byte(options)}
}

func (r *rig) open(from, to uint64, options string) {
	r.call(request(from, to, options), memd.StatusSuccess, rigLog)
}

func (r *rig) message(opcode memd.CmdCode, extras []byte) {
	r.receive(mcbp.Frame{Opcode: opcode, Opaque: r.stream, Extras: extras})
}

func (r *rig) marker(marker mcbp.Marker) {
	extras, value := marker.Encode(nil)
	r.receive(mcbp.Frame{Opcode: memd.CmdDcpSnapshotMarker, Opaque: r.stream, Extras: extras, Value: value})
}

// snapshot sends a memory marker and some changes.
func (r *rig) snapshot(start, end uint64, seqnos ...uint64) {
	r.marker(mcbp.Marker{Start: start, End: end, Flags: mcbp.MarkerMemory})
	r.deliver(seqnos...)
}

func (r *rig) deliver(seqnos ...uint64) {
	for _, seqno := range seqnos {
		r.receive(r.event(seqno))
	}
}

func (r *rig) advance(seqno uint64)            { r.message(memd.CmdDcpSeqNoAdvanced, mcbp.Uint64(seqno)) }
func (r *rig) outOfOrder(edge uint32)          { r.message(memd.CmdDcpOsoSnapshot, mcbp.Uint32(edge)) }
func (r *rig) end(reason memd.StreamEndStatus) { r.message(memd.CmdDcpStreamEnd, mcbp.Uint32(reason)) }

func (r *rig) event(seqno uint64) mcbp.Frame {
	change := r.changes[seqno]
	frame := mcbp.Frame{Opaque: r.stream, CAS: change.CAS, Key: []byte(change.Key), Value: change.Value}
	if r.collections {
		frame.Key = mcbp.AppendKey(nil, change.Collection, change.Key)
	}
	switch change.Kind {
	case Written:
		frame.Opcode, frame.Extras = memd.CmdDcpMutation, mcbp.Mutation{Seqno: seqno, Rev: seqno}.Append(nil)
	case Deleted:
		frame.Opcode, frame.Extras = memd.CmdDcpDeletion, mcbp.Deletion{Seqno: seqno, Rev: seqno}.Append(nil)
	default:
		frame.Opcode, frame.CAS, frame.Key = memd.CmdDcpEvent, 0, nil
		if change.Kind == CollectionCreated {
			frame.Key = []byte(change.Name)
		}
		frame.Extras, frame.Value = mcbp.SystemEvent{Seqno: seqno, Event: eventCodes[change.Kind], Collection: change.Collection}.Encode(nil)
	}
	return frame
}
