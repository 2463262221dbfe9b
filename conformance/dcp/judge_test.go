package dcp

import (
	"strings"
	"testing"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/mcbp"
)

var newest = Profile("8.0.0")

// edited delivers the write of k, or its deletion, after an edit.
func edited(kind ChangeKind, flags memd.DcpOpenFlag, edit func(*mcbp.Frame)) func(*rig) {
	return func(r *rig) {
		r.connect(true, flags)
		if r.write("k"); kind == Deleted {
			r.document(Deleted, "k")
		}
		r.open(0, 0, "")
		r.marker(mcbp.Marker{End: r.high, Flags: mcbp.MarkerDisk | mcbp.MarkerCheckpoint})
		frame := r.event(r.high)
		edit(&frame)
		r.receive(frame)
	}
}

func editedWrite(edit func(*mcbp.Frame)) func(*rig) { return edited(Written, 0, edit) }

func mutationExtras(extras mcbp.Mutation) func(*rig) {
	return editedWrite(func(f *mcbp.Frame) { f.Extras = extras.Append(nil) })
}

func deletedAt(seconds uint32) func(*rig) {
	return edited(Deleted, memd.DcpOpenFlagIncludeDeleteTimes, func(f *mcbp.Frame) {
		f.Extras = mcbp.Deletion{Layout: mcbp.DeletionV2, Seqno: 2, Rev: 2, DeleteTime: seconds}.Append(nil)
	})
}

// streaming writes j, k and j again, and opens a stream from 0.
func streaming(to uint64, then func(*rig)) func(*rig) {
	return func(r *rig) {
		r.write("j", "k", "j")
		r.open(0, to, "")
		then(r)
	}
}

// filtered creates collection a at seqno 1, writes a/j, a/k and other, and
// opens a stream of a.
func filtered(then func(*rig)) func(*rig) {
	return func(r *rig) {
		r.control("enable_out_of_order_snapshots", "true")
		r.createA()
		r.write("a/j", "a/k", "other")
		r.open(0, 0, onlyA)
		then(r)
	}
}

// overtaken lets a purge pass a consumer that has k, after its request.
func overtaken(then func(*rig)) func(*rig) {
	return func(r *rig) {
		r.write("k")
		r.document(Deleted, "k")
		r.write("j")
		r.open(1, 0, "")
		r.purge = 2
		then(r)
	}
}

// revised backfills the write of k with the revision of the change after it.
func revised(persistent bool, next ChangeKind) func(*rig) {
	return func(r *rig) {
		r.judge.persistent = persistent
		r.write("k")
		r.open(0, 0, "")
		r.marker(mcbp.Marker{End: 1, Flags: mcbp.MarkerDisk | mcbp.MarkerCheckpoint})
		r.document(next, "k")
		frame := r.event(1)
		frame.Extras = mcbp.Mutation{Seqno: 1, Rev: 2}.Append(nil)
		r.receive(frame)
	}
}

// keyAlone backfills the write of k without its value.
func keyAlone(persistent bool, datatype mcbp.Datatype) func(*rig) {
	return func(r *rig) {
		r.judge.persistent = persistent
		edited(Written, memd.DcpOpenFlagNoValue, func(f *mcbp.Frame) { f.Value, f.Datatype = nil, datatype })(r)
	}
}

func windowOf(bytes string, then func(*rig)) func(*rig) {
	return func(r *rig) {
		r.control("connection_buffer_size", bytes)
		streaming(0, then)(r)
	}
}

// branchedTo fails over a vbucket that has one write.
func branchedTo(log ...mcbp.Token) func(*rig) {
	return func(r *rig) {
		r.write("k")
		r.judge.Branched(VBucket{State: "active", High: 1, Log: mcbp.FailoverLog(log).Append(nil)})
	}
}

func closeRequest() mcbp.Frame { return mcbp.Frame{Opcode: memd.CmdDcpCloseStream} }

