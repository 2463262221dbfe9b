package bucket_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/reference/internal/bucket"
)

func TestOpenIsChecked(t *testing.T) {
	const producer = memd.DcpOpenFlagProducer
	r := plainRig(t)
	r.answers("a stream before open", streamAll(0), "invalid")
	r.answers("no name", open("", producer), "invalid")
	r.answers("a long name", open(strings.Repeat("n", 201), producer), "invalid")
	r.answers("an unknown flag", open("n", producer|0x4000), "invalid")
	r.answers("both ways of no value", open("n", producer|memd.DcpOpenFlagNoValue|mcbp.OpenNoValueWithDatatype), "invalid")
	r.answers("user xattrs without xattrs", open("n", producer|mcbp.OpenDeletedUserXattrs), "invalid")
	r.connect(memd.FeatureUnorderedExec).answers("unordered execution", open("n", producer), "not-supported")
	r.answers("open", open("n", producer), "ok")
	r.answers("a second open", open("m", producer), "invalid")
	r.connect().answers("the same name", open("n", producer), "ok")
	r.answers("the older connection", about(memd.CmdNoop, ""), "hangup")
}

func TestReplicationIsRefused(t *testing.T) {
	r := plainRig(t)
	r.answers("a consumer", open("n", 0), "not-supported")
	p := r.produce(0)
	p.answers("takeover", streamAll(mcbp.StreamTakeover), "not-supported")
	p.answers("sync writes", control("enable_sync_writes", "true"), "not-supported")
	p.answers("history", control("change_streams", "true"), "not-supported")
	for _, opcode := range []memd.CmdCode{memd.CmdDcpAddStream, memd.CmdDcpSetVbucketState, mcbp.CmdDcpPrepare, mcbp.CmdDcpCommit} {
		p.answers(mcbp.OpcodeName(opcode), about(opcode, ""), "not-supported")
	}
}

func TestControlsAreChecked(t *testing.T) {
	p := plainRig(t).produce(0)
	for setting, want := range map[string]string{
		"colour=red": "invalid", "enable_noop=": "invalid", "enable_noop=yes": "ok", "enable_out_of_order_snapshots=false": "invalid",
		"set_noop_interval=0.1": "ok", "set_noop_interval=0.05": "invalid",
		"connection_buffer_size=0": "ok", "connection_buffer_size=-1": "invalid", "stream_buffer_size=1": "not-supported",
		"set_priority=high": "ok", "backfill_order=random": "invalid",
		"force_value_compression=true": "invalid", "max_marker_version=2.2": "not-supported",
	} {
		key, value, _ := strings.Cut(setting, "=")
		p.answers(setting, control(key, value), want)
	}
}

func TestOpenFlagsChooseThePartsOfAValue(t *testing.T) {
	const xattrs = memd.DcpOpenFlagIncludeXattrs
	r := plainRig(t)
	writer := r.connect(memd.FeatureXattr)
	value := append(mcbp.AppendXattrs(nil, []mcbp.Xattr{{Key: "_s", Value: "1"}, {Key: "u", Value: "2"}}), "{}"...)
	for _, key := range []string{"live", "dead"} {
		request := set(key, 0, string(value))
		request.Datatype = mcbp.Xattrs
		writer.answers("set", request, "ok")
	}
	writer.answers("delete", about(memd.CmdDelete, "dead"), "ok")
	r.bucket.DropCheckpoints(0)
	for flags, want := range map[memd.DcpOpenFlag]string{
		0:                                "live 1 []{}, dead 0 []",
		xattrs:                           "live 5 [{_s 1} {u 2}]{}, dead 4 [{_s 1}]",
		xattrs | memd.DcpOpenFlagNoValue: "live 4 [{_s 1} {u 2}], dead 4 [{_s 1}]",
		memd.DcpOpenFlagNoValue:          "live 0 [], dead 0 []",
		mcbp.OpenNoValueWithDatatype:     "live 5 [], dead 4 []",
	} {
		// goxdcr relies on the JSON bit, and does not ask for it.
		p := r.produce(flags, memd.FeatureXattr)
		p.answers("stream", streamAll(0), "ok")
		var documents []string
		for _, frame := range p.rest()[1:] {
			found, body, _ := mcbp.ParseValue(frame.Datatype, frame.Value) // A bare datatype has no value to parse.
			documents = append(documents, fmt.Sprintf("%s %d %v%s", frame.Key, frame.Datatype, found, body))
		}
		p.equal(fmt.Sprintf("flags %#x", flags), strings.Join(documents, ", "), want)
	}
}

