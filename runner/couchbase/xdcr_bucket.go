package couchbase

import (
	"context"
	"fmt"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance/xdcr"
	driver "github.com/conform/conform/driver/xdcr"
	"github.com/conform/conform/internal/hlv"
	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
)

const (
	retryLimit = 30 * time.Second
	// primer cannot be a scenario's name for a collection.
	primer = "conform-primer"
)

// xdcrBucket is one side of an XDCR scenario.
type xdcrBucket struct {
	*cluster.Bucket
	source        hlv.Source
	collections   map[string]uint32
	versionedFrom []uint64
	clients       map[string]*kv.Client
}

func (t *live) openPair(ctx context.Context, lease *lease, spec xdcr.Buckets) (buckets [2]*xdcrBucket, err error) {
	names := [2]string{t.names.next(sourceRole), t.names.next(targetRole)}
	for side, name := range names {
		bucket := cluster.BucketSpec{Name: name, LastWriteWins: spec.Resolution == "lww"}
		if xdcr.Side(side) == xdcr.Source && spec.Nodes > 1 {
			bucket.Replicas = 1
		}
		if err := lease.create(ctx, t.clusters[side], bucket); err != nil {
			return buckets, err
		}
	}
	for side, name := range names {
		opened, err := lease.open(ctx, t.clusters[side], name)
		if err != nil {
			return buckets, err
		}
		buckets[side] = &xdcrBucket{
			Bucket:      opened,
			source:      hlv.SourceOf(opened.UUID, t.clusters[side].UUID),
			collections: map[string]uint32{},
			clients:     map[string]*kv.Client{},
		}
		if t.owned != nil && t.owned.plainSources {
			buckets[side].source = hlv.PlainSourceOf(opened.UUID)
		}
		lease.onEnd(func(context.Context) { buckets[side].hangUp() })
		if spec.FirstID != 0 && xdcr.Side(side) == xdcr.Target {
			if err := t.owned.servers[side].SkipCollectionIDs(name, spec.FirstID); err != nil {
				return buckets, err
			}
		}
		if err := buckets[side].prepare(ctx, spec); err != nil {
			return buckets, err
		}
	}
	return buckets, nil
}

func (b *xdcrBucket) prepare(ctx context.Context, spec xdcr.Buckets) error {
	for _, name := range spec.Collections {
		if err := b.CreateCollection(ctx, name); err != nil {
			return err
		}
	}
	if !spec.Versioning {
		return nil
	}
	return b.EnableVersioning(ctx)
}

func (b *xdcrBucket) EnableVersioning(ctx context.Context) (err error) {
	// Versioning stays off in a vbucket that has never issued a CAS, and covers the
	// last write of any other. A new collection takes one in each, and leaves no document.
	if err := b.CreateCollection(ctx, primer); err != nil {
		return err
	}
	b.versionedFrom, err = b.Bucket.EnableVersioning(ctx)
	return err
}

func (b *xdcrBucket) hangUp() {
	for _, client := range b.clients {
		client.Close()
	}
}

func (b *xdcrBucket) Source() hlv.Source              { return b.source }
func (b *xdcrBucket) CollectionID(name string) uint32 { return b.collections[name] }

func (b *xdcrBucket) VersionedFrom(vbucket uint16) uint64 {
	if b.versionedFrom == nil {
		return 0
	}
	return b.versionedFrom[vbucket]
}

func (b *xdcrBucket) CreateCollection(ctx context.Context, name string) (err error) {
	b.collections[name], err = b.Bucket.CreateCollection(ctx, mcbp.DefaultName, name)
	return err
}

func (b *xdcrBucket) DropCollection(ctx context.Context, name string) error {
	return b.Bucket.DropCollection(ctx, mcbp.DefaultName, name)
}

func (b *xdcrBucket) Locate(key string) (vbucket uint16, node string) {
	vbucket = mcbp.VBucketOf([]byte(key), b.VBuckets)
	// If there is no owner, the request that follows says so.
	owner, _ := b.Owner(vbucket)
	return vbucket, owner.KV
}

func (b *xdcrBucket) Do(ctx context.Context, request *mcbp.Frame) (reply *mcbp.Frame, err error) {
	ok, err := wire.Poll(ctx, wire.RealTime{}, retryLimit, func() (bool, error) {
		client, err := b.clientFor(ctx, request.VBucket)
		if err != nil {
			return false, err
		}
		if reply, err = client.Call(ctx, *request); err != nil {
			return false, err
		}
		// Before 7.6, TMPFAIL is also how an unlock says that there was no lock.
		temporary := kv.Temporary(reply.Status) && request.Opcode != memd.CmdUnlockKey
		return !temporary && reply.Status != memd.StatusNotMyVBucket && reply.Status != memd.StatusCollectionUnknown, nil
	})
	if err == nil && !ok {
		err = fmt.Errorf("for %v, %w", retryLimit, &kv.StatusError{Opcode: request.Opcode, Status: reply.Status})
	}
	return reply, err
}

func (b *xdcrBucket) clientFor(ctx context.Context, vbucket uint16) (*kv.Client, error) {
	node, err := b.Owner(vbucket)
	if err != nil {
		return nil, err
	}
	return b.clientOn(ctx, node)
}

func (b *xdcrBucket) clientOn(ctx context.Context, node cluster.Node) (*kv.Client, error) {
	if b.clients[node.KV] == nil {
		client, err := b.Connect(ctx, node.KV, driver.Features...)
		if err != nil {
			return nil, err
		}
		b.clients[node.KV] = client
	}
	return b.clients[node.KV], nil
}