func judged(script func(*rig)) conformance.Judgement {
	r := newRig(newest)
	script(r)
	r.Close()
	return r.history.Judge(nil)
}

var violations = map[*conformance.Rule]map[string]func(*rig){
	staysAlive: {
		"exited by itself": func(r *rig) { r.history.Died(&conformance.Death{Node: "memcached", Status: "signal: aborted"}, 0) },
	},
	oneResponse: {
		"no request was waiting": func(r *rig) { r.receive(mcbp.Frame{Magic: mcbp.Response, Opcode: memd.CmdDcpBufferAck}) },
		"got no response":        func(r *rig) { r.send(request(0, 0, "")); r.Unanswered(time.Second) },
		"hung up":                func(r *rig) { r.HungUp(time.Second) },
		"answered twice": func(r *rig) {
			r.call(request(0, 0, ""), memd.StatusRangeError, nil)
			r.receive(mcbp.Frame{Magic: mcbp.Response, Opcode: memd.CmdDcpStreamReq, Opaque: r.stream})
		},
	},
	requestDecision: {
		"uuid is not in the failover log": func(r *rig) {
			r.write("k")
			r.judge.Branched(VBucket{State: "replica", High: 1, Log: mcbp.FailoverLog{{UUID: 1}}.Append(nil)})
			r.open(1, 0, "")
		},
		"no new branch":                     branchedTo(mcbp.Token{UUID: rigUUID}),
		"at seqno 1 or below":               branchedTo(mcbp.Token{UUID: 1, Seqno: 2}, mcbp.Token{UUID: rigUUID}),
		"changed the entries":               branchedTo(mcbp.Token{UUID: 1, Seqno: 1}),
		"before it in the failover":         branchedTo(mcbp.Token{UUID: 1, Seqno: 1}, mcbp.Token{UUID: rigUUID, Seqno: 1}),
		"rollback to 1, because its branch": func(r *rig) { r.write("k"); r.call(request(5, 0, ""), memd.StatusRollback, mcbp.Uint64(0)) },
		"the vbucket is dead":               func(r *rig) { r.judge.Branched(VBucket{State: "dead", Log: rigLog}); r.open(0, 0, "") },
		"already open":                      streaming(0, func(r *rig) { r.open(0, 0, "") }),
		"the vbucket's failover log":        func(r *rig) { r.call(request(0, 0, ""), memd.StatusSuccess, nil) },
		"of no purged tombstone":            func(r *rig) { r.write("j", "k"); r.judge.Purged(1) },
		"a close request":                   func(r *rig) { r.call(closeRequest(), memd.StatusSuccess, nil) },
	},
	requestIsolation: {
		"without having been accepted": func(r *rig) { r.write("k"); r.send(request(0, 0, "")); r.snapshot(0, 1) },
		"fell silent":                  streaming(0, func(r *rig) { r.call(request(0, 0, ""), memd.StatusKeyExists, nil); r.Stalled() }),
	},
	negotiatedFormat: {
		"too few for a header":  func(r *rig) { r.Received("consumer", "producer", []byte{0x80}) },
		"break the protocol":    func(r *rig) { r.call(request(1, 0, ""), memd.StatusRollback, []byte{1}) },
		"no stream request had": editedWrite(func(f *mcbp.Frame) { f.Opaque++ }),
		"names vbucket 3":       editedWrite(func(f *mcbp.Frame) { f.VBucket = 3 }),
		"has the stream id 7":   editedWrite(func(f *mcbp.Frame) { f.Framing = mcbp.AppendStreamID(nil, 7) }),
		"framing extras a length of 0": func(r *rig) {
			r.control("enable_stream_id", "true")
			r.open(0, 0, `{"sid":1}`)
			raw := (&mcbp.Frame{Opcode: memd.CmdDcpDeletion, Opaque: r.stream, Framing: mcbp.AppendStreamID(nil, 1)}).Append(nil)
			raw[2] = 0
			r.Received("consumer", "producer", raw)
		},
		"its magic":                editedWrite(func(f *mcbp.Frame) { f.Magic = mcbp.ServerRequest }),
		"its datatype":             editedWrite(func(f *mcbp.Frame) { f.Datatype = mcbp.Xattrs }),
		"snappy":                   editedWrite(func(f *mcbp.Frame) { f.Datatype = mcbp.Snappy }),
		"a mutation's extras":      editedWrite(func(f *mcbp.Frame) { f.Extras = f.Extras[1:] }),
		"start with a collection":  editedWrite(func(f *mcbp.Frame) { f.Key = nil }),
		"has no place":             streaming(0, func(r *rig) { r.message(memd.CmdGet, nil) }),
		"extended metadata":        mutationExtras(mcbp.Mutation{Seqno: 1, Rev: 1, MetaBytes: 1}),
		"the datatype of one, 0x1": keyAlone(true, mcbp.JSON),
		"only the bits 0x3":        keyAlone(true, 0x10),
		"none was wanted":          edited(Written, memd.DcpOpenFlagNoValue, func(*mcbp.Frame) {}),
		"has a delete time":        edited(Deleted, memd.DcpOpenFlagIncludeDeleteTimes, func(*mcbp.Frame) {}),
		"expirations were not": edited(Deleted, memd.DcpOpenFlagIncludeDeleteTimes, func(f *mcbp.Frame) {
			f.Opcode, f.Extras = memd.CmdDcpExpiration, mcbp.Deletion{Layout: mcbp.Expiration, Seqno: 2}.Append(nil)
		}),
		"version of the marker": streaming(0, func(r *rig) { r.marker(mcbp.Marker{Version: mcbp.MarkerV22, End: 3, Flags: mcbp.MarkerDisk}) }),
		"only the first snapshot": filtered(func(r *rig) {
			r.outOfOrder(mcbp.OSOBegin)
			r.deliver(1, 2, 3)
			r.outOfOrder(mcbp.OSOEnd)
			r.outOfOrder(mcbp.OSOBegin)
		}),
		"may be out of order": streaming(0, func(r *rig) { r.outOfOrder(mcbp.OSOBegin) }),
	},
	seqnoOrder: {
		"out of place":         filtered(func(r *rig) { r.outOfOrder(mcbp.OSOBegin); r.deliver(1, 2, 3); r.advance(4) }),
		"before any marker":    streaming(0, func(r *rig) { r.deliver(1) }),
		"had already reached":  streaming(0, func(r *rig) { r.snapshot(0, 3, 2, 1) }),
		"outside its snapshot": streaming(0, func(r *rig) { r.snapshot(0, 2, 1, 2, 3) }),
	},
	markerOrder: {
		"where its snapshot comes from": streaming(0, func(r *rig) { r.marker(mcbp.Marker{End: 3, Flags: mcbp.MarkerDisk | mcbp.MarkerMemory}) }),
		"only a disk snapshot": func(r *rig) {
			r.write("k")
			diskOnly := request(0, 0, "")
			diskOnly.Extras[3] = byte(memd.DcpStreamAddFlagDiskOnly)
			r.call(diskOnly, memd.StatusSuccess, rigLog)
			r.snapshot(0, 1)
		},
		"ends before it starts":    streaming(0, func(r *rig) { r.snapshot(2, 1) }),
		"above the vbucket's high": streaming(0, func(r *rig) { r.snapshot(0, 4) }),
		"reaches back":             streaming(0, func(r *rig) { r.snapshot(0, 2, 1, 2); r.snapshot(2, 3) }),
		"leaves out the start":     streaming(0, func(r *rig) { r.snapshot(1, 3) }),
		"inside an out-of-order":   filtered(func(r *rig) { r.outOfOrder(mcbp.OSOBegin); r.snapshot(0, 4) }),
	},
	keyOncePerSnapshot: {"sent j twice": streaming(0, func(r *rig) { r.snapshot(0, 3, 1, 2, 3) })},
	consistentSnapshot: {
		"wrong value":               editedWrite(func(f *mcbp.Frame) { f.Value = []byte("velue") }),
		"wrong CAS":                 editedWrite(func(f *mcbp.Frame) { f.CAS++ }),
		"something else":            editedWrite(func(f *mcbp.Frame) { f.Key = mcbp.AppendKey(nil, 0, "j") }),
		"wrong flags":               mutationExtras(mcbp.Mutation{Seqno: 1, Rev: 1, Flags: 1}),
		"wrong expiry":              mutationExtras(mcbp.Mutation{Seqno: 1, Rev: 1, Expiry: 1}),
		"wrong revision":            mutationExtras(mcbp.Mutation{Seqno: 1}),
		"of its later deletion":     revised(false, Deleted),
		"1 with the wrong revision": revised(false, Written),
		"the wrong revision":        revised(true, Deleted),
		"wrong datatype":            keyAlone(false, mcbp.JSON),
		"wrong delete time":         deletedAt(rigSeconds + 61),
		"left out the write of k":   streaming(0, func(r *rig) { r.snapshot(0, 3, 3) }),
		"left out the write of j":   streaming(0, func(r *rig) { r.snapshot(0, 2, 2) }),
		"changes left to send":      streaming(0, func(r *rig) { r.snapshot(0, 2, 1, 2); r.Stalled() }),
		"came back to a/k":          filtered(func(r *rig) { r.outOfOrder(mcbp.OSOBegin); r.deliver(1, 3, 3) }),
		"left out the write of a/j": filtered(func(r *rig) {
			r.outOfOrder(mcbp.OSOBegin)
			r.deliver(1, 3)
			r.outOfOrder(mcbp.OSOEnd)
		}),
	},
	snapshotEndReached: {
		"consistent at seqno 4": filtered(func(r *rig) { r.snapshot(0, 4, 1, 2, 3); r.Stalled() }),
		"never ended":           filtered(func(r *rig) { r.outOfOrder(mcbp.OSOBegin); r.deliver(1, 3, 2); r.Stalled() }),
		"never ends": filtered(func(r *rig) {
			r.outOfOrder(mcbp.OSOBegin)
			r.judge.Branched(VBucket{State: "replica", High: 3, Log: rigLog})
			for range 20 {
				r.deliver(2)
			}
		}),
	},
	collectionFilter: {
		"outside its filter":     filtered(func(r *rig) { r.snapshot(0, 4, 1, 2, 3, 4) }),
		"creation of collection": filtered(func(r *rig) { r.snapshot(0, 3, 2) }),
	},
	noSilentPurge: {"without the deletion of k": overtaken(func(r *rig) { r.snapshot(1, 3, 3) })},
	streamEndArrives: {
		"but no STREAM_END":            streaming(3, func(r *rig) { r.snapshot(0, 3, 2, 3); r.Stalled() }),
		"short of its end":             streaming(3, func(r *rig) { r.Stalled() }),
		"without having sent":          streaming(3, func(r *rig) { r.snapshot(0, 2, 1, 2); r.end(memd.StreamEndOK) }),
		"before its end seqno existed": streaming(4, func(r *rig) { r.snapshot(0, 3, 2, 3); r.end(memd.StreamEndOK) }),
	},
	cleanEnding: {
		"nothing had happened": streaming(0, func(r *rig) { r.snapshot(0, 3, 2, 3); r.end(memd.StreamEndTooSlow) }),
		"can get no further": func(r *rig) {
			for range 3 {
				r.open(0, 0, "")
				r.end(memd.StreamEndBackfillFailed)
			}
		},
		"reason state-changed": streaming(0, func(r *rig) { r.end(memd.StreamEndStateChanged) }),
		"is not true":          streaming(3, func(r *rig) { r.end(memd.StreamEndClosed) }),
		"after its STREAM_END": streaming(3, func(r *rig) { r.snapshot(0, 3, 2, 3); r.end(memd.StreamEndOK); r.end(memd.StreamEndOK) }),
		"requested again":      func(r *rig) { r.call(request(0, 0, ""), memd.StatusKeyExists, nil) },
		"was never told":       streaming(0, func(r *rig) { r.judge.Branched(VBucket{State: "dead", High: 3}); r.Stalled() }),
	},
	noRollbackLoop: {
		"state-changed 3 times in a row": func(r *rig) { rollBack(r, memd.StreamEndStateChanged, 3) },
		"the filter has missed nothing":  func(r *rig) { rollBack(r, memd.StreamEndStateChanged, 3) },
		"rollback 3 times in a row":      func(r *rig) { rollBack(r, mcbp.StreamEndRollback, 3) },
	},
	flowControl: {
		"kept sending":    windowOf("44", func(r *rig) { r.snapshot(0, 3, 2) }),
		"buffer had room": windowOf("100", func(r *rig) { r.snapshot(0, 3); r.Woke(44) }),
	},
	noop: {
		"never enabled": func(r *rig) { r.control("enable_noop", "false"); r.message(memd.CmdDcpNoop, nil) },
		"unanswered":    func(r *rig) { r.message(memd.CmdDcpNoop, nil); r.message(memd.CmdDcpNoop, nil) },
		"too soon":      func(r *rig) { r.message(memd.CmdDcpNoop, nil); r.HungUp(349 * time.Second) },
		"sent no noop":  func(r *rig) { r.control("set_noop_interval", "1"); r.StillOpen(33 * time.Second) },
		"kept a silent": func(r *rig) { r.StillOpen(391 * time.Second) },
	},
	durableWritePrepared: {
		"without a prepare": func(r *rig) { r.write("k"); r.judge.WasPrepared(Change{Kind: Deleted, Name: "k"}, 2) },
	},
}

