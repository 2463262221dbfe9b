package couchbase

import (
	"context"
	"net"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/batch"
	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
)

// dcpPlace is one scenario's vbucket in a shared bucket.
type dcpPlace struct {
	*sharedBucket
	member  batch.Member
	vbucket uint16
	// borrowed says that another scenario of the batch has this one's own vbucket.
	borrowed bool
	// node is the KV address of the vbucket's, and own a connection there, or nil
	// until one is needed.
	node    string
	own     *kv.Client
	replica replica
}

func (p *dcpPlace) close() {
	if p.own != nil {
		p.own.Close()
	}
	if p.replica.source != nil {
		p.replica.source.Close()
	}
}

func (p *dcpPlace) withClient(ctx context.Context, use func(*kv.Client) error) (err error) {
	if p.own == nil {
		if p.own, err = p.Connect(ctx, p.node, memd.FeatureJSON); err != nil {
			return err
		}
	}
	return use(p.own)
}

func (p *dcpPlace) Dial(ctx context.Context) (net.Conn, error) { return p.cluster.Dial(ctx, p.node) }

// streamStats can use the bucket's connection, since no meeting is held while a
// member is at work.
func (p *dcpPlace) streamStats(ctx context.Context) (kv.Stats, error) {
	return p.streams[p.node].Get(func() (kv.Stats, error) { return p.nodes[p.node].Stats(ctx, "dcp") })
}

func (p *dcpPlace) CreateScope(ctx context.Context, name string, id uint32) (uint32, error) {
	return p.meetForID(ctx, func() (uint32, error) { return p.Bucket.CreateScope(ctx, name, id) })
}

func (p *dcpPlace) DropScope(ctx context.Context, name string) error {
	return p.member.Meet(ctx, func() error { return p.Bucket.DropScope(ctx, name) })
}

func (p *dcpPlace) CreateCollection(ctx context.Context, scope, name string, id uint32, maxTTL time.Duration) (uint32, error) {
	return p.meetForID(ctx, func() (uint32, error) { return p.CreateCollectionAs(ctx, scope, name, id, maxTTL) })
}

func (p *dcpPlace) ModifyCollection(ctx context.Context, scope, name string, maxTTL time.Duration) error {
	return p.member.Meet(ctx, func() error { return p.Bucket.ModifyCollection(ctx, scope, name, maxTTL) })
}

func (p *dcpPlace) DropCollection(ctx context.Context, scope, name string) error {
	return p.member.Meet(ctx, func() error { return p.Bucket.DropCollection(ctx, scope, name) })
}

// meetForID can read newestID safely, since the next meeting waits for its caller.
func (p *dcpPlace) meetForID(ctx context.Context, create func() (uint32, error)) (uint32, error) {
	err := p.member.Meet(ctx, func() (err error) {
		p.newestID, err = create()
		return err
	})
	return p.newestID, err
}

func (p *dcpPlace) Evict(ctx context.Context) error {
	return p.withClient(ctx, func(client *kv.Client) error { return p.evict(ctx, client, p.vbucket) })
}

func (p *dcpPlace) Purge(ctx context.Context) error {
	return p.member.Meet(ctx, func() error { return p.purge(ctx) })
}

func (p *dcpPlace) DropCursors(ctx context.Context) error {
	return p.member.Meet(ctx, func() error { return p.dropCursors(ctx) })
}

func (p *dcpPlace) HoldBackfills(ctx context.Context, held bool) error {
	return p.member.Meet(ctx, func() error { return p.holdBackfills(ctx, held) })
}

func (p *dcpPlace) Checkpoint(ctx context.Context) error {
	return p.withClient(ctx, func(client *kv.Client) error { return p.closeCheckpoint(ctx, client, p.vbucket) })
}

var vbucketStates = map[string]mcbp.VBucketState{"active": mcbp.VBucketActive, "replica": mcbp.VBucketReplica, "dead": mcbp.VBucketDead}

func (p *dcpPlace) SetState(ctx context.Context, state string) error {
	return p.do(ctx, mcbp.SetVBucket(p.vbucket, vbucketStates[state]))
}

func (p *dcpPlace) AwaitReplica(ctx context.Context, await bool) error {
	nodes := `"active"`
	if await {
		nodes += `,"absent"`
	}
	return p.do(ctx, mcbp.SetTopology(p.vbucket, nodes))
}

func (p *dcpPlace) do(ctx context.Context, request mcbp.Frame) error {
	return p.withClient(ctx, func(client *kv.Client) error {
		_, err := client.Do(ctx, request)
		return err
	})
}

// Failover promotes a replica, as a cluster manager does. One that lacks
// nothing is the vbucket itself.
func (p *dcpPlace) Failover(ctx context.Context, lose int) (err error) {
	// One that was to lose writes may have found none to lose.
	if p.replica.failovers--; lose == 0 {
		err = p.SetState(ctx, "replica")
	} else {
		err = p.replaceByReplica(ctx, lose)
	}
	if err != nil {
		return err
	}
	return p.SetState(ctx, "active")
}
