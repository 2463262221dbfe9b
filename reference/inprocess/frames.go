package inprocess

import (
	"context"
	"net"

	"github.com/conform/conform/conformance/frames"
	driver "github.com/conform/conform/driver/frames"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/bucket"
	"github.com/conform/conform/reference/internal/jetstream"
	"github.com/conform/conform/reference/internal/knobs"
)

func playNATSFrames(ctx context.Context, sim *wire.Sim, k *knobs.Knobs, trial *target.Trial) error {
	core := jetstream.New(jetstream.Config{}, sim.Now, k)
	site := mortalSite(sim, core, func() (wire.Session, error) { return core.Connect(0) })
	return driver.NATS{Site: site, Stream: frames.Stream}.Play(ctx, trial.Scenario, trial.History)
}

func playMemcachedFrames(ctx context.Context, sim *wire.Sim, k *knobs.Knobs, trial *target.Trial) error {
	login := kv.Login{Username: bucket.Administrator, Password: bucket.DefaultPassword, Plain: true, Bucket: "frames"}
	core := bucket.NewCluster(sim.Now, k, bucket.Options{})
	if _, err := core.CreateBucket(bucket.Spec{Name: login.Bucket, VBuckets: 2}); err != nil {
		return err
	}
	site := mortalSite(sim, core, func() (wire.Session, error) { return core.Node(0).Accept(), nil })
	return driver.Memcached{Site: site, Login: login}.Play(ctx, trial.Scenario, trial.History)
}

// mortalSite leaves a death for the scenario's own clients to find.
func mortalSite(sim *wire.Sim, core wire.Core, accept func() (wire.Session, error)) driver.Site {
	server := newMortal(core)
	sim.Add(server)
	return driver.Site{Dial: func(context.Context) (net.Conn, error) { return server.dial(sim, accept) }, Clock: sim}
}
