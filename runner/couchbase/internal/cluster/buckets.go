package cluster

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/conform/conform/internal/wire"
)

const (
	// BucketMegabytes is each bucket's quota, the least that Couchbase allows.
	BucketMegabytes = 100

	// BackfillBufferField is the engine's parameter, and its field in the form.
	BackfillBufferField = "dcp_backfill_byte_limit"

	bucketsPath = "/pools/default/buckets"
	// bucketLimit bounds the wait for a bucket to come or go.
	bucketLimit = 3 * time.Minute
)

func bucketPath(name string) string { return bucketsPath + "/" + url.PathEscape(name) }

// BucketSpec describes a bucket to create.
type BucketSpec struct {
	Name      string
	Ephemeral bool
	// LastWriteWins resolves conflicts by timestamp, not by revision.
	LastWriteWins bool
	Replicas      int
	// BackfillBuffer, unless 0, is a size that only the kit's stand-in for the
	// cluster manager can give.
	BackfillBuffer int
}

type bucketDetails struct {
	Name, UUID     string
	Nodes          []bucketNode
	VBucketsMaxCAS []string
}

type bucketNode struct{ Status string }

// ListedBucket is a bucket as the list of them has it.
type ListedBucket struct {
	Name     string
	Replicas int `json:"replicaNumber"`
	Quota    struct {
		BytesPerNode int64 `json:"rawRAM"`
	}
}

// Buckets lists the buckets.
func (c *Cluster) Buckets(ctx context.Context) (buckets []ListedBucket, err error) {
	err = c.call(ctx, get(bucketsPath+"?skipMap=true"), &buckets)
	return buckets, err
}

// BucketNames lists their names.
func (c *Cluster) BucketNames(ctx context.Context) (names []string, err error) {
	buckets, err := c.Buckets(ctx)
	for _, bucket := range buckets {
		names = append(names, bucket.Name)
	}
	return names, err
}

// CreateBucket asks for a bucket. OpenBucket waits until it can be used.
func (c *Cluster) CreateBucket(ctx context.Context, spec BucketSpec) error {
	form := url.Values{
		"name": {spec.Name}, "bucketType": {"couchbase"},
		"ramQuotaMB": {strconv.Itoa(BucketMegabytes)}, "replicaNumber": {strconv.Itoa(spec.Replicas)},
	}
	if spec.Ephemeral {
		form.Set("bucketType", "ephemeral")
	} else if c.Enterprise && c.Version.AtLeast("8.0") {
		// The default became Magma, which purges on a schedule of its own.
		form.Set("storageBackend", "couchstore")
	}
	if spec.BackfillBuffer > 0 {
		form.Set(BackfillBufferField, strconv.Itoa(spec.BackfillBuffer))
	}
	if spec.LastWriteWins {
		form.Set("conflictResolutionType", "lww")
	}
	return c.change(ctx, post(bucketsPath, form))
}

// DeleteBucket removes a bucket if it exists, and waits until it is gone.
func (c *Cluster) DeleteBucket(ctx context.Context, name string) error {
	err := c.call(ctx, remove(bucketPath(name)), nil)
	if refusedWith(err, http.StatusNotFound) {
		return nil
	}
	// Status 500 says that the deletion is slow, and goes on.
	if !refusedWith(err, http.StatusInternalServerError) {
		return err
	}
	return await(ctx, "bucket "+name+" was not deleted", func() (bool, error) {
		names, err := c.BucketNames(ctx)
		return !slices.Contains(names, name), err
	})
}

// awaitHealthy waits until every node has warmed a bucket up.
func (c *Cluster) awaitHealthy(ctx context.Context, name string) (details bucketDetails, err error) {
	err = await(ctx, "bucket "+name+" did not become ready", func() (bool, error) {
		err := c.call(ctx, get(bucketPath(name)), &details)
		if refusedWith(err, http.StatusNotFound) {
			return false, nil
		}
		warming := slices.ContainsFunc(details.Nodes, func(node bucketNode) bool { return node.Status != "healthy" })
		return len(details.Nodes) > 0 && !warming, err
	})
	return details, err
}

// EnableVersioning turns cross-cluster versioning on, which cannot be undone.
// It returns, for each vbucket, the CAS from which documents are versioned.
func (b *Bucket) EnableVersioning(ctx context.Context) ([]uint64, error) {
	if err := b.cluster.call(ctx, post(bucketPath(b.Name), url.Values{"enableCrossClusterVersioning": {"true"}}), nil); err != nil {
		return nil, err
	}
	var details bucketDetails
	err := await(ctx, "bucket "+b.Name+" did not report vbucketsMaxCas", func() (bool, error) {
		err := b.cluster.call(ctx, get(bucketPath(b.Name)), &details)
		return len(details.VBucketsMaxCAS) == b.VBuckets, err
	})
	if err != nil {
		return nil, err
	}
	from := make([]uint64, b.VBuckets)
	for i, cas := range details.VBucketsMaxCAS {
		if from[i], err = strconv.ParseUint(cas, 10, 64); err != nil {
			return nil, fmt.Errorf("vbucketsMaxCas holds %.40q, which is no CAS", cas)
		}
	}
	return from, nil
}

// StartPurge starts a compaction that drops tombstones of any age.
func (b *Bucket) StartPurge(ctx context.Context) error {
	return b.cluster.call(ctx, post(bucketPath(b.Name)+"/controller/unsafePurgeBucket", nil), nil)
}

// Compacting reports whether a compaction of the bucket is under way.
func (b *Bucket) Compacting(ctx context.Context) (bool, error) {
	tasks, err := b.cluster.tasks(ctx)
	return slices.ContainsFunc(tasks, func(t task) bool { return t.Type == "bucket_compaction" && t.Bucket == b.Name }), err
}

type task struct{ Type, ID, Bucket string }

func (c *Cluster) tasks(ctx context.Context) (tasks []task, err error) {
	err = c.call(ctx, get("/pools/default/tasks"), &tasks)
	return tasks, err
}

// await polls for a change in a bucket, and names what failed to happen.
func await(ctx context.Context, failure string, done func() (bool, error)) error {
	ok, err := wire.Poll(ctx, wire.RealTime{}, bucketLimit, done)
	if err == nil && !ok {
		return fmt.Errorf("%s within %v", failure, bucketLimit)
	}
	return err
}
