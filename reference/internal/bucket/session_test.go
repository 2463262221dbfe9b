package bucket_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/reference/internal/bucket"
)

func TestCommandsWaitForTheBootstrap(t *testing.T) {
	users := []bucket.User{{Name: "admin", Privileges: bucket.AllPrivileges}, {Name: "reader", Password: "p", Privileges: bucket.MayRead}}
	r := newRig(t, bucket.Options{Users: users}, bucket.Spec{})
	get := about(memd.CmdGet, "k")
	r.dial(r.cluster.Node(0).Accept()).answers("without extended errors", get, "hangup")

	p := r.dial(r.cluster.Node(0).Accept())
	p.check(p.Open(t.Context(), kv.Login{}))
	p.answers("before login", get, "no-access")
	p.answers("an unknown mechanism", about(memd.CmdSASLAuth, "CRAM-MD5"), "auth-error")
	p.answers("a step from nowhere", about(memd.CmdSASLStep, "SCRAM-SHA1"), "auth-error")
	if p.Open(t.Context(), kv.Login{Username: "reader", Password: "wrong"}) == nil {
		t.Error("a wrong password was accepted")
	}
	p.answers("after a failed login", get, "no-access")
	// The kit's client checks the server's signature, which gocbcore does not.
	p.check(p.Open(t.Context(), kv.Login{Username: "reader", Password: "p"}))
	p.answers("before a bucket", get, "no-bucket")
	p.answers("an unknown bucket", about(memd.CmdSelectBucket, "none"), "not-found")
	p.answers("the bucket", about(memd.CmdSelectBucket, "b"), "ok")
	p.answers("a read", get, "not-found")
	p.answers("a reader's write", set("k", 0, ""), "no-access")
	p.answers("a reader's DCP", open("n", memd.DcpOpenFlagProducer), "no-access")
	p.answers("an unknown opcode", about(0xee, ""), "unknown-command")
	r.cluster.DeleteBucket(r.bucket)
	p.answers("a deleted bucket", get, "hangup")
}

func TestSlowStart(t *testing.T) {
	r := newRig(t, bucket.Options{Warmup: 10 * time.Second}, bucket.Spec{})
	for _, want := range []string{"not-my-vbucket", "temporary-failure", "ok"} {
		r.answers("a write", set("k", 0, ""), want)
		r.produce(0).answers("a stream", streamAll(0), want)
		r.sleep(6 * time.Second)
	}
}

func TestNodesServeOnlyTheirVBuckets(t *testing.T) {
	r := newRig(t, bucket.Options{Nodes: 3}, bucket.Spec{VBuckets: 3, Replicas: 1})
	statuses := func(request mcbp.Frame) string {
		var names []string
		for request.VBucket = 0; request.VBucket <= 3; request.VBucket++ {
			names = append(names, mcbp.StatusName(r.produce(0).call(request).Status))
		}
		return strings.ReplaceAll(strings.Join(names, " "), "not-my-vbucket", "-")
	}
	r.equal("writes", statuses(set("k", 0, "")), "ok - - -")
	r.equal("streams", statuses(streamAll(0)), "ok - ok -")
	r.equal("streams of active copies", statuses(streamAll(memd.DcpStreamAddFlagActiveOnly)), "ok - - -")
	r.cluster.FailOver(2)
	r.equal("writes after a failover", statuses(set("k", 0, "")), "ok - ok -")
	r.equal("the promoted copy's log", r.stat("failovers 2", "vb_2:num_entries"), "2")
}

// Frames of the right outline but with random contents reach every command.
func TestNonsenseLeavesTheConnectionWorking(t *testing.T) {
	r := plainRig(t)
	random := rand.New(rand.NewPCG(1, 1))
	junk := func(lengths ...int) []byte {
		b := make([]byte, lengths[random.IntN(len(lengths))])
		for i := range b {
			b[i] = []byte{0, 0, 0, 0, 0, 1, 0xff, byte(random.Uint32())}[random.IntN(8)]
		}
		return b
	}
	for opcode := range 256 {
		for round := range 4 {
			p := r.connect(memd.FeatureCollections, memd.FeatureXattr, memd.FeatureSnappy)
			if round%2 == 1 {
				p = r.produce(0)
			}
			for range 40 {
				request := mcbp.Frame{
					Opcode: memd.CmdCode(opcode), Datatype: mcbp.Datatype(random.IntN(8) * random.IntN(2)), VBucket: uint16(random.IntN(8) / 7),
					Framing: junk(0, 0, 0, 3), Extras: junk(0, 0, 1, 4, 8, 24, 30, 48), Key: junk(0, 0, 2, 3), Value: junk(0, 0, 2, 9),
				}
				p.check(p.Send(&request))
			}
			p.rest()
			p.answers(fmt.Sprintf("a noop after opcode %#x", opcode), about(memd.CmdNoop, ""), "ok")
			p.Close()
		}
	}
	r.write("alive")
}
