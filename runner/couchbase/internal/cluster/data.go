package cluster

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/couchbase/gocbcore/v10"
	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/wire"
)

// Bucket is an open bucket. An SDK agent follows its vbucket map, and routes
// and retries the operations on documents.
type Bucket struct {
	Name, UUID string
	VBuckets   int

	cluster *Cluster
	agent   *gocbcore.Agent
}

// OpenBucket waits until each node serves its vbuckets.
func (c *Cluster) OpenBucket(ctx context.Context, name string) (*Bucket, error) {
	details, err := c.awaitHealthy(ctx, name)
	if err != nil {
		return nil, err
	}
	agent, err := gocbcore.CreateAgent(&gocbcore.AgentConfig{
		BucketName: name,
		UserAgent:  userAgent,
		SeedConfig: gocbcore.SeedConfig{MemdAddrs: []string{c.seed}},
		SecurityConfig: gocbcore.SecurityConfig{
			UseTLS:            c.address.Secure(),
			TLSRootCAProvider: func() *x509.CertPool { return c.access.Roots },
			Auth:              gocbcore.PasswordAuthProvider{Username: c.access.Username, Password: c.access.Password},
		},
		// Left to itself, it could take the kit's own proxy for the way in.
		IoConfig:             gocbcore.IoConfig{NetworkType: c.network},
		KVConfig:             gocbcore.KVConfig{ServerWaitBackoff: 250 * time.Millisecond, ConnectionBufferSize: 64 << 10},
		DefaultRetryStrategy: gocbcore.NewBestEffortRetryStrategy(nil),
	})
	if err != nil {
		return nil, err
	}
	b := &Bucket{Name: name, UUID: details.UUID, cluster: c, agent: agent}
	if err := b.awaitServing(ctx); err != nil {
		b.Close()
		return nil, fmt.Errorf("opening bucket %s: %w", name, err)
	}
	return b, nil
}

// Close drops the agent's connections.
func (b *Bucket) Close() { _ = b.agent.Close() }

func (b *Bucket) awaitServing(ctx context.Context) error {
	options := gocbcore.WaitUntilReadyOptions{ServiceTypes: []gocbcore.ServiceType{gocbcore.MemdService}}
	_, err := complete(ctx, func(done func(*gocbcore.WaitUntilReadyResult, error)) (gocbcore.PendingOp, error) {
		return b.agent.WaitUntilReady(time.Now().Add(bucketLimit), options, done)
	})
	if err != nil {
		return err
	}
	var spares map[string]uint16
	err = await(ctx, "its vbuckets did not all get a node", func() (bool, error) {
		snapshot, err := b.agent.ConfigSnapshot()
		if err != nil {
			return false, err
		}
		b.VBuckets, _ = snapshot.NumVbuckets()
		spares, err = b.LastVBuckets()
		return b.VBuckets > 0 && err == nil, nil
	})
	for _, vbucket := range spares {
		if err == nil {
			_, _, err = b.Get(ctx, b.KeyIn(vbucket, "probe"))
		}
	}
	return err
}

// Owner returns the node on which a vbucket is active.
func (b *Bucket) Owner(vbucket uint16) (Node, error) {
	snapshot, err := b.agent.ConfigSnapshot()
	if err != nil {
		return Node{}, err
	}
	endpoints := b.agent.MemdEps()
	index, err := snapshot.VbucketToServer(vbucket, 0)
	if err != nil || index < 0 || index >= len(endpoints) {
		return Node{}, fmt.Errorf("vbucket %d of bucket %s is active on no node", vbucket, b.Name)
	}
	_, address, _ := strings.Cut(endpoints[index], "://")
	return b.cluster.nodeAt(address)
}

// LastVBuckets returns each node's highest active vbucket, by its KV address.
func (b *Bucket) LastVBuckets() (map[string]uint16, error) {
	last := map[string]uint16{}
	for vbucket := range uint16(b.VBuckets) {
		node, err := b.Owner(vbucket)
		if err != nil {
			return nil, err
		}
		last[node.KV] = vbucket
	}
	return last, nil
}

// KeyIn returns a key that starts with a stem and hashes to a vbucket.
func (b *Bucket) KeyIn(vbucket uint16, stem string) string {
	for n := 0; ; n++ {
		if key := stem + "-" + strconv.Itoa(n); mcbp.VBucketOf([]byte(key), b.VBuckets) == vbucket {
			return key
		}
	}
}

// Connect opens a plain connection to the bucket, for what the SDK cannot send.
func (b *Bucket) Connect(ctx context.Context, address string, features ...memd.HelloFeature) (*kv.Client, error) {
	conn, err := b.cluster.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	client := kv.New(conn, kv.Options{Clock: wire.RealTime{}, Timeout: replyLimit})
	login := b.cluster.Login(b.Name)
	login.Features = features
	if err := client.Open(ctx, login); err != nil {
		client.Close()
		return nil, fmt.Errorf("connecting to bucket %s on %s: %w", b.Name, address, err)
	}
	return client, nil
}

// Get reads a document of the default collection.
func (b *Bucket) Get(ctx context.Context, key string) (value []byte, found bool, err error) {
	result, err := complete(ctx, func(done func(*gocbcore.GetResult, error)) (gocbcore.PendingOp, error) {
		return b.agent.Get(gocbcore.GetOptions{Key: []byte(key), Deadline: time.Now().Add(bucketLimit)}, done)
	})
	if errors.Is(err, gocbcore.ErrDocumentNotFound) {
		return nil, false, nil
	}
	if err != nil {
		return nil, false, err
	}
	return result.Value, true, nil
}

// Set writes one.
func (b *Bucket) Set(ctx context.Context, key string, value []byte) error {
	_, err := complete(ctx, func(done func(*gocbcore.StoreResult, error)) (gocbcore.PendingOp, error) {
		return b.agent.Set(gocbcore.SetOptions{Key: []byte(key), Value: value, Deadline: time.Now().Add(replyLimit)}, done)
	})
	return err
}

// Delete deletes one.
func (b *Bucket) Delete(ctx context.Context, key string) error {
	_, err := complete(ctx, func(done func(*gocbcore.DeleteResult, error)) (gocbcore.PendingOp, error) {
		return b.agent.Delete(gocbcore.DeleteOptions{Key: []byte(key), Deadline: time.Now().Add(replyLimit)}, done)
	})
	return err
}

// complete waits for one of the agent's operations, each of which has a deadline.
func complete[Result any](ctx context.Context, start func(done func(Result, error)) (gocbcore.PendingOp, error)) (Result, error) {
	type outcome struct {
		result Result
		err    error
	}
	var none Result
	finished := make(chan outcome, 1)
	// The agent calls back a second time if a wait is cancelled just as it has succeeded.
	var once sync.Once
	pending, err := start(func(result Result, err error) { once.Do(func() { finished <- outcome{result, err} }) })
	if err != nil {
		return none, cause(err)
	}
	select {
	case out := <-finished:
		return out.result, cause(out.err)
	case <-ctx.Done():
		pending.Cancel()
		return none, context.Cause(ctx)
	}
}

// cause drops the page of JSON that gocbcore wraps an error in.
func cause(err error) error {
	for inner := errors.Unwrap(err); inner != nil && strings.Contains(err.Error(), " | {"); inner = errors.Unwrap(err) {
		err = inner
	}
	return err
}
