package nats

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"regexp"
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
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/internal/wire"
)

const (
	// sharedBatchSize is small, out of regard for the server's other users.
	sharedBatchSize = 16
	cleanUpLimit    = 30 * time.Second
	runIDLength     = 10
)

// kitStream matches the name of every stream that any run creates.
var kitStream = regexp.MustCompile(`^(KV_|OBJ_)?conform_[a-z2-7]{10}_\d+_\d+$`)

// running is a server or cluster that the kit only connects to.
type running struct {
	endpoint
	prefix  string
	batches atomic.Int64
	// setup tells the driver only whether this is a cluster.
	setup driver.Setup
}

// Running returns the server or cluster at a nats:// or tls:// URL, or at
// several with commas between. The kit creates streams there under names of its
// own and removes them, and skips the scenarios that take a node down.
func Running(url string, access Access) (target.Target, error) {
	at, err := newEndpoint(url, access)
	if err != nil {
		return nil, err
	}
	return &running{endpoint: at, setup: driver.Setup{Nodes: 1}, prefix: "conform_" + strings.ToLower(rand.Text()[:runIDLength]) + "_"}, nil
}

func (t *running) Name() string { return t.name }

// Close has nothing to do, since no stream outlives its batch.
func (t *running) Close() error { return nil }

func (t *running) servers() *driver.Servers {
	return &driver.Servers{Cluster: t, Setup: t.setup, Clock: wire.RealTime{}, Login: t.logIn, Prefix: fmt.Sprintf("%s%d_", t.prefix, t.batches.Add(1))}
}

func (t *running) Open(ctx context.Context) (target.Info, error) {
	greeting, err := t.servers().Probe(ctx)
	if err != nil && strings.Contains(strings.ToLower(err.Error()), "authorization violation") {
		err = fmt.Errorf("%w; give NATS_USER and NATS_PASSWORD, NATS_TOKEN or --creds", err)
	}
	if greeting.Cluster != "" {
		t.setup.Nodes = 3
	}
	return target.Info{
		Product: product, Version: greeting.Version, Protocols: []string{js.Protocol.Name, frames.NATS.Name},
		BatchSize: sharedBatchSize, Flags: t.access.flags(),
	}, err
}

func (t *running) Plan(scenario *conformance.Scenario) target.Plan {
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
		lost = servers.Play(ctx, trials)
		owned = servers.Owned()
	}
	limit := cleanUpLimit
	if lost != nil {
		limit = dialLimit
	}
	ctx, cancel := context.WithTimeout(grace.After(ctx), limit)
	defer cancel()
	if err := servers.Remove(ctx, owned); err != nil {
		clean := append([]string{"conform", "clean", "--target", t.name}, t.access.fileFlags()...)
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
	return []string{fmt.Sprintf("create and remove %s named conform_RUN_…, at most %d at a time, and short-lived consumers on them",
		text.Count(len(playable), "stream"), sharedBatchSize)}
}

// Leftovers implements target.Cleaner.
func (t *running) Leftovers(ctx context.Context) (leftovers []target.Leftover, err error) {
	servers := t.servers()
	if _, err := servers.Probe(ctx); err != nil {
		return nil, err
	}
	names, err := servers.StreamNames(ctx)
	for _, name := range names {
		if kitStream.MatchString(name) {
			leftovers = append(leftovers, target.Leftover{
				What:   "stream " + name,
				Remove: func(ctx context.Context) error { return servers.Remove(ctx, []string{name}) },
			})
		}
	}
	return leftovers, err
}

func (t *running) Dial(ctx context.Context, _ int) (net.Conn, error) { return t.dialAny(ctx) }