// This is how a cursor is dropped, and shown to be, on a real server.
func TestMemoryPressureDropsACursor(t *testing.T) {
	for version, pressure := range map[bucket.Version]mcbp.Frame{
		bucket.V55: parameter(mcbp.ParamCheckpoint, "cursor_dropping_checkpoint_mem_upper_mark", "0"),
		bucket.V80: parameter(mcbp.ParamCheckpoint, "checkpoint_memory_recovery_upper_mark", "0"),
	} {
		for allowed, want := range map[string]string{"true": "backfilling false 1", "false": "backfilling true 0"} {
			r := newRig(t, bucket.Options{Version: version}, bucket.Spec{BackfillBytes: 1})
			r.write("a", "b")
			r.bucket.DropCheckpoints(0)
			p := r.produce(0)
			p.answers("window", control("connection_buffer_size", "1"), "ok")
			p.answers("dropping", control("supports_cursor_dropping", allowed), "ok")
			p.answers("stream", streamAll(0), "ok")
			disk := map[bucket.Version]string{bucket.V55: "disk", bucket.V80: "disk checkpoint"}[version]
			p.hears("MARKER 0..2 " + disk)
			r.answers("low watermark", parameter(mcbp.ParamFlush, "mem_low_wat", "1"), "ok")
			r.answers("pressure", pressure, "ok")
			r.sleep(time.Second)
			r.equal("drops from the only checkpoint", r.stat("", "ep_cursors_dropped"), "0")
			r.write("c")
			r.sleep(time.Second)
			stream := "eq_dcpq:" + t.Name() + ":stream_0_"
			r.equal("state, cursor and drops", r.stat("dcp", stream+"state")+" "+r.stat("dcp", stream+"cursor_registered")+" "+r.stat("", "ep_cursors_dropped"), want)

			p.answers("window", control("connection_buffer_size", "0"), "ok")
			second := map[string]string{"true": disk, "false": "memory checkpoint"}[allowed]
			p.hears("MUTATION seqno=1 key=a; MUTATION seqno=2 key=b; MARKER 3..3 " + second + "; MUTATION seqno=3 key=c")
		}
	}
}

func TestLostPrivilegeEndsStreams(t *testing.T) {
	for want, features := range map[string][]memd.HelloFeature{"privileges-lost": {memd.FeatureCollections}, "ok": nil} {
		r := plainRig(t)
		p := r.produce(0, features...)
		p.answers("stream", streamAll(0), "ok")
		r.cluster.SetPrivileges(bucket.Administrator, bucket.MayRead)
		p.hears("STREAM_END reason=" + want)
		p.answers("a new stream", streamAll(0), "no-access")
	}
}

func TestSeqnosByCollection(t *testing.T) {
	r := plainRig(t)
	r.write("k")
	other, err := r.bucket.CreateCollection(mcbp.DefaultName, "other", 0)
	r.check(err)
	_, err = r.bucket.CreateScope("s")
	r.check(err)
	ask := func(p peer, query mcbp.SeqnoQuery) string {
		reply := p.call(mcbp.Frame{Opcode: memd.CmdGetAllVBSeqnos, Extras: query.Append(nil)})
		seqnos, err := mcbp.ParseVBucketSeqnos(reply.Value)
		p.check(err)
		return fmt.Sprint(mcbp.StatusName(reply.Status), seqnos)
	}
	modern := r.connect(memd.FeatureCollections)
	r.equal("all", ask(modern, mcbp.SeqnoQuery{}), "ok[{0 3}]")
	r.equal("one collection", ask(modern, mcbp.SeqnoQuery{HasCollection: true, Collection: other}), "ok[{0 2}]")
	r.equal("an unknown one", ask(modern, mcbp.SeqnoQuery{HasCollection: true, Collection: 99}), "ok[]")
	r.equal("replicas", ask(modern, mcbp.SeqnoQuery{State: memd.VbucketStateReplica}), "ok[]")
	r.equal("without collections", ask(r.peer, mcbp.SeqnoQuery{}), "ok[{0 1}]")
	r.equal("an id without collections", ask(r.peer, mcbp.SeqnoQuery{HasCollection: true}), "invalid[]")
}

// Reason 6, rollback, is defined, but kv_engine turns it into 2 before it is queued.
func TestARollbackEndsAStreamAsAChangeOfState(t *testing.T) {
	for name, overtake := range map[string]func(*bucket.Bucket){
		"purge":    func(b *bucket.Bucket) { b.Purge(0) },
		"failover": func(b *bucket.Bucket) { b.Failover(0, 1) },
	} {
		r := plainRig(t)
		r.write("gone")
		r.answers("delete", about(memd.CmdDelete, "gone"), "ok")
		r.write("kept")
		r.bucket.DropCheckpoints(0)
		r.bucket.HoldBackfills(0, bucket.BeforeScan)
		p := r.produce(0)
		p.answers(name, streamRequest(r.resume(1)), "ok")
		overtake(r.bucket)
		r.bucket.HoldBackfills(0, bucket.RunFreely)
		p.hears("STREAM_END reason=state-changed")
	}
}

