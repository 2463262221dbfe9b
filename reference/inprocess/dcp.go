package inprocess

import (
	"context"
	"net"
	"strings"
	"time"

	"github.com/conform/conform/conformance/dcp"
	driver "github.com/conform/conform/driver/dcp"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/bucket"
	"github.com/conform/conform/reference/internal/knobs"
)

func releaseOf(version string) bucket.Version {
	version, _, _ = strings.Cut(version, "-")
	if release, err := bucket.ParseVersion(version); err == nil {
		return release
	}
	return bucket.Newest
}

func dcpPlayer(release bucket.Version) player {
	return func(ctx context.Context, sim *wire.Sim, k *knobs.Knobs, trial *target.Trial) error {
		site, err := dcpSite(sim, k, release, dcp.BucketOf(trial.Scenario))
		if err != nil {
			return err
		}
		return site.Target.(soleVBucket).server.outcome(trial, driver.Play(ctx, site, trial.Scenario, trial.History))
	}
}

// defaultVBucket has two bytes that differ, and neither is 0.
const defaultVBucket = 0x0102

// dcpSite builds a node of some version, with one bucket.
func dcpSite(sim *wire.Sim, k *knobs.Knobs, version bucket.Version, wanted dcp.Bucket) (driver.Site, error) {
	cluster := bucket.NewCluster(sim.Now, k, bucket.Options{Name: "reference", Version: version})
	server := newMortal(cluster)
	sim.Add(server)
	id := uint16(defaultVBucket)
	if wanted.VBucket != nil {
		id = *wanted.VBucket
	}
	created, err := cluster.CreateBucket(bucket.Spec{Name: "conform", Ephemeral: wanted.Ephemeral(), VBuckets: int(id) + 1, BackfillBytes: wanted.BackfillBuffer})
	if err != nil {
		return driver.Site{}, err
	}
	only := soleVBucket{sim, cluster.Node(0), created, id, server}
	return driver.Site{
		Target: only, Hooks: only, Clock: sim, Offers: dcp.Profile(version.String()) | dcp.Provocations,
		Login: kv.Login{Bucket: created.Spec().Name}, VBucket: id, Name: "conform",
		Patience: driver.Patience{Reply: 2 * time.Second, Quiet: 100 * time.Millisecond, Provocation: 5 * time.Second},
	}, nil
}

// soleVBucket lets the DCP driver act on the one vbucket that it uses.
type soleVBucket struct {
	sim    *wire.Sim
	node   *bucket.Node
	bucket *bucket.Bucket
	id     uint16
	server *mortal
}

func (v soleVBucket) Dial(context.Context) (net.Conn, error) {
	return v.server.dial(v.sim, func() (wire.Session, error) { return v.node.Trusted(), nil })
}

func (v soleVBucket) CreateScope(_ context.Context, name string, id uint32) (uint32, error) {
	v.bucket.SkipScopeIDs(id)
	return v.bucket.CreateScope(name)
}

func (v soleVBucket) DropScope(_ context.Context, name string) error { return v.bucket.DropScope(name) }

func (v soleVBucket) CreateCollection(_ context.Context, scope, name string, id uint32, maxTTL time.Duration) (uint32, error) {
	v.bucket.SkipCollectionIDs(id)
	return v.bucket.CreateCollection(scope, name, uint32(maxTTL/time.Second))
}

func (v soleVBucket) ModifyCollection(_ context.Context, scope, name string, maxTTL time.Duration) error {
	return v.bucket.ModifyCollection(scope, name, uint32(maxTTL/time.Second))
}

func (v soleVBucket) DropCollection(_ context.Context, scope, name string) error {
	return v.bucket.DropCollection(scope, name)
}

func (v soleVBucket) Evict(context.Context) error {
	v.bucket.DropCheckpoints(v.id)
	return nil
}

func (v soleVBucket) Purge(context.Context) error {
	v.bucket.Purge(v.id)
	return nil
}

func (v soleVBucket) DropCursors(context.Context) error {
	v.bucket.DropCursors(v.id)
	return nil
}

func (v soleVBucket) HoldBackfills(_ context.Context, held bool) error {
	stage := bucket.RunFreely
	if held {
		stage = bucket.BeforeScan
	}
	v.bucket.HoldBackfills(v.id, stage)
	return nil
}

func (v soleVBucket) Checkpoint(context.Context) error {
	v.bucket.CloseCheckpoint(v.id)
	return nil
}

func (v soleVBucket) SetState(_ context.Context, state string) error {
	v.bucket.SetState(v.id, bucket.States[state])
	return nil
}

func (v soleVBucket) AwaitReplica(_ context.Context, await bool) error {
	v.bucket.AwaitReplica(v.id, await)
	return nil
}

// Changed has nothing to do, since the reference can take writes back.
func (soleVBucket) Changed(context.Context, uint64) error { return nil }

func (v soleVBucket) Failover(_ context.Context, lose int) error {
	v.bucket.Failover(v.id, lose)
	return nil
}
