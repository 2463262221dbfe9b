package couchbase

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/conformance/frames"
	dcpdriver "github.com/conform/conform/driver/dcp"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/runner/couchbase/internal/memcached"
)

// A process on loopback has no network to be slowed by, but the kit keeps it busy.
var enginePatience = dcpdriver.Patience{Reply: time.Minute, Silence: 5 * time.Second, Quiet: 200 * time.Millisecond, Provocation: time.Minute}

// engine is a kv_engine memcached as a target. One process serves all batches,
// and is replaced if it dies.
type engine struct {
	options  memcached.Options
	patience dcpdriver.Patience
	offer    offer

	// replacing keeps batches off the process while it is replaced.
	replacing sync.RWMutex
	// current is nil once gaveUp says why no more is started.
	current *engineRun
	gaveUp  error
	deaths  atomic.Int32

	// suspects holds the scenarios that may have caused a crash. A batch with one
	// of them has the process to itself, so that a crash is that batch's doing.
	suspects sync.Map
	crashes  crashes
}

// engineRun is one process, and the cluster that it is taken for.
type engineRun struct {
	node    *memcached.Node
	cluster *live
	// consumers has the name under which each trial that is under way streams.
	consumers sync.Map
}

// Memcached returns kv_engine's memcached as a target, with the kit for its
// cluster manager. Each setting, such as "chk_remover_stime=5", is a parameter
// of every bucket. It starts nothing yet.
func Memcached(path string, settings ...string) (target.Target, error) {
	if path == "" {
		return nil, errors.New("memcached-bin: needs the path of kv_engine's memcached")
	}
	t := &engine{options: memcached.Options{Path: path, StartLimit: memcached.StartLimit}, patience: enginePatience}
	for _, line := range settings {
		name, value, err := parseSetting(line)
		if err != nil {
			return nil, err
		}
		t.options.Settings = append(t.options.Settings, memcached.Setting{Name: name, Value: value})
	}
	return t, nil
}

func (t *engine) Name() string { return "memcached-bin:" + t.options.Path }

func (t *engine) Open(ctx context.Context) (target.Info, error) {
	info, err := t.start(ctx)
	if err != nil {
		return info, err
	}
	t.offer = t.current.cluster.offer
	info.Protocols, info.Flags = []string{dcp.Protocol.Name, frames.Memcached.Name}, nil
	// One vbucket is the spare, and one the ballast.
	info.BatchSize = memcached.VBuckets - 2
	for _, setting := range t.options.Settings {
		info.Flags = append(info.Flags, settingFlag(setting.Name, setting.Value)...)
	}
	return info, nil
}

func (t *engine) start(ctx context.Context) (target.Info, error) {
	node, err := memcached.Start(ctx, t.options)
	if err != nil {
		return target.Info{}, err
	}
	t.current = &engineRun{node: node}
	cluster, err := newLive(Options{URL: node.URL(), Username: memcached.Username, Password: node.Password, AllowMalformed: true})
	if err != nil {
		return target.Info{}, err
	}
	t.current.cluster, cluster.patience, cluster.consumers = cluster, t.patience, &t.current.consumers
	info, err := cluster.Open(ctx)
	cluster.offer.ownsEngine = true
	return info, err
}

func (t *engine) Plan(scenario *conformance.Scenario) target.Plan {
	if scenario.Protocol == frames.Memcached {
		return target.Plan{}
	}
	return t.offer.planDCP(scenario)
}

func (t *engine) Play(ctx context.Context, trials []*target.Trial) error {
	run, alone, lost := t.playOnCurrent(ctx, trials)
	if run == nil {
		return lost
	}
	defer func() {
		for _, trial := range trials {
			run.consumers.Delete(trial)
		}
	}()
	if ctx.Err() != nil {
		return lost
	}
	crash, crashed := errors.AsType[memcached.Crash](lost)
	playsDCP := trials[0].Scenario.Protocol == dcp.Protocol
	for _, trial := range trials {
		switch {
		case playsDCP && lost == nil:
			trial.History.Survived()
		case playsDCP && crashed:
			trial.Err = t.accuse(trial, run, crash.Death, alone, len(trials) == 1)
		case crashed && trial.History.Failed():
			t.crashes.claim(crash.Death)
		case lost != nil && (trial.Err != nil || !trial.History.Finished() || errors.As(lost, new(target.Hindrance)) && trial.History.Failed()):
			trial.Err = lost
		}
	}
	if lost == nil || playsDCP && crashed {
		t.deaths.Store(0)
	}
	if lost == nil {
		return nil
	}
	return t.replace(ctx, run, lost)
}

// accuse spares the bystanders of a crash that names a stream, since suspects are
// played one batch at a time. One that has no batch left to split is not spared,
// or the next crashes could use up its tries.
func (t *engine) accuse(trial *target.Trial, dead *engineRun, death *conformance.Death, alone, single bool) error {
	own, _ := dead.consumers.Load(trial)
	named := consumerName.FindString(death.Gist)
	if named == "" || named == own || single {
		t.suspects.Store(trial.Scenario, true)
	}
	if alone {
		t.crashes.claim(death)
		return death
	}
	t.crashes.note(dead, death, trial.Scenario, named != "" && named == own)
	return target.ErrRegroup
}

// playOnCurrent also reports whether the trials had a living process to themselves.
func (t *engine) playOnCurrent(ctx context.Context, trials []*target.Trial) (run *engineRun, alone bool, lost error) {
	var turn sync.Locker = &t.replacing
	if alone = slices.ContainsFunc(trials, func(trial *target.Trial) bool { _, is := t.suspects.Load(trial.Scenario); return is }); !alone {
		turn = t.replacing.RLocker()
	}
	turn.Lock()
	defer turn.Unlock()
	if run = t.current; run == nil {
		return nil, false, t.gaveUp
	}
	// The batch that saw it die may still be waiting to replace it.
	alone = alone && !run.node.HasExited()
	lost = run.cluster.Play(ctx, trials)
	// A dying process can still accept the connection that checks on it.
	if ctx.Err() == nil && (lost != nil || slices.ContainsFunc(trials, func(trial *target.Trial) bool { return trial.Err != nil })) {
		lost = cmp.Or(run.node.Down(), lost)
	}
	return run, alone, lost
}

// replace starts a new process, unless another batch has done so.
func (t *engine) replace(ctx context.Context, dead *engineRun, cause error) error {
	t.replacing.Lock()
	defer t.replacing.Unlock()
	if t.current != dead {
		return t.gaveUp
	}
	if err := t.stop(); err != nil || t.deaths.Add(1) >= mostDeathsInARow {
		t.gaveUp = errors.Join(cause, err)
	} else if _, err := t.start(ctx); err != nil {
		t.gaveUp = errors.Join(fmt.Errorf("%w\nand when started again: %w", cause, err), t.stop())
	}
	return t.gaveUp
}

func (t *engine) Unclaimed() []target.Crash { return t.crashes.take() }

func (t *engine) Close() (err error) {
	for _, crash := range t.Unclaimed() {
		err = errors.Join(err, fmt.Errorf("no scenario did this again when they were played apart: %w", crash.Death))
	}
	return errors.Join(err, t.stop())
}

func (t *engine) stop() error {
	run := t.current
	if t.current = nil; run == nil {
		return nil
	}
	if run.cluster != nil {
		run.cluster.hangUp()
	}
	return run.node.Close()
}
