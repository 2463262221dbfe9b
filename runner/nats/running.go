package nats

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/frames"
	js "github.com/conform/conform/conformance/jetstream"
	hostile "github.com/conform/conform/driver/frames"
	driver "github.com/conform/conform/driver/jetstream"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/grace"
	"github.com/conform/conform/internal/runid"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/internal/wire"
)

const (
	// sharedBatchSize is small, out of regard for the server's other users.
	sharedBatchSize = 16
	cleanUpLimit    = 30 * time.Second
)

// running is a server or cluster that the kit only connects to.
type running struct {
	*endpoint
	prefix  string
	batches atomic.Int64
	// setup tells the driver only whether this is a cluster.
	setup      driver.Setup
	version    string
	lookAlikes []string
}

// Running returns the server or cluster at a nats:// or tls:// URL, or at
// several with commas between. The kit creates streams there under names of its
// own and removes them, and skips the scenarios that take a node down.
func Running(url string, access Access) (target.Target, error) {
	at, err := newEndpoint(url, access)
	if err != nil {
		return nil, err
	}
	return &running{endpoint: at, setup: driver.Setup{Nodes: 1}, prefix: "conform_" + runid.Base32.New() + "_"}, nil
}

func (t *running) Name() string { return t.name }

// Close has nothing to do, since no stream outlives its batch.
func (t *running) Close() error { return nil }

func (t *running) servers() *driver.Servers {
	return &driver.Servers{
		Cluster: t, Setup: t.setup, Clock: wire.RealTime{}, Login: t.logIn, Domain: t.access.Domain, Version: t.version, Limited: true,
		Prefix: fmt.Sprintf("%s%d_", t.prefix, t.batches.Add(1)),
	}
}

func (t *running) Open(ctx context.Context) (target.Info, error) {
	servers := t.servers()
	version, err := servers.Survey(ctx)
	t.setup, t.access.Domain, t.version = servers.Setup, servers.Domain, version
	return target.Info{
		Product: product, Version: version, Protocols: []string{js.Protocol.Name, frames.NATS.Name},
		BatchSize: sharedBatchSize, Flags: t.access.flags(),
	}, withLoginHint(err, "NATS_USER and NATS_PASSWORD, NATS_TOKEN or --creds")
}

func withLoginHint(err error, means string) error {
	if err != nil && strings.Contains(strings.ToLower(err.Error()), "authorization violation") {
		return fmt.Errorf("%w; give %s", err, means)
	}
	return err
}

func (t *running) Plan(scenario *conformance.Scenario) target.Plan {
	if scenario.Protocol == frames.NATS && t.access.Domain != "" {
		return target.Plan{Skip: "needs JetStream on the server that it connects to, not in a named domain"}
	}
	if scenario.Protocol == frames.NATS {
		return target.Plan{Skip: hostile.WhyNotShared(scenario, t.access.AllowMalformed)}
	}
	return target.Plan{Skip: (&driver.Servers{Cluster: t, Setup: t.setup}).Lacks(scenario)}
}

func (t *running) Play(ctx context.Context, trials []*target.Trial) error {
	servers := t.servers()
	var owned []string
	var lost error
	if trials[0].Scenario.Protocol == frames.NATS {
		owned, lost = t.playFrames(ctx, trials)
	} else {
		if lost = servers.Play(ctx, trials); lost == nil {
			servers.ExcuseFullDisk(ctx, trials)
		}
		owned = servers.Owned()
	}
	limit := cleanUpLimit
	if lost != nil {
		limit = dialLimit
	}
	ctx, cancel := context.WithTimeout(grace.After(ctx), limit)
	defer cancel()
	if err := servers.Remove(ctx, owned); err != nil {
		clean := append([]string{"conform", "clean", "--target", t.name}, t.access.cleanFlags()...)
		return fmt.Errorf("%w; to remove the streams that are left, run: %s", cmp.Or(lost, err), text.Command(clean...))
	}
	return lost
}

// Preview implements target.Previewer.
func (t *running) Preview(scenarios []*conformance.Scenario) []string {
	playable := slices.DeleteFunc(slices.Clone(scenarios), func(s *conformance.Scenario) bool {
		return s.Protocol != js.Protocol && s.Protocol != frames.NATS || t.Plan(s).Skip != ""
	})
	if len(playable) == 0 {
		return nil
	}
	where := ""
	if t.access.Domain != "" {
		where = " in the domain " + t.access.Domain
	}
	return []string{fmt.Sprintf("create and remove %s named conform_RUN_…%s, at most %d at a time, and short-lived consumers on them",
		text.Count(len(playable), "stream"), where, sharedBatchSize)}
}

func (t *running) Dial(ctx context.Context, _ int) (net.Conn, error) { return t.dialAny(ctx) }