// rollBack accepts and ends a caught-up consumer of collection a, so many times.
func rollBack(r *rig, reason memd.StreamEndStatus, rounds int) {
	r.createA()
	r.write("k")
	r.document(Deleted, "k")
	r.write("j")
	r.purge = 3
	r.judge.Purged(3)
	for range rounds {
		r.open(1, 0, onlyA)
		r.end(reason)
	}
}

func TestIllegalHistories(t *testing.T) {
	for _, rule := range rules {
		if len(violations[rule]) == 0 {
			t.Errorf("no history breaks %s", rule.ID)
		}
		for words, script := range violations[rule] {
			findings := judged(script).Findings
			if len(findings) != 1 || findings[0].Rule != rule.ID || !strings.Contains(findings[0].Message+findings[0].Expected+findings[0].Actual, words) {
				t.Errorf("want one finding of %s with %q, got %+v", rule.ID, words, findings)
			}
		}
	}
}

func TestLegalHistories(t *testing.T) {
	for name, script := range map[string]func(*rig){
		"out of order again after an empty snapshot": filtered(func(r *rig) {
			r.outOfOrder(mcbp.OSOBegin)
			r.outOfOrder(mcbp.OSOEnd)
			r.outOfOrder(mcbp.OSOBegin)
			r.deliver(1, 3, 2)
			r.outOfOrder(mcbp.OSOEnd)
		}),
		"one snapshot":              streaming(0, func(r *rig) { r.snapshot(0, 3, 2, 3); r.Stalled() }),
		"a snapshot for each":       streaming(0, func(r *rig) { r.snapshot(0, 1, 1); r.snapshot(2, 2, 2); r.snapshot(3, 3, 3) }),
		"snapshots past the end":    streaming(1, func(r *rig) { r.snapshot(0, 2, 1, 2); r.snapshot(3, 3, 3); r.end(memd.StreamEndOK) }),
		"a gap between markers":     filtered(func(r *rig) { r.snapshot(0, 3, 1, 2, 3); r.write("a/j"); r.snapshot(5, 5, 5) }),
		"seqno-advanced at an end":  filtered(func(r *rig) { r.snapshot(0, 4, 1, 2, 3); r.advance(4); r.Stalled() }),
		"seqno-advanced midway":     streaming(0, func(r *rig) { r.snapshot(0, 3); r.advance(1); r.deliver(2, 3) }),
		"out of order":              filtered(func(r *rig) { r.outOfOrder(mcbp.OSOBegin); r.deliver(1, 3, 2); r.outOfOrder(mcbp.OSOEnd); r.Stalled() }),
		"deletion of an unseen key": edited(Deleted, 0, func(*mcbp.Frame) {}),
		"a late delete time":        deletedAt(rigSeconds + 60),
		"any nru":                   mutationExtras(mcbp.Mutation{Seqno: 1, Rev: 1, NRU: 0xff}),
		"snappy":                    editedWrite(func(f *mcbp.Frame) { f.Datatype, f.Value = mcbp.Snappy, mcbp.Compress(f.Value) }),
		"keys only from disk": edited(Written, memd.DcpOpenFlagNoValue, func(f *mcbp.Frame) {
			f.CAS, f.Extras, f.Value = 0, mcbp.Mutation{Seqno: 1}.Append(nil), nil
		}),
		"a purge racing the request": overtaken(func(r *rig) {
			r.end(mcbp.StreamEndRollback)
			r.call(request(1, 0, ""), memd.StatusRollback, mcbp.Uint64(0))
		}),
		"two rounds of rollback":   func(r *rig) { rollBack(r, memd.StreamEndStateChanged, 2) },
		"JSON that HELLO left out": editedWrite(func(f *mcbp.Frame) { f.Datatype = mcbp.JSON }),
		"an end lost to a refused request": streaming(3, func(r *rig) {
			r.snapshot(0, 3, 2, 3)
			r.call(request(9, 0, ""), memd.StatusRollback, mcbp.Uint64(3))
			r.Stalled()
		}),
		"either refusal by a dead vbucket": func(r *rig) {
			r.judge.Branched(VBucket{State: "dead", Log: rigLog})
			r.call(request(9, 0, ""), memd.StatusRollback, mcbp.Uint64(0))
			r.call(request(9, 0, ""), memd.StatusNotMyVBucket, nil)
		},
		"temporary failures": func(r *rig) {
			r.call(request(0, 0, ""), memd.StatusTmpFail, []byte("busy"))
			r.call(request(0, 0, ""), memd.StatusOutOfMemory, nil)
		},
		"data after a close": streaming(0, func(r *rig) {
			r.control("send_stream_end_on_client_close_stream", "true")
			r.call(closeRequest(), memd.StatusSuccess, nil)
			r.snapshot(0, 3, 2)
			r.end(memd.StreamEndClosed)
		}),
		"a legacy snapshot without its end": func(r *rig) {
			r.connect(false, 0)
			r.write("k")
			r.createA()
			r.open(0, 0, "")
			r.snapshot(0, 2, 1)
			r.Stalled()
		},
		"a dropped collection left out": func(r *rig) {
			r.createA()
			r.write("a/k")
			r.change(Change{Kind: CollectionDropped, Name: "a", Collection: rigCollection})
			r.open(0, 0, "")
			r.snapshot(0, 3, 3)
		},
		"overshoot by one frame": windowOf("45", func(r *rig) { r.snapshot(0, 3, 2); r.message(memd.CmdDcpNoop, nil) }),
		"an idle hang-up":        func(r *rig) { r.StillOpen(390 * time.Second); r.HungUp(350 * time.Second) },
	} {
		if judgement := judged(script); judgement.Verdict != conformance.Pass {
			t.Errorf("%s: %+v", name, judgement)
		}
	}
}

