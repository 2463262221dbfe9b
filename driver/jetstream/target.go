package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/mod/semver"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/internal/wire"
)

const (
	batchSize = 200
	// inflightAttempts makes it likely that a kill comes in the middle of some request.
	inflightAttempts = 48
	// mostFailuresInARow is how many clusters may die or hang, with none lasting
	// in between, before the program counts as broken.
	mostFailuresInARow = 3
)

var hasSyncInterval = conformance.Versions{From: "2.10.0"}

// Options describe servers that the kit starts anew for each batch.
type Options struct {
	// Name is the target's in reports.
	Name string
	// Product selects the known failures. It is "nats" for a nats-server, and by
	// default the Name.
	Product string
	// Offers says which of ThreeNodes, FiveNodes and SyncAlways New can honour. Scenarios
	// that need another are skipped.
	Offers target.Needs
	// Parallel is the most clusters at once. Zero means one. A batch mostly waits
	// for elections, so it pays to have more than there are cores.
	Parallel int
	// Limited says that the servers may be set to have no storage of some kind. A
	// case that needs it is then skipped, where otherwise it shows a full machine.
	Limited bool
	// Login is nil if the servers take no credentials and no TLS.
	Login Login
	// New prepares a cluster that has no data, and starts no node.
	New func(ctx context.Context, order Order) (Cluster, error)
}

// Order is what New is asked for.
type Order struct {
	Setup
	// Slot is below Parallel, and no other open cluster has it. Ports and the
	// names of containers can be made from it.
	Slot int
	// Lost may be told, until Close returns, of a node that has exited unasked.
	// That ends the batch at once, with this reason in place of a timeout. A
	// *conformance.Death is a finding, and a target.Hindrance never is.
	Lost func(error)
}

// NewTarget returns a target for the JetStream suite and fuzzer. It starts
// nothing.
func NewTarget(options Options) target.Target {
	options.Product, options.Parallel = cmp.Or(options.Product, options.Name), max(options.Parallel, 1)
	t := &launcher{options: options, slots: make(chan int, options.Parallel)}
	for slot := range options.Parallel {
		t.slots <- slot
	}
	return t
}

type launcher struct {
	options Options
	slots   chan int
	offers  target.Needs
	// hampered is a cluster that has been closed, and can still say why it lacks something.
	hampered Dialer
	releases []string
	// oldest decides which features scenarios may use.
	oldest   release
	failures atomic.Int32
}

func (t *launcher) Name() string { return t.options.Name }

// Close has nothing to do, since no server outlives its batch.
func (t *launcher) Close() error { return nil }

func (t *launcher) Open(ctx context.Context) (target.Info, error) {
	info := target.Info{Product: t.options.Product, Protocols: []string{js.Protocol.Name}, BatchSize: batchSize, Parallel: t.options.Parallel}
	err := t.withServers(ctx, Setup{Nodes: 1}, func(ctx context.Context, servers *Servers) error {
		greeting, err := servers.Probe(ctx)
		info.Version, t.offers, t.hampered = greeting.Version, slices.Concat(t.options.Offers, servers.offers()), servers.Cluster
		if err != nil || !t.offers.Has(TwoReleases) {
			return err
		}
		if err = install(js.All, 1, "").strike(ctx, servers, servers.everyNode()); err == nil {
			greeting, err = servers.Probe(ctx)
		}
		t.releases, info.Version = []string{info.Version, greeting.Version}, info.Version+".."+greeting.Version
		return err
	})
	t.oldest = release(cmp.Or(older(t.releases), info.Version))
	if info.Product == "nats" && !hasSyncInterval.Contains(string(t.oldest)) {
		t.offers = slices.DeleteFunc(t.offers, func(need target.Need) bool { return need == SyncAlways })
	}
	return info, err
}

// older is the release whose features both have, or "" if there are not two.
func older(releases []string) string {
	if releases == nil {
		return ""
	}
	return slices.MinFunc(releases, func(a, b string) int { return semver.Compare("v"+a, "v"+b) })
}

func (t *launcher) Plan(scenario *conformance.Scenario) target.Plan {
	plan := target.Plan{Skip: cmp.Or(needsOf(scenario).Unmet(t.offers), t.oldest.lacking(scenario)), Batch: fmt.Sprint(SetupsFor(scenario), target.Faults(scenario))}
	for _, need := range needsOf(scenario) {
		if why := hampers(t.hampered, need); why != nil {
			plan.Skip += ": " + why.Error()
		}
	}
	// A campaign fills each batch with many scenarios of one kind anyway.
	if scenario.File == "" || SetupFor(scenario).Nodes > 1 {
		return plan
	}
	// A fault that waits for slow scenarios comes too late for bugs in what a server writes late.
	plan.Batch += fmt.Sprint(scenario.Has(conformance.Shape{"consumer|stream.name|wait"}), scenario.Has(mortal))
	if scenario.Has(conformance.Shape{"crash.inflight"}) {
		plan.Attempts = inflightAttempts
	}
	return plan
}

