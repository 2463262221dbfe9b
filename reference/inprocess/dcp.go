package inprocess

import (
	"context"
	"net"
	"time"

	"github.com/conform/conform/conformance/dcp"
	driver "github.com/conform/conform/driver/dcp"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/bucket"
	"github.com/conform/conform/reference/internal/knobs"
)

func playDCP(ctx context.Context, sim *wire.Sim, k *knobs.Knobs, trial *target.Trial) error {
	site, err := dcpSite(sim, k, bucket.Newest, dcp.BucketOf(trial.Scenario))
	if err != nil {
		return err
	}
	return driver.Play(ctx, site, trial.Scenario, trial.History)
}

// dcpSite builds a node of some version, with one bucket of one vbucket.
func dcpSite(sim *wire.Sim, k *knobs.Knobs, version bucket.Version, wanted dcp.Bucket) (driver.Site, error) {
	cluster := bucket.NewCluster(sim.Now, k, bucket.Options{Name: "reference", Version: version})
	sim.Add(cluster)
	created, err := cluster.CreateBucket(bucket.Spec{Name: "conform", Ephemeral: wanted.Ephemeral(), VBuckets: 1, BackfillBytes: wanted.BackfillBuffer})
	if err != nil {
		return driver.Site{}, err
	}
	only := soleVBucket{sim, cluster.Node(0), created}
	return driver.Site{
		Target: only, Hooks: only, Clock: sim, Offers: dcp.Profile(version.String()) | dcp.Provocations,
		Login: kv.Login{Bucket: created.Spec().Name}, VBuckets: 1, Name: "conform",
		Patience: driver.Patience{Reply: 2 * time.Second, Quiet: 100 * time.Millisecond, Provocation: 5 * time.Second},
	}, nil
}

// soleVBucket lets the DCP driver act on a bucket that has only vbucket 0.
type soleVBucket struct {
	sim    *wire.Sim
	node   *bucket.Node
	bucket *bucket.Bucket
}

func (v soleVBucket) Dial(context.Context) (net.Conn, error) {
	return v.sim.Dial(v.node.Trusted()), nil
}

func (v soleVBucket) CreateScope(_ context.Context, name string) (uint32, error) {
	return v.bucket.CreateScope(name)
}

func (v soleVBucket) DropScope(_ context.Context, name string) error { return v.bucket.DropScope(name) }

func (v soleVBucket) CreateCollection(_ context.Context, scope, name string) (uint32, error) {
	return v.bucket.CreateCollection(scope, name, 0)
}

func (v soleVBucket) DropCollection(_ context.Context, scope, name string) error {
	return v.bucket.DropCollection(scope, name)
}

func (v soleVBucket) Evict(context.Context) error {
	v.bucket.DropCheckpoints(0)
	return nil
}

func (v soleVBucket) Purge(context.Context) error {
	v.bucket.Purge(0)
	return nil
}

func (v soleVBucket) DropCursors(context.Context) error {
	v.bucket.DropCursors(0)
	return nil
}

func (v soleVBucket) HoldBackfills(_ context.Context, held bool) error {
	stage := bucket.RunFreely
	if held {
		stage = bucket.BeforeScan
	}
	v.bucket.HoldBackfills(0, stage)
	return nil
}

func (v soleVBucket) Checkpoint(context.Context) error {
	v.bucket.CloseCheckpoint(0)
	return nil
}

func (v soleVBucket) SetState(_ context.Context, state string) error {
	v.bucket.SetState(0, bucket.States[state])
	return nil
}

// Changed has nothing to do, since the reference can take writes back.
func (soleVBucket) Changed(context.Context, uint64) error { return nil }

func (v soleVBucket) Failover(_ context.Context, lose int) error {
	v.bucket.Failover(0, lose)
	return nil
}