func TestAnEndFromOutsideTheScenarioIsInconclusive(t *testing.T) {
	for _, reason := range []memd.StreamEndStatus{memd.StreamEndBackfillFailed, mcbp.StreamEndLostPrivileges, memd.StreamEndTooSlow} {
		if judgement := judged(streaming(0, func(r *rig) { r.end(reason) })); judgement.Verdict != conformance.Inconclusive {
			t.Errorf("reason %d: %+v", reason, judgement)
		}
	}
}

func TestConsumersWithDifferentValuesDifferFromTheReference(t *testing.T) {
	holding := func(value string) *conformance.History {
		r := newRig(newest)
		r.change(Change{Kind: Written, Name: "k", Key: "k", Value: []byte(value)})
		r.open(0, 0, "")
		r.snapshot(0, 1, 1)
		r.Requested().ObserveDocuments("")
		return r.history
	}
	if judgement := holding("x").Judge(holding("x")); judgement.Verdict != conformance.Pass {
		t.Errorf("equal values: %+v", judgement)
	}
	if findings := holding("x").Judge(holding("y")).Findings; len(findings) != 1 || findings[0].Rule != "dcp/matches-reference" {
		t.Errorf("different values: %+v", findings)
	}
}

// The releases are those whose tags in kv_engine first have each feature.
func TestProfilesFollowTheReleaseTags(t *testing.T) {
	for _, test := range []struct {
		step          conformance.Step
		without, with string
	}{
		{Connect{Expirations: true}, "6.0.5", "6.5.0"},
		{Connect{DatatypeOnly: true}, "6.0.0", "6.0.1"},
		{Set{Durable: "commit"}, "6.0.5", "6.5.0"},
		{Connect{DeletedXattrs: true}, "6.5.2", "6.6.0"},
		{Connect{FlatBuffers: true}, "7.1.6", "7.2.0"},
		{ModifyCollection{}, "7.2.9", "7.6.0"},
		{Connect{OSO: "plain"}, "6.6.5", "7.0.0"},
		{Connect{OSO: "advanced"}, "7.0.5", "7.1.0"},
		{Stream{Flags: []string{"undefined"}}, "7.1.6", "7.2.0"},
		{Stream{Flags: []string{"ignore-purged"}}, "7.1.6", "7.2.0"},
		{Stream{Flags: []string{"from-latest"}}, "7.2.9", "7.6.0"},
		{Stream{Flags: []string{"from-latest"}}, "7.2.10", "7.10.0"},
		{Connect{PurgeMarkers: true}, "7.6.12", "8.0.0"},
	} {
		if needs := stepNeeds(test.step); Profile(test.without).Has(needs) || !Profile(test.with).Has(needs) {
			t.Errorf("%+v needs %v, but came with %s", test.step, needs, test.with)
		}
	}
}

