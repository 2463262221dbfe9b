package couchbase

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/conformance/xdcr"
	driver "github.com/conform/conform/driver/dcp"
	"github.com/conform/conform/internal/batch"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
	"github.com/conform/conform/runner/target"
)

var dcpPatience = driver.Patience{Reply: 20 * time.Second, Quiet: 300 * time.Millisecond, Provocation: 30 * time.Second}

// maxBatchBytes keeps a batch's documents, with their copies in checkpoints and
// backfills, well inside the bucket's quota.
const maxBatchBytes = cluster.BucketMegabytes << 20 / 4

// dcpBucket is what scenarios must agree on to share a bucket.
type dcpBucket struct {
	ephemeral, evicting bool
	backfillBuffer      int
}

func dcpBucketOf(scenario *conformance.Scenario) dcpBucket {
	bucket := dcp.BucketOf(scenario)
	return dcpBucket{bucket.Ephemeral(), dcp.Needs(scenario).Has(dcp.Evicting), bucket.BackfillBuffer}
}

// playDCP spreads a batch over as few buckets as hold its documents.
func (t *live) playDCP(ctx context.Context, trials []*target.Trial) {
	var groups [][]*target.Trial
	total := 0
	for _, trial := range trials {
		size := bytesWritten(trial.Scenario)
		if total += size; groups == nil || total > maxBatchBytes {
			groups, total = append(groups, nil), size
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], trial)
	}
	panics := batch.Run(len(groups), len(groups), func(index int, _ batch.Member) error {
		t.playInBucket(ctx, groups[index])
		return nil
	})
	for index, err := range panics {
		blame(groups[index], err)
	}
}

// playInBucket gives trials a new bucket, and each of them a vbucket there.
func (t *live) playInBucket(ctx context.Context, trials []*target.Trial) {
	failAll := func(err error) {
		for _, trial := range trials {
			t.conclude(ctx, trial, err)
		}
	}
	lease, err := t.lease(ctx, 1)
	if err != nil {
		failAll(err)
		return
	}
	defer lease.end()
	shared, err := t.openShared(ctx, lease, dcpBucketOf(trials[0].Scenario))
	if err != nil {
		failAll(err)
		return
	}
	free := shared.freeVBuckets()
	if len(trials) > len(free) {
		blame(trials[len(free):], target.ErrRegroup)
		trials = trials[:len(free)]
	}
	panics := batch.Run(len(trials), len(trials), func(index int, member batch.Member) error {
		// A node's vbuckets are neighbours, so spacing the trials uses every node.
		place := &dcpPlace{shared, member, free[index*len(free)/len(trials)]}
		t.conclude(ctx, trials[index], driver.Play(ctx, t.dcpSite(place), trials[index].Scenario, trials[index].History))
		return nil
	})
	for index, err := range panics {
		blame(trials[index:index+1], err)
	}
}

func blame(trials []*target.Trial, err error) {
	for _, trial := range trials {
		trial.Err = errors.Join(trial.Err, err)
	}
}

func bytesWritten(scenario *conformance.Scenario) (total int) {
	const overhead = 200
	for _, step := range scenario.Steps {
		if set, ok := step.(dcp.Set); ok {
			total += max(set.Count, 1) * (set.Size + overhead)
		}
	}
	return total
}

func (t *live) dcpSite(place *dcpPlace) driver.Site {
	return driver.Site{
		Target: place, Clock: wire.RealTime{}, Offers: t.offer.dcpCapabilities(), Patience: t.patience,
		Login:   t.clusters[xdcr.Source].Login(place.Name),
		VBucket: place.vbucket, VBuckets: place.VBuckets,
		Name: fmt.Sprintf("%s:%d", place.Name, place.vbucket),
	}
}

func (s *sharedBucket) freeVBuckets() (free []uint16) {
	spares := slices.Collect(maps.Values(s.spares))
	for vbucket := range uint16(s.VBuckets) {
		if !slices.Contains(spares, vbucket) {
			free = append(free, vbucket)
		}
	}
	return free
}

// dcpPlace is one scenario's vbucket in a shared bucket.
type dcpPlace struct {
	*sharedBucket
	member  batch.Member
	vbucket uint16
}

func (p *dcpPlace) Dial(ctx context.Context) (net.Conn, error) {
	node, err := p.Owner(p.vbucket)
	if err != nil {
		return nil, err
	}
	return p.cluster.Dial(ctx, node.KV)
}

func (p *dcpPlace) CreateScope(ctx context.Context, name string) (uint32, error) {
	return p.meetForID(ctx, func() (uint32, error) { return p.Bucket.CreateScope(ctx, name) })
}

func (p *dcpPlace) DropScope(ctx context.Context, name string) error {
	return p.member.Meet(ctx, func() error { return p.Bucket.DropScope(ctx, name) })
}

func (p *dcpPlace) CreateCollection(ctx context.Context, scope, name string) (uint32, error) {
	return p.meetForID(ctx, func() (uint32, error) { return p.Bucket.CreateCollection(ctx, scope, name) })
}

func (p *dcpPlace) DropCollection(ctx context.Context, scope, name string) error {
	return p.member.Meet(ctx, func() error { return p.Bucket.DropCollection(ctx, scope, name) })
}

// Evict has nothing to do: the bucket closes and discards checkpoints as early
// as it can.
func (p *dcpPlace) Evict(context.Context) error { return nil }

func (p *dcpPlace) Purge(ctx context.Context) error {
	return p.member.Meet(ctx, func() error { return p.purge(ctx) })
}

func (p *dcpPlace) DropCursors(ctx context.Context) error {
	return p.member.Meet(ctx, func() error { return p.dropCursors(ctx) })
}

// meetForID can read newestID safely, since the next meeting waits for its caller.
func (p *dcpPlace) meetForID(ctx context.Context, create func() (uint32, error)) (uint32, error) {
	err := p.member.Meet(ctx, func() (err error) {
		p.newestID, err = create()
		return err
	})
	return p.newestID, err
}
