package inprocess

import (
	"bufio"
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/couchbase/gocbcore/v10"
	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	driver "github.com/conform/conform/driver/dcp"
	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/bucket"
	"github.com/conform/conform/reference/internal/knobs"
)

const (
	racedMutations = 1_000_000
	// racedWindow is gocbcore's default.
	racedWindow = 20 << 20
	racedBucket = "race"
)

// BenchmarkDCPConsumer streams a million documents of 100 bytes over loopback
// TCP, in turn to the kit's consumer with every rule on and to gocbcore's
// DCPAgent, which only counts them. Writing them is not timed. The kit's time
// includes connecting, and gocbcore's does not.
func BenchmarkDCPConsumer(b *testing.B) {
	b.Run("judging", func(b *testing.B) { raceDCP(b, false) })
	b.Run("and-recording", func(b *testing.B) { raceDCP(b, true) })
}

func raceDCP(b *testing.B, recording bool) {
	r := newRace(b)
	steps := []conformance.Step{dcp.Set{Key: "k", Count: racedMutations, Size: 100}, dcp.Checkpoint{}}
	for range b.N {
		steps = append(steps, dcp.Connect{Buffer: racedWindow}, dcp.Stream{To: "high"}, dcp.Read{}, dcp.Checkpoint{})
	}
	steps = append(steps, dcp.Expect{End: "ok", Count: new(racedMutations)}, dcp.Disconnect{})
	scenario := &conformance.Scenario{Protocol: dcp.Protocol, Steps: steps}
	history := conformance.NewHistory(scenario, nil)
	if r.onStart = func() {}; recording {
		// Each turn has a record of its own, or they would reach the limit of one.
		r.onStart = func() {
			file := must.Get(os.Create(filepath.Join(b.TempDir(), "record")))
			b.Cleanup(func() { _ = file.Close() })
			history.Record(bufio.NewWriterSize(file, 128<<10), conformance.Origin{}, time.Now)
		}
	}
	err := driver.Play(b.Context(), driver.Site{
		Target: r, Hooks: r, Clock: wire.RealTime{}, Offers: dcp.Collections,
		Name:     "kit",
		Login:    kv.Login{Bucket: racedBucket, Username: bucket.Administrator, Password: bucket.DefaultPassword, Plain: true},
		Patience: driver.Patience{Reply: time.Minute, Quiet: time.Millisecond, Provocation: time.Minute},
	}, scenario, history)
	if judgement := history.Judge(nil); err != nil || judgement.Verdict != conformance.Pass {
		b.Fatal(err, judgement)
	}
	mutations := float64(b.N * racedMutations)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(mutations/r.kit.Seconds(), "kit-mutations/s")
	b.ReportMetric(mutations/r.sdk.Seconds(), "gocbcore-mutations/s")
	b.ReportMetric(r.sdk.Seconds()/r.kit.Seconds(), "x-gocbcore")
}

// race is a target whose checkpoint step stops the kit's clock and lets gocbcore
// have its turn.
type race struct {
	soleVBucket
	b       *testing.B
	host    *wire.Host
	address string
	dialed  bool
	onStart func()

	started  time.Time
	kit, sdk time.Duration
}

func newRace(b *testing.B) *race {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		b.Fatal(err)
	}
	cluster := bucket.NewCluster(time.Now, &knobs.Knobs{}, bucket.Options{})
	if _, err := cluster.CreateBucket(bucket.Spec{Name: racedBucket, VBuckets: 1}); err != nil {
		b.Fatal(err)
	}
	r := &race{soleVBucket: soleVBucket{node: cluster.Node(0)}, b: b, host: wire.NewHost(), address: listener.Addr().String()}
	b.Cleanup(r.host.Close)
	// gocbcore insists on a management port, but does not use it here.
	port := listener.Addr().(*net.TCPAddr).Port
	r.node.SetAddress(bucket.Address{Host: "127.0.0.1", Ports: bucket.Ports{KV: port, Management: port}})
	r.host.Add(cluster)
	r.host.Serve(listener, r.node.Accept)
	return r
}

// Dial spares the writer, who comes first, a million round trips over TCP.
func (r *race) Dial(ctx context.Context) (conn net.Conn, err error) {
	if r.dialed {
		return new(net.Dialer).DialContext(ctx, "tcp", r.address)
	}
	r.dialed = true
	r.host.Do(func() { conn = hostedConn{wire.NewSim().Dial(r.node.Accept()), r.host} })
	return conn, nil
}

type hostedConn struct {
	net.Conn
	host *wire.Host
}

func (c hostedConn) Read(p []byte) (n int, err error) {
	c.host.Do(func() { n, err = c.Conn.Read(p) })
	return n, err
}

func (c hostedConn) Write(p []byte) (n int, err error) {
	c.host.Do(func() { n, err = c.Conn.Write(p) })
	return n, err
}

func (c hostedConn) Close() (err error) {
	c.host.Do(func() { err = c.Conn.Close() })
	return err
}

func (r *race) Checkpoint(context.Context) error {
	if !r.started.IsZero() {
		r.kit += time.Since(r.started)
		if err := r.streamToSDK(); err != nil {
			return err
		}
	}
	r.onStart()
	r.started = time.Now()
	return nil
}

func (r *race) streamToSDK() error {
	agent, err := gocbcore.CreateDcpAgent(&gocbcore.DCPAgentConfig{
		BucketName: racedBucket, EnableCCCPPoller: true,
		SeedConfig:     gocbcore.SeedConfig{MemdAddrs: []string{r.address}},
		IoConfig:       gocbcore.IoConfig{UseCollections: true},
		SecurityConfig: gocbcore.SecurityConfig{Auth: gocbcore.PasswordAuthProvider{Username: bucket.Administrator, Password: bucket.DefaultPassword}},
	}, "sdk", memd.DcpOpenFlagProducer)
	if err != nil {
		return err
	}
	defer func() { _ = agent.Close() }()
	counter := &mutationCounter{done: make(chan error, 2)}
	if _, err := agent.WaitUntilReady(time.Now().Add(time.Minute), gocbcore.WaitUntilReadyOptions{},
		func(_ *gocbcore.WaitUntilReadyResult, err error) { counter.done <- err }); err != nil {
		return err
	}
	if err := <-counter.done; err != nil {
		return err
	}
	started := time.Now()
	if _, err := agent.OpenStream(0, 0, 0, 0, racedMutations, 0, 0, counter, gocbcore.OpenStreamOptions{}, counter.opened); err != nil {
		return err
	}
	select {
	case err = <-counter.done:
	case <-time.After(10 * time.Minute):
		return errors.New("gocbcore's stream did not end")
	}
	r.sdk += time.Since(started)
	if err == nil && counter.mutations != racedMutations {
		return errors.New("gocbcore missed mutations")
	}
	return err
}

type mutationCounter struct {
	// The messages that it has no method for never come.
	gocbcore.StreamObserver
	mutations int
	done      chan error
}

func (c *mutationCounter) SnapshotMarker(gocbcore.DcpSnapshotMarker) {}
func (c *mutationCounter) Mutation(gocbcore.DcpMutation)             { c.mutations++ }
func (c *mutationCounter) End(_ gocbcore.DcpStreamEnd, err error)    { c.done <- err }

func (c *mutationCounter) opened(_ []gocbcore.FailoverEntry, err error) {
	if err != nil {
		c.done <- err
	}
}