func TestOnlyASnapshotThatStartsACheckpointHasItsFlag(t *testing.T) {
	r := plainRig(t)
	p := r.produce(0)
	p.answers("stream", streamAll(0), "ok")
	r.write("a")
	p.hears("MARKER 0..1 memory checkpoint; MUTATION seqno=1 key=a")
	r.write("b")
	p.hears("MARKER 2..2 memory; MUTATION seqno=2 key=b")
	r.bucket.CloseCheckpoint(0)
	r.write("c")
	frames := p.rest()
	mutation, err := mcbp.ParseMutation(frames[1].Extras)
	r.check(err)
	r.equal("marker and nru", fmt.Sprint(strings.Contains(mcbp.Describe(frames[0].Raw), "checkpoint"), mutation.NRU), "true 2")
	r.equal("checkpoints", r.stat("checkpoint 0", "vb_0:num_checkpoints"), "2")
}

func TestARefusedRequestDiscardsAnUnsentStreamEnd(t *testing.T) {
	r := plainRig(t)
	r.write("k")
	p := r.produce(0)
	p.answers("window", control("connection_buffer_size", "1"), "ok")
	p.answers("stream", streamAll(memd.DcpStreamAddFlagLatest), "ok")
	p.hears("MARKER 0..1 memory checkpoint")
	p.answers("again", streamRequest(r.resume(9)), "rollback")
	p.answers("window", control("connection_buffer_size", "0"), "ok")
	p.hears("")
}

func TestParametersSteerBackfills(t *testing.T) {
	for choice, want := range map[string]string{"enabled": "OSO", "disabled": "MARKER"} {
		r := newRig(t, bucket.Options{Version: bucket.V721}, bucket.Spec{})
		r.write("k")
		r.bucket.DropCheckpoints(0)
		r.answers("order", parameter(mcbp.ParamDCP, "dcp_oso_backfill", choice), "ok")
		r.answers("no such order", parameter(mcbp.ParamDCP, "dcp_oso_backfill", "1"), "invalid")
		r.answers("hold", parameter(mcbp.ParamFlush, "backfill_mem_threshold", "0"), "ok")
		p := r.produce(0, memd.FeatureCollections)
		p.answers("allow", control("enable_out_of_order_snapshots", "true"), "ok")
		p.answers("ids", control("enable_stream_id", "true"), "ok")
		request := streamAll(0)
		request.Value = []byte(`{"collections":["0"],"sid":7}`)
		p.answers("stream", request, "ok")
		p.hears("")
		r.equal("state", r.stat("dcp", "eq_dcpq:"+t.Name()+"sid:7:stream_0_state"), "backfilling")
		r.answers("release", parameter(mcbp.ParamFlush, "backfill_mem_threshold", "96"), "ok")
		if heard := p.heard(); !strings.HasPrefix(heard, want) {
			t.Errorf("%s: want %s first, got %s", choice, want, heard)
		}
	}
}

func TestOnlyAnEphemeralBucketListsAPurger(t *testing.T) {
	for _, ephemeral := range []bool{false, true} {
		tasks := newRig(t, bucket.Options{Version: bucket.V70}, bucket.Spec{Ephemeral: ephemeral}).stat("tasks", "ep_tasks:tasks")
		if strings.Contains(tasks, `"name":"EphTombstoneHTCleaner"`) != ephemeral {
			t.Errorf("ephemeral=%t: %s", ephemeral, tasks)
		}
	}
}

func TestAClosedCheckpointStaysWhileACursorIsInIt(t *testing.T) {
	r := newRig(t, bucket.Options{Version: bucket.V70}, bucket.Spec{})
	p := r.produce(0)
	p.answers("window", control("connection_buffer_size", "1"), "ok")
	p.answers("stream", streamAll(0), "ok")
	r.write("a")
	p.rest()
	r.write("b")
	r.answers("close", about(mcbp.CmdCreateCheckpoint, ""), "ok")
	r.answers("too little pressure", parameter(mcbp.ParamFlush, "mem_low_wat", "1"), "ok")
	shows := func(want string) {
		p.rest()
		r.equal("checkpoints, and the cursor's", r.stat("checkpoint 0", "vb_0:num_checkpoints")+" "+r.stat("checkpoint 0", "vb_0:eq_dcpq:"+t.Name()+":cursor_checkpoint_id"), want)
	}
	shows("2 1")
	p.answers("window", control("connection_buffer_size", "0"), "ok")
	shows("1 2")
}
