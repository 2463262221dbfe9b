// Package inprocess is the reference as a target. It is the one place where
// the cores meet the drivers; neither imports the other.
package inprocess

import (
	"context"
	"hash/fnv"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/batch"
	"github.com/conform/conform/internal/version"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/knobs"
	"github.com/conform/conform/reference/internal/switches"
)

// player builds one protocol's cores on a fresh simulation and drives a trial
// on them.
type player func(ctx context.Context, sim *wire.Sim, k *knobs.Knobs, trial *target.Trial) error

func players(imitated string) map[string]player {
	return map[string]player{
		"xdcr":      playXDCR,
		"jetstream": jetStreamPlayer(strings.Contains(imitated, "..")),

		"memcached-frames": playMemcachedFrames,
		"nats-frames":      playNATSFrames,
		"dcp":              dcpPlayer(releaseOf(imitated)),
	}
}

// Options set up the reference. The zero value is correct and plain.
type Options struct {
	// Bugs are the ids of the switches to turn on.
	Bugs []string
	// Seed, if not 0, makes it use the protocols' legal freedoms at random.
	Seed uint64
	// Imitate is the Couchbase release whose DCP features it has, such as 7.0.5.
	// Anything but a release that it knows means the newest. With two, as in
	// 2.10.22..2.15.3, a JetStream scenario ends in a rolling restart, as an upgrade does.
	Imitate string
	// Corrupted, if not nil, hears of a switch that has done hidden damage.
	Corrupted func(bug string)
}

// New returns the reference as a target, or an error for an unknown bug.
func New(options Options) (target.Target, error) {
	bugs, err := switches.Find(options.Bugs)
	if err != nil {
		return nil, err
	}
	return reference{bugs: bugs, seed: options.Seed, corrupted: options.Corrupted, players: players(options.Imitate)}, nil
}

type reference struct {
	bugs      []*knobs.Bug
	seed      uint64
	players   map[string]player
	corrupted func(bug string)
}

func (reference) Name() string                           { return "reference" }
func (reference) Plan(*conformance.Scenario) target.Plan { return target.Plan{} }
func (reference) Close() error                           { return nil }

func (r reference) Open(context.Context) (target.Info, error) {
	info := target.Info{
		Product:       "reference",
		Version:       version.Kit(),
		Protocols:     slices.Sorted(maps.Keys(r.players)),
		Parallel:      runtime.GOMAXPROCS(0),
		Deterministic: true,
		IsReference:   len(r.bugs) == 0 && r.seed == 0,
		Seed:          r.seed,
	}
	for _, bug := range r.bugs {
		info.Flags = append(info.Flags, "--bug", bug.ID)
	}
	if r.seed != 0 {
		info.Flags = append(info.Flags, "--freedoms", strconv.FormatUint(r.seed, 10))
	}
	return info, nil
}

func (r reference) Play(ctx context.Context, trials []*target.Trial) error {
	for _, trial := range trials {
		play, ok := r.players[trial.Scenario.Protocol.Name]
		if !ok {
			trial.History.Skip("the reference does not speak " + trial.Scenario.Protocol.Name)
			continue
		}
		k := knobs.New(r.bugs, r.seedFor(trial.Scenario), trial.Reached)
		k.Corrupted = r.corrupted
		sim := wire.NewSim()
		trial.History.UseClock(sim.Now)
		trial.Err = batch.Guard(func() error { return play(ctx, sim, k, trial) })
	}
	return nil
}

// seedFor lets scenarios that start alike still choose differently, and gives
// a saved finding the choices it was found with.
func (r reference) seedFor(scenario *conformance.Scenario) uint64 {
	if r.seed == 0 {
		return 0
	}
	hash := fnv.New64a()
	for _, step := range scenario.Steps {
		_, _ = hash.Write([]byte(step.Verb()))
	}
	return max(1, hash.Sum64()^r.seed)
}
