package bucket_test

import (
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/bucket"
	"github.com/conform/conform/reference/internal/knobs"
)

// These tests cover what scenarios cannot say. The DCP suite covers the rest.

// rig is a cluster with the bucket "b", and a client of its first node.
type rig struct {
	peer
	sim     *wire.Sim
	cluster *bucket.Cluster
	bucket  *bucket.Bucket
}

func newRig(t *testing.T, options bucket.Options, spec bucket.Spec) *rig {
	r := &rig{peer: peer{t: t}, sim: wire.NewSim()}
	r.cluster = bucket.NewCluster(r.sim.Now, &knobs.Knobs{}, options)
	r.sim.Add(r.cluster)
	spec.Name, spec.VBuckets = "b", max(1, spec.VBuckets)
	var err error
	r.bucket, err = r.cluster.CreateBucket(spec)
	r.check(err)
	r.peer = r.connect()
	return r
}

func plainRig(t *testing.T) *rig { return newRig(t, bucket.Options{}, bucket.Spec{}) }

func (r *rig) dial(session wire.Session) peer {
	return peer{r.t, kv.New(r.sim.Dial(session), kv.Options{Clock: r.sim, Timeout: time.Second})}
}

func (r *rig) connect(features ...memd.HelloFeature) peer {
	p := r.dial(r.cluster.Node(0).Trusted())
	r.check(p.Open(r.t.Context(), kv.Login{Bucket: "b", Features: features}))
	return p
}

// produce opens a DCP connection named after the test, with noops enabled.
func (r *rig) produce(flags memd.DcpOpenFlag, features ...memd.HelloFeature) peer {
	p := r.connect(features...)
	p.answers("open", open(r.t.Name(), flags|memd.DcpOpenFlagProducer), "ok")
	p.answers("noops", control("enable_noop", "true"), "ok")
	return p
}

func (r *rig) sleep(d time.Duration) { r.check(r.sim.Sleep(r.t.Context(), d)) }

type peer struct {
	t *testing.T
	*kv.Client
}

func (p peer) check(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p peer) call(request mcbp.Frame) *mcbp.Frame {
	p.t.Helper()
	reply, err := p.Call(p.t.Context(), request)
	p.check(err)
	return reply.Clone()
}

// answers expects a status by its name, or "hangup".
func (p peer) answers(what string, request mcbp.Frame, want string) {
	p.t.Helper()
	outcome := "hangup"
	if reply, err := p.Call(p.t.Context(), request); err == nil {
		outcome = mcbp.StatusName(reply.Status)
	} else if errors.Is(err, kv.ErrTimeout) {
		outcome = "silence"
	}
	p.equal(what, outcome, want)
}

func (p peer) equal(what, got, want string) {
	p.t.Helper()
	if got != want {
		p.t.Errorf("%s:\ngot  %s\nwant %s", what, got, want)
	}
}

func (p peer) write(keys ...string) {
	p.t.Helper()
	for _, key := range keys {
		p.answers("set "+key, set(key, 0, "{}"), "ok")
	}
}

func (p peer) stat(group, name string) string {
	p.t.Helper()
	stats, err := p.Stats(p.t.Context(), group)
	p.check(err)
	return stats[name]
}

// rest returns all the frames that come within a second.
func (p peer) rest() (frames []*mcbp.Frame) {
	for deadline := p.Deadline(); ; {
		frame, err := p.Receive(p.t.Context(), deadline)
		if err != nil {
			return frames
		}
		frames = append(frames, frame.Clone())
	}
}

var incidental = regexp.MustCompile(` (vb|opaque|rev|value)=\w+`)

func (p peer) hears(want string) {
	p.t.Helper()
	p.equal("frames", p.heard(), want)
}

func (p peer) heard() string {
	var lines []string
	for _, frame := range p.rest() {
		lines = append(lines, incidental.ReplaceAllString(mcbp.Describe(frame.Raw), ""))
	}
	return strings.Join(lines, "; ")
}

func about(opcode memd.CmdCode, key string) mcbp.Frame {
	return mcbp.Frame{Opcode: opcode, Key: []byte(key)}
}

func set(key string, expiry uint32, value string) mcbp.Frame {
	return mcbp.Frame{Opcode: memd.CmdSet, Key: []byte(key), Extras: mcbp.Store{Expiry: expiry}.Append(nil), Value: []byte(value)}
}

func open(name string, flags memd.DcpOpenFlag) mcbp.Frame {
	return mcbp.Frame{Opcode: memd.CmdDcpOpenConnection, Key: []byte(name), Extras: mcbp.AppendOpen(nil, flags)}
}

func control(key, value string) mcbp.Frame {
	return mcbp.Frame{Opcode: memd.CmdDcpControl, Key: []byte(key), Value: []byte(value)}
}

func parameter(family uint32, key, value string) mcbp.Frame {
	return mcbp.Frame{Opcode: mcbp.CmdSetParam, Extras: mcbp.Uint32(family), Key: []byte(key), Value: []byte(value)}
}

func streamAll(flags memd.DcpStreamAddFlag) mcbp.Frame {
	return streamRequest(mcbp.StreamRequest{Flags: flags, End: mcbp.NoEnd})
}

func streamRequest(request mcbp.StreamRequest) mcbp.Frame {
	return mcbp.Frame{Opcode: memd.CmdDcpStreamReq, Extras: request.Append(nil)}
}

func (r *rig) resume(from uint64) mcbp.StreamRequest {
	return mcbp.StreamRequest{Start: from, SnapStart: from, SnapEnd: from, End: mcbp.NoEnd, UUID: r.bucket.FailoverLog(0)[0].UUID}
}
