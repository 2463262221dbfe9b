package couchbase

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/conformance/xdcr"
	driver "github.com/conform/conform/driver/dcp"
	"github.com/conform/conform/internal/batch"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
	"github.com/conform/conform/runner/couchbase/internal/memcached"
	"github.com/conform/conform/runner/target"
)

var dcpPatience = driver.Patience{Reply: 20 * time.Second, Quiet: 300 * time.Millisecond, Provocation: 30 * time.Second}

// maxBatchBytes keeps a batch's documents, with their copies in checkpoints and
// backfills and any ballast, well inside the bucket's quota.
const maxBatchBytes = cluster.BucketMegabytes << 20 / 4

// dcpBucket is what scenarios must agree on to share a bucket.
type dcpBucket struct {
	ephemeral, tinyCheckpoints, ballast bool
	backfillBuffer                      int
}

func (o offer) dcpBucketOf(scenario *conformance.Scenario) dcpBucket {
	bucket := dcp.BucketOf(scenario)
	return dcpBucket{
		ephemeral: bucket.Ephemeral(), backfillBuffer: bucket.BackfillBuffer,
		tinyCheckpoints: !closesCheckpoints(o.dcpVersion) && scenario.Has(conformance.Shape{"evict|drop-cursors"}),
		ballast:         scenario.Has(conformance.Shape{"hold-backfills", "drop-cursors.during"}),
	}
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
	defer lease.endAfter(ctx)
	shared, err := t.openShared(ctx, lease, t.offer.dcpBucketOf(trials[0].Scenario))
	if err != nil {
		failAll(err)
		return
	}
	trials, places := shared.seat(trials)
	panics := batch.Run(len(trials), len(trials), func(index int, member batch.Member) error {
		place := places[index]
		place.member = member
		defer place.close()
		place.replica = newReplica(trials[index].Scenario)
		site := t.dcpSite(place, trials[index].Scenario)
		if t.consumers != nil {
			t.consumers.Store(trials[index], site.Name)
		}
		t.conclude(ctx, trials[index], driver.Play(ctx, site, trials[index].Scenario, trials[index].History))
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
			total += max(set.Count, 1) * (set.Size + set.KeySize + overhead)
		}
	}
	return total
}

func (t *live) dcpSite(place *dcpPlace, scenario *conformance.Scenario) driver.Site {
	site := driver.Site{
		Target: place, Hooks: place, Clock: wire.RealTime{}, Offers: t.offer.dcpCapabilities(), Patience: t.patience,
		Login:   t.clusters[xdcr.Source].Login(place.Name),
		VBucket: place.vbucket, VBuckets: place.VBuckets, Borrowed: place.borrowed,
		Name: fmt.Sprintf("%s:%d", place.Name, place.vbucket), StreamStats: place.streamStats,
	}
	if t.offer.refusesStreamsDuringHold(scenario) {
		site.Login.Username = memcached.ManagerName
	}
	if vbucket, ok := place.ballasts[place.node]; ok {
		site.Ballast = &vbucket
	}
	return site
}