func (t *launcher) Play(ctx context.Context, trials []*target.Trial) (err error) {
	for _, setup := range SetupsFor(trials[0].Scenario) {
		if len(trials) > 0 && err == nil {
			err = t.playOn(ctx, setup, trials)
		}
		trials = slices.DeleteFunc(slices.Clone(trials), func(trial *target.Trial) bool { return trial.Err != nil || trial.History.Failed() })
	}
	return err
}

func (t *launcher) playOn(ctx context.Context, setup Setup, trials []*target.Trial) error {
	played := false
	err := t.withServers(ctx, setup, func(ctx context.Context, servers *Servers) error {
		played = true
		return servers.Play(ctx, trials)
	})
	died := played && errors.As(err, new(*conformance.Death))
	if err != nil && !played {
		// No scenario is to blame for a server that fails to start on no data, even by a panic.
		err = target.Hindrance{Cause: errors.New(err.Error())}
	}
	cramped := errors.As(err, new(roomError))
	for _, trial := range trials {
		switch {
		case err == nil:
			trial.History.Survived()
		case cramped && played && len(trials) > 1:
			trial.Err = target.ErrRegroup
		case cramped || died || !played || trial.Err != nil:
			trial.Err = err
		}
	}
	if setup.Nodes > 1 {
		dropStrays(trials)
	}
	if err == nil || played && (died || cramped) {
		t.failures.Store(0)
	} else if ctx.Err() == nil && t.failures.Add(1) >= mostFailuresInARow {
		return err
	}
	return nil
}

// dropStrays spares a campaign a further cluster for the few that did not fit this one.
func dropStrays(trials []*target.Trial) {
	strays := slices.DeleteFunc(slices.Clone(trials), func(trial *target.Trial) bool {
		return trial.Scenario.File != "" || !errors.Is(trial.Err, target.ErrRegroup) || errors.Is(trial.Err, errStraggled)
	})
	if 4*len(strays) < len(trials) {
		for _, trial := range strays {
			trial.History.Doubt(trial.Err.Error())
			trial.Err = nil
		}
	}
}

// withServers ends use's context, with the reason, if a server exits unasked.
func (t *launcher) withServers(ctx context.Context, setup Setup, use func(context.Context, *Servers) error) (err error) {
	slot := <-t.slots
	defer func() { t.slots <- slot }()
	ctx, lost := context.WithCancelCause(ctx)
	defer lost(nil)
	cluster, err := t.options.New(ctx, Order{setup, slot, lost})
	if err != nil {
		return err
	}
	defer func() {
		// A server may be found to have died only as it is ended.
		unclosed := cluster.Close()
		if err = cmp.Or(context.Cause(ctx), err); unclosed != nil && (err == nil || !strings.Contains(err.Error(), unclosed.Error())) {
			err = errors.Join(err, unclosed)
		}
	}()
	servers := &Servers{Cluster: cluster, Setup: setup, Clock: wire.RealTime{}, Login: t.options.Login, Prefix: "S", fresh: true, Limited: t.options.Limited}
	servers.releases, servers.Version, servers.Upgrades = t.releases, older(t.releases), t.releases != nil
	if err := servers.launch(ctx, cluster); err != nil {
		return err
	}
	return use(ctx, servers)
}

// launch starts every node, and learns what it calls itself.
func (s *Servers) launch(ctx context.Context, cluster Cluster) error {
	nodes := s.everyNode()
	if err := s.onEach(nodes, func(node int) error { return cluster.Start(ctx, node) }); err != nil {
		return err
	}
	aside := s.aside(ctx)
	defer aside.hangUp()
	for _, node := range nodes {
		greeting, err := aside.greet(node, deafLimit)
		if err != nil {
			return err
		}
		if slices.Contains(s.names, greeting.ServerName) {
			return fmt.Errorf("two nodes call themselves %.40q; give each a server name of its own", greeting.ServerName)
		}
		s.names = append(s.names, greeting.ServerName)
	}
	if len(nodes) > 1 {
		// A request that comes before the first election is dropped, and each would wait in vain for seconds.
		_ = aside.retry(deafLimit, nil, func() error {
			_, err := call[natswire.Streams[string]](aside, natswire.APIStreamNames, nil, firstProbeLimit/2)
			return err
		})
	}
	return nil
}
