// Package couchbase is a running Couchbase Server cluster as a target for DCP
// and XDCR. It uses only the public KV protocol and management API, and only
// buckets, remote references and replications that it creates.
package couchbase

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/conformance/frames"
	"github.com/conform/conform/conformance/xdcr"
	dcpdriver "github.com/conform/conform/driver/dcp"
	hostile "github.com/conform/conform/driver/frames"
	xdcrdriver "github.com/conform/conform/driver/xdcr"
	"github.com/conform/conform/internal/trust"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
	"github.com/conform/conform/runner/target"
)

// Options say how to reach a cluster, and what may be done to it.
type Options struct {
	// URL is a connection string, couchbase://HOST or couchbases://HOST. A port
	// in it is the KV port.
	URL                string
	Username, Password string
	// Remote is the connection string of XDCR's other side. By default that is
	// the same cluster, and the credentials are the same.
	Remote                         string
	RemoteUsername, RemotePassword string
	// CAFile holds the certificates to trust, in place of the system's.
	CAFile string
	// AllowClusterChanges permits alternate addresses that lead XDCR through a
	// proxy in this process. Close puts back those that were there.
	AllowClusterChanges bool
	// AllowMalformed permits the hostile traffic of memcached-frames scenarios.
	AllowMalformed bool
}

// New returns a cluster as a target, which is also a target.Previewer and a
// target.Cleaner. It connects to nothing yet.
func New(options Options) (target.Target, error) {
	t, err := newLive(options)
	if err != nil {
		return nil, err
	}
	return t, nil
}

func newLive(options Options) (*live, error) {
	t := &live{options: options, names: newNames(), patience: dcpPatience, timing: xdcrTiming, longestLag: longestLag, stateLimit: stateLimit}
	var err error
	if t.addresses[xdcr.Source], err = cluster.ParseAddress(options.URL); err != nil {
		return nil, err
	}
	if t.addresses[xdcr.Target], err = cluster.ParseAddress(cmp.Or(options.Remote, options.URL)); err != nil {
		return nil, fmt.Errorf("--remote: %w", err)
	}
	if options.Username == "" || options.Password == "" {
		return nil, errors.New("a Couchbase target needs CB_USERNAME and CB_PASSWORD")
	}
	t.access = cluster.Access{Username: options.Username, Password: options.Password}
	if t.access.Roots, err = trust.Load(options.CAFile); err == nil && options.CAFile != "" {
		t.access.RootsPEM, err = os.ReadFile(options.CAFile)
	}
	if err != nil {
		return nil, err
	}
	return t, nil
}

type live struct {
	lookAlikes []string
	options    Options
	addresses  [2]cluster.Address
	access     cluster.Access
	names      *names
	patience   dcpdriver.Patience
	timing     xdcrdriver.Timing
	longestLag time.Duration
	// consumers, if not nil, is told the name of each DCP trial's connections.
	consumers  *sync.Map
	stateLimit time.Duration
	// owned is nil unless the kit started the clusters, around a goxdcr.
	owned *owned

	// clusters has one for each side of XDCR, often the same. DCP uses the first.
	clusters [2]*cluster.Cluster
	offer    offer
	// room has a unit for each bucket that scenarios may have at once.
	room     *semaphore.Weighted
	capacity int
	watch    *watch

	stalls  stalls
	linking sync.Mutex
	links   [2]*link
}

func (t *live) Name() string { return t.addresses[xdcr.Source].String() }

func (t *live) Open(ctx context.Context) (target.Info, error) {
	if err := t.connect(ctx); err != nil {
		return target.Info{}, err
	}
	if err := t.survey(ctx); err != nil {
		return target.Info{}, err
	}
	t.room = semaphore.NewWeighted(int64(t.capacity))
	t.watch = startWatch(ctx, t.distinctClusters())
	return target.Info{
		Product:   "couchbase",
		Version:   string(t.clusters[xdcr.Source].Version),
		Protocols: []string{dcp.Protocol.Name, xdcr.Protocol.Name, frames.Memcached.Name},
		BatchSize: maxBatch,
		Parallel:  t.capacity,
		Flags:     t.flags(),
	}, nil
}

func (t *live) connect(ctx context.Context) error {
	access := t.access
	local, err := cluster.Connect(ctx, t.addresses[xdcr.Source], access)
	if err != nil {
		return err
	}
	t.clusters = [2]*cluster.Cluster{local, local}
	if t.options.Remote == "" {
		return nil
	}
	access.Username, access.Password = cmp.Or(t.options.RemoteUsername, access.Username), cmp.Or(t.options.RemotePassword, access.Password)
	remote, err := cluster.Connect(ctx, t.addresses[xdcr.Target], access)
	switch {
	case err != nil:
		return fmt.Errorf("--remote: %w", err)
	case remote.UUID == local.UUID:
		remote.Close()
	default:
		t.clusters[xdcr.Target] = remote
	}
	return nil
}

func (t *live) distinctClusters() []*cluster.Cluster {
	switch t.clusters[xdcr.Source] {
	case nil:
		return nil
	case t.clusters[xdcr.Target]:
		return t.clusters[:1]
	}
	return t.clusters[:]
}

// accessFlags are those that conform clean takes too.
func (t *live) accessFlags() (flags []string) {
	if t.options.Remote != "" {
		flags = append(flags, "--remote", t.addresses[xdcr.Target].String())
	}
	if t.options.CAFile != "" {
		flags = append(flags, "--ca-file", t.options.CAFile)
	}
	return flags
}

func (t *live) flags() []string {
	flags := t.accessFlags()
	if t.options.AllowClusterChanges {
		flags = append(flags, "--allow-cluster-changes")
	}
	if t.options.AllowMalformed {
		flags = append(flags, hostile.ConsentFlag)
	}
	return flags
}

func (t *live) Plan(scenario *conformance.Scenario) target.Plan {
	if scenario.Protocol == frames.Memcached {
		return target.Plan{Skip: hostile.WhyNotShared(scenario, t.options.AllowMalformed)}
	}
	return t.offer.plan(scenario)
}

func (t *live) Play(ctx context.Context, trials []*target.Trial) error {
	if trials[0].Scenario.Protocol == frames.Memcached {
		return t.playFrames(ctx, trials)
	}
	ctx, release := t.watch.bind(ctx)
	defer release()
	if trials[0].Scenario.Protocol == dcp.Protocol {
		t.playDCP(ctx, trials)
		return t.watch.lost()
	}
	stuck := t.playXDCR(ctx, trials)
	return cmp.Or(t.watch.lost(), stuck)
}

// conclude records how a trial ended. What a cluster did as it died is not
// held against it.
func (t *live) conclude(ctx context.Context, trial *target.Trial, err error) {
	if reason, ok := errors.AsType[lacking](err); ok {
		trial.History.Skip(string(reason))
		err = nil
	} else if missing, ok := errors.AsType[unproven](err); ok {
		trial.History.Doubt(string(missing))
		err = nil
	}
	trial.Err = err
	if ctx.Err() == nil && (err != nil || trial.History.Judge(nil).Verdict != conformance.Pass) {
		t.watch.check()
		trial.Err = cmp.Or(t.watch.lost(), err)
	}
}

func (t *live) Close() error {
	defer t.hangUp()
	if t.watch == nil {
		return nil
	}
	return t.sweep()
}

func (t *live) hangUp() {
	if t.watch != nil {
		t.watch.stop()
	}
	if forward := t.links[xdcr.Source]; forward != nil && forward.proxy != nil {
		forward.proxy.Close()
	}
	for _, c := range t.distinctClusters() {
		c.Close()
	}
}
