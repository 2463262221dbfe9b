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

func TestWritesAreChecked(t *testing.T) {
	r := plainRig(t)
	edited := func(request mcbp.Frame, edit func(*mcbp.Frame)) mcbp.Frame { edit(&request); return request }
	write := set("k", 0, "v")
	replace := edited(write, func(f *mcbp.Frame) { f.Opcode = memd.CmdReplace })
	r.answers("replace of nothing", replace, "not-found")
	cas := r.call(write).CAS
	r.answers("a wrong CAS", edited(write, func(f *mcbp.Frame) { f.CAS = cas + 1 }), "exists")
	r.answers("the right CAS", edited(replace, func(f *mcbp.Frame) { f.CAS = cas }), "ok")
	r.answers("no key", set("", 0, ""), "invalid")
	r.answers("the longest key", set(strings.Repeat("k", 250), 0, ""), "ok")
	r.answers("a longer key", set(strings.Repeat("k", 251), 0, ""), "invalid")
	r.answers("a value over 20 MiB", set("k", 0, strings.Repeat("v", 20<<20+1)), "too-big")
	r.answers("a sync write", edited(write, func(f *mcbp.Frame) { f.Framing = mcbp.AppendDurability(nil, 0) }), "ok")
	compressed := edited(write, func(f *mcbp.Frame) { f.Datatype, f.Value = mcbp.Snappy, mcbp.Compress([]byte("[1]")) })
	r.answers("snappy without HELLO", compressed, "invalid")

	p := r.connect(memd.FeatureSnappy, memd.FeatureJSON)
	p.answers("false snappy", edited(write, func(f *mcbp.Frame) { f.Datatype = mcbp.Snappy }), "invalid")
	p.answers("snappy", compressed, "ok")
	found := p.call(about(memd.CmdGet, "k"))
	r.equal("the value and its datatype", fmt.Sprintf("%s %d", found.Value, found.Datatype), "[1] 1")
	r.equal("the writes that counted", r.stat("vbucket-seqno 0", "vb_0:high_seqno"), "6")
}

func TestDocumentsExpire(t *testing.T) {
	r := plainRig(t)
	short, err := r.bucket.CreateCollection(mcbp.DefaultName, "short", 5)
	r.check(err)
	capped := string(mcbp.AppendKey(nil, short, "capped"))
	withCollections := r.connect(memd.FeatureCollections)
	withCollections.answers("set", set(capped, 1000, ""), "ok")
	r.answers("set", set("read", 5, ""), "ok")
	r.answers("set", set("unread", uint32(r.sim.Now().Unix())+5, ""), "ok")
	r.sleep(4 * time.Second)
	r.answers("in time", about(memd.CmdGet, "read"), "ok")
	r.sleep(time.Second)
	r.answers("too late", about(memd.CmdGet, "read"), "not-found")
	withCollections.answers("past the collection's limit", about(memd.CmdGet, capped), "not-found")
	r.equal("before the pager", r.stat("", "curr_items"), "1")
	r.sleep(10 * time.Minute)
	r.equal("after the pager", r.stat("", "curr_items"), "0")
}

func TestEphemeralPurgerKeepsToItsAge(t *testing.T) {
	r := newRig(t, bucket.Options{}, bucket.Spec{Ephemeral: true})
	bury := func() {
		r.write("doomed")
		r.answers("delete", about(memd.CmdDelete, "doomed"), "ok")
		r.write("newest")
	}
	purgedAfter := func(wait time.Duration, want string) {
		t.Helper()
		r.sleep(wait)
		r.equal("the purge seqno", r.stat("vbucket-seqno 0", "vb_0:purge_seqno"), want)
	}
	r.bucket.SetPurgeAge(90 * time.Second)
	bury()
	purgedAfter(119*time.Second, "0")
	purgedAfter(2*time.Second, "2")

	r.answers("interval", parameter(mcbp.ParamFlush, "ephemeral_metadata_purge_interval", "1"), "ok")
	r.answers("age", parameter(mcbp.ParamFlush, "ephemeral_metadata_purge_age", "0"), "ok")
	bury()
	purgedAfter(11*time.Second, "5")
	// By now the cluster manager has put its own age back.
	bury()
	purgedAfter(time.Minute, "5")
}

func TestCompactCommand(t *testing.T) {
	dropDeletes := mcbp.Frame{Opcode: mcbp.CmdCompact, Extras: make([]byte, 24)}
	dropDeletes.Extras[16] = 1
	plainRig(t).answers("since 7.6", dropDeletes, "no-access")
	newRig(t, bucket.Options{Version: bucket.V72}, bucket.Spec{Ephemeral: true}).answers("ephemeral", dropDeletes, "not-supported")

	r := newRig(t, bucket.Options{Version: bucket.V72}, bucket.Spec{})
	r.write("a", "b")
	r.answers("delete", about(memd.CmdDelete, "a"), "ok")
	r.answers("delete", about(memd.CmdDelete, "b"), "ok")
	r.answers("7.2", dropDeletes, "ok")
	r.equal("the newest tombstone stays", r.stat("vbucket-seqno 0", "vb_0:purge_seqno"), "3")
}

func TestParametersAreChecked(t *testing.T) {
	r := plainRig(t)
	r.answers("unknown", parameter(mcbp.ParamFlush, "colour", "1"), "not-found")
	r.answers("another family", parameter(mcbp.ParamDCP, "mem_low_wat", "1"), "not-found")
	r.answers("an older release's", parameter(mcbp.ParamCheckpoint, "chk_max_items", "10"), "not-found")
	for _, bad := range []string{"-1", "NaN", "1e300", "much"} {
		r.answers(bad, parameter(mcbp.ParamFlush, "mem_low_wat", bad), "invalid")
	}
}

func TestFullEphemeralBucketRefusesWork(t *testing.T) {
	r := newRig(t, bucket.Options{}, bucket.Spec{Ephemeral: true, QuotaBytes: 5 << 20})
	r.answers("the first", set("a", 0, strings.Repeat("v", 2<<20)), "ok")
	r.answers("the second", set("b", 0, ""), "no-memory")
	r.produce(0).answers("a stream", streamAll(0), "no-memory")
	r.answers("delete", about(memd.CmdDelete, "a"), "ok")
	r.write("b")
}

func TestFailoverLogKeepsItsNewestEntries(t *testing.T) {
	r := plainRig(t)
	for range 30 {
		r.write("k")
		r.bucket.Failover(0, 0)
	}
	r.bucket.Failover(0, 2)
	log, err := r.FailoverLog(t.Context(), 0)
	r.check(err)
	r.equal("entries, and where the first, second and last begin", fmt.Sprint(len(log), log[0].Seqno, log[1].Seqno, log[len(log)-1].Seqno), "24 28 28 6")
}
