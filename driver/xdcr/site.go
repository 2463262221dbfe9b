// Package xdcr plays XDCR scenarios on a pair of buckets and feeds the judge.
package xdcr

import (
	"context"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/internal/hlv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/wire"
)

// Every replication is given the shortest intervals that Couchbase allows, so
// that a scenario can wait one out.
const (
	// CheckpointInterval is the checkpointInterval setting.
	CheckpointInterval = time.Minute
	// PushInterval is the replicateCkptIntervalMin setting.
	PushInterval = time.Minute
)

// Features are what the connections of a Bucket must negotiate.
var Features = []memd.HelloFeature{
	memd.FeatureCollections, memd.FeatureXattr, memd.FeatureJSON, memd.FeatureSnappy, memd.FeatureAltRequests, memd.FeatureSyncReplication,
}

// Site is two empty buckets that one scenario owns, made as BucketsOf says,
// and the replications between them. Its methods are called from one goroutine.
type Site interface {
	wire.Clock
	Timing() Timing
	Bucket(side xdcr.Side) Bucket
	// Replicate creates the replication that starts from a side, and returns
	// once it runs (POST /controller/createReplication).
	Replicate(ctx context.Context, from xdcr.Side, settings xdcr.Replicate) error
	// Change gives it new settings (POST /settings/replications/ID). A changed
	// filter expression restreams.
	Change(ctx context.Context, from xdcr.Side, settings xdcr.Replicate) error
	// SetPaused returns once every node has stopped or started (pauseRequested).
	SetPaused(ctx context.Context, from xdcr.Side, paused bool) error
	// Stats reads every node of the side, always in the same order and under
	// the names that Bucket.Locate uses (GET /metrics). What a node does not
	// report is 0.
	Stats(ctx context.Context, from xdcr.Side) ([]xdcr.NodeStats, error)
	// Release offers the frames that the Tap held to it again, oldest first.
	// It is called only for scenarios that need Frames.
	Release()
}

// Bucket is a client's view of one bucket.
type Bucket interface {
	// Locate returns a key's vbucket and the node on which that is active.
	Locate(key string) (vbucket uint16, node string)
	// Do sends a request to the owner of its vbucket, on a connection that has
	// negotiated Features and extended errors.
	// It retries NOT_MY_VBUCKET, TMPFAIL and an unknown collection, and
	// returns any other status in the reply, which is valid until the next call.
	Do(ctx context.Context, request *mcbp.Frame) (*mcbp.Frame, error)
	// CollectionID returns the id of a collection in the default scope. It is
	// called for every request.
	CollectionID(name string) uint32
	// CreateCollection and DropCollection return once every node has the new
	// manifest.
	CreateCollection(ctx context.Context, name string) error
	DropCollection(ctx context.Context, name string) error
	// Source is the id under which the bucket's writes appear in a _vv.
	Source() hlv.Source
	// VersionedFrom is the vbucket's entry in vbucketsMaxCas. It is 0 without
	// cross-cluster versioning.
	VersionedFrom(vbucket uint16) uint64
}

// Versioner is a Bucket that can play EnableVersioning.
type Versioner interface {
	// EnableVersioning returns once VersionedFrom lies above every write so far.
	EnableVersioning(ctx context.Context) error
}

// Internals is what a Site offers beyond a server's public interface. Only
// scenarios that need Internals use it.
type Internals interface {
	// Conflicts returns the conflict log of the replication from the source.
	Conflicts() []xdcr.Conflict
}

// Timing says how slow a Site may be.
type Timing struct {
	// Refresh is long enough for the stats to show what has happened.
	Refresh time.Duration
	// Lag is long enough for every node to act on a change of settings, a
	// resume or a restart, and to begin any backfill that follows from it.
	Lag time.Duration
	// ManifestPoll is how long a change to the target's collections may go
	// unnoticed.
	ManifestPoll time.Duration
	// Patience is how long a replication may then stand still before it has drained.
	Patience time.Duration
}
