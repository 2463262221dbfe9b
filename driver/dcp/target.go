// Package dcp plays DCP scenarios: it writes to one vbucket, consumes it as a
// correct client does, and shows every frame to the judge.
package dcp

import (
	"cmp"
	"context"
	"net"
	"time"

	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/wire"
)

// Site is where one scenario runs: a vbucket that nobody else writes to, in a
// bucket of the kind that dcp.BucketOf names. The vbucket may have a past, as
// long as that left no documents and no tombstones.
type Site struct {
	Target Target
	// Hooks may be nil, and the scenarios that need them are then skipped.
	Hooks Hooks
	Clock wire.Clock
	// Offers has the server's features.
	Offers dcp.Capabilities

	// Login names the bucket. The driver chooses the features.
	Login kv.Login
	// VBucket is the scenario's, and VBuckets the bucket's count of them. Keys
	// get a suffix that makes them hash to the former, unless the latter is 0.
	VBucket  uint16
	VBuckets int
	// Borrowed says that the scenario would get another vbucket if it ran alone.
	Borrowed bool
	// Name starts the names of DCP connections. It is unique on the server.
	Name string
	// Ballast, if not nil, is a vbucket whose one document has left memory, and
	// fills the backfill buffer by itself.
	Ballast *uint16
	// StreamStats, if not nil, gives a fresh reading of the "dcp" stats, which the
	// scenarios of a batch can share.
	StreamStats func(context.Context) (kv.Stats, error)

	Patience Patience
}

// Patience says how long things may take on a target.
type Patience struct {
	// Reply bounds the wait for anything that the server owes.
	Reply time.Duration
	// Silence, unless 0, is a shorter bound for the messages of a stream. The
	// driver adds to it if the server turns out to be busy.
	Silence time.Duration
	// Quiet is how long the consumer listens for what the server does not owe.
	Quiet time.Duration
	// Provocation bounds the wait for the proof of a fault.
	Provocation time.Duration
}

func (p Patience) silence() time.Duration { return cmp.Or(p.Silence, p.Reply) }

// Target is what the driver cannot do over the memcached protocol. Every
// method but Dial affects the whole bucket, and is called once for its step,
// so the scenarios of a batch can meet in it. It need only set things going:
// the driver waits for the effect on its own vbucket, and doubts the scenario
// if none shows.
type Target interface {
	// Dial connects to the node on which the vbucket is active.
	Dial(ctx context.Context) (net.Conn, error)

	// Names are the scenario's, but the default scope and collection have the
	// server's. Only a site that has Hooks is asked for an id or a time to live.
	CreateScope(ctx context.Context, name string, wantedID uint32) (id uint32, err error)
	DropScope(ctx context.Context, name string) error
	CreateCollection(ctx context.Context, scope, name string, wantedID uint32, maxTTL time.Duration) (id uint32, err error)
	ModifyCollection(ctx context.Context, scope, name string, maxTTL time.Duration) error
	DropCollection(ctx context.Context, scope, name string) error

	// Evict has the checkpoints discarded that no stream needs. The newest
	// write may stay in memory.
	Evict(ctx context.Context) error
	// Purge has tombstones of any age purged. The vbucket is persisted by then.
	Purge(ctx context.Context) error
	// DropCursors has the cursors of streams dropped, without writing to the
	// vbucket of any scenario. It returns when all that can go have gone.
	DropCursors(ctx context.Context) error
	// HoldBackfills keeps backfills from making progress, or lets them again.
	HoldBackfills(ctx context.Context, held bool) error
}

// Hooks are the steps that only the owner of a server can take. They affect one
// vbucket, and return when they have.
type Hooks interface {
	Checkpoint(ctx context.Context) error
	// SetState takes "active", "replica" or "dead".
	SetState(ctx context.Context, state string) error
	// AwaitReplica decides whether a durable write waits for a replica, which never
	// answers, or for none.
	AwaitReplica(ctx context.Context, await bool) error
	// Changed follows each change, so that a replica can miss none.
	Changed(ctx context.Context, seqno uint64) error
	// Failover starts a new branch of history, without the newest writes.
	Failover(ctx context.Context, lose int) error
}
