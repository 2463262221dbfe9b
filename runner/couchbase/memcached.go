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
}

// engineRun is one process, and the cluster that it is taken for.
type engineRun struct {
	node    *memcached.Node
	cluster *live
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
	t.current.cluster, cluster.patience = cluster, t.patience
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
	run, lost := t.playOnCurrent(ctx, trials)
	if run == nil || ctx.Err() != nil {
		return lost
	}
	// A dying process can still accept the connection that checks on it.
	if lost != nil || slices.ContainsFunc(trials, func(trial *target.Trial) bool { return trial.Err != nil }) {
		lost = cmp.Or(run.node.Down(), lost)
	}
	if lost == nil {
		t.deaths.Store(0)
		return nil
	}
	for _, trial := range trials {
		if trial.Err != nil || !trial.History.Finished() && !trial.History.Failed() {
			trial.Err = lost
		}
	}
	return t.replace(ctx, run, lost)
}

func (t *engine) playOnCurrent(ctx context.Context, trials []*target.Trial) (*engineRun, error) {
	t.replacing.RLock()
	defer t.replacing.RUnlock()
	if t.current == nil {
		return nil, t.gaveUp
	}
	return t.current, t.current.cluster.Play(ctx, trials)
}

// replace starts a new process, unless another batch has done so.
func (t *engine) replace(ctx context.Context, dead *engineRun, cause error) error {
	t.replacing.Lock()
	defer t.replacing.Unlock()
	if t.current != dead {
		return t.gaveUp
	}
	if err := t.Close(); err != nil || t.deaths.Add(1) >= mostDeathsInARow {
		t.gaveUp = errors.Join(cause, err)
	} else if _, err := t.start(ctx); err != nil {
		t.gaveUp = errors.Join(fmt.Errorf("%w\nand when started again: %w", cause, err), t.Close())
	}
	return t.gaveUp
}

func (t *engine) Close() error {
	run := t.current
	if t.current = nil; run == nil {
		return nil
	}
	if run.cluster != nil {
		run.cluster.hangUp()
	}
	return run.node.Close()
}
