package inprocess

import (
	"context"
	"strconv"
	"time"

	"github.com/conform/conform/conformance/xdcr"
	driver "github.com/conform/conform/driver/xdcr"
	"github.com/conform/conform/internal/hlv"
	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/reference/internal/bucket"
	replicator "github.com/conform/conform/reference/internal/xdcr"
)

// Few vbuckets are cheap, and make keys share them.
const vbucketsPerNode = 2

// xdcrBucket is one side of an xdcrSite.
type xdcrBucket struct {
	site        *xdcrSite
	cluster     *bucket.Cluster
	bucket      *bucket.Bucket
	nodes       []string
	clients     []*kv.Client
	collections map[string]uint32
}

func newXDCRBucket(ctx context.Context, site *xdcrSite, side xdcr.Side, wanted xdcr.Buckets) (*xdcrBucket, error) {
	b := &xdcrBucket{
		site: site, cluster: bucket.NewCluster(site.Now, site.knobs, bucket.Options{Name: side.String(), Nodes: wanted.Nodes}),
		clients: make([]*kv.Client, wanted.Nodes), collections: map[string]uint32{},
	}
	site.add(b.cluster)
	for index := range wanted.Nodes {
		b.nodes = append(b.nodes, side.String()+"/n"+strconv.Itoa(index+1))
	}
	var err error
	b.bucket, err = b.cluster.CreateBucket(bucket.Spec{
		Name: side.String(), LWW: wanted.Resolution == "lww", VBuckets: vbucketsPerNode * wanted.Nodes, Replicas: min(wanted.Nodes-1, 1),
	})
	if err != nil {
		return nil, err
	}
	if side == xdcr.Target {
		b.bucket.SkipCollectionIDs(wanted.FirstID)
	}
	for _, name := range wanted.Collections {
		if err := b.CreateCollection(ctx, name); err != nil {
			return nil, err
		}
	}
	if wanted.Versioning {
		b.bucket.EnableVersioning()
	}
	return b, nil
}

func (b *xdcrBucket) end() replicator.Bucket { return replicator.Local(b.cluster, b.bucket) }

func (b *xdcrBucket) vbucket(key string) uint16 {
	return mcbp.VBucketOf([]byte(key), vbucketsPerNode*len(b.nodes))
}

func (b *xdcrBucket) owner(key string) int { return b.bucket.Owner(b.vbucket(key)) }

func (b *xdcrBucket) Locate(key string) (uint16, string) {
	return b.vbucket(key), b.nodes[b.owner(key)]
}

func (b *xdcrBucket) Do(ctx context.Context, request *mcbp.Frame) (*mcbp.Frame, error) {
	b.site.jostle()
	owner := b.bucket.Owner(request.VBucket)
	if b.clients[owner] == nil {
		client := kv.New(b.site.Dial(b.cluster.Node(owner).Trusted()), kv.Options{Clock: b.site, Timeout: time.Minute})
		if err := client.Open(ctx, kv.Login{Bucket: b.bucket.Spec().Name, Features: driver.Features}); err != nil {
			return nil, err
		}
		b.clients[owner] = client
	}
	return b.clients[owner].Call(ctx, *request)
}

func (b *xdcrBucket) CollectionID(name string) uint32 { return b.collections[name] }

func (b *xdcrBucket) CreateCollection(_ context.Context, name string) (err error) {
	b.collections[name], err = b.bucket.CreateCollection(mcbp.DefaultName, name, 0)
	return err
}

func (b *xdcrBucket) DropCollection(_ context.Context, name string) error {
	return b.bucket.DropCollection(mcbp.DefaultName, name)
}

func (b *xdcrBucket) EnableVersioning(context.Context) error {
	b.bucket.EnableVersioning()
	return nil
}

func (b *xdcrBucket) Source() hlv.Source { return hlv.SourceOf(b.bucket.UUID(), b.cluster.UUID()) }

func (b *xdcrBucket) VersionedFrom(vbucket uint16) uint64 { return b.bucket.VersioningCAS(vbucket) }