func TestAnswersThatDependOnTheRelease(t *testing.T) {
	for _, test := range []struct {
		version string
		flags   memd.DcpStreamAddFlag
		want    memd.StatusCode
	}{
		{"7.1.6", 0x08, memd.StatusSuccess},
		{"7.2.0", 0x08, memd.StatusInvalidArgs},
		{"7.2.9", mcbp.StreamFromLatest, memd.StatusInvalidArgs},
		{"7.6.0", mcbp.StreamFromLatest, memd.StatusSuccess},
		{"7.2.9", memd.DcpStreamAddFlagLatest, memd.StatusSuccess},
		{"7.6.0", memd.DcpStreamAddFlagLatest, memd.StatusRangeError},
	} {
		for _, status := range []memd.StatusCode{memd.StatusSuccess, memd.StatusInvalidArgs, memd.StatusRangeError} {
			r := newRig(Profile(test.version))
			r.createA()
			r.write("other")
			pastA := request(2, 0, onlyA)
			pastA.Extras[3] = byte(test.flags)
			r.call(pastA, status, rigLog)
			if r.Close(); r.history.Failed() == (status == test.want) {
				t.Errorf("%+v, answered %s: %+v", test, mcbp.StatusName(status), r.history.Judge(nil))
			}
		}
	}
}
