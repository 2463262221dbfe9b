package remote

import (
	"context"
	"net"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/xdcr"
)

const refreshPause = time.Second

// Bucket is an xdcr.Bucket behind TCP: in another cluster, or in this one.
type Bucket struct {
	client      *Client
	ctx         context.Context
	stop        context.CancelFunc
	clusterUUID string
	name        string
	reference   atomic.Pointer[Reference]

	refreshing sync.Mutex
	view       atomic.Pointer[view]
	failure    atomic.Pointer[error]
}

// Open reads a bucket's layout, and keeps it fresh until the bucket is closed.
func (c *Client) Open(ctx context.Context, reference Reference, clusterUUID, name string) (*Bucket, error) {
	b := &Bucket{client: c, clusterUUID: clusterUUID, name: name}
	b.Redirect(reference)
	if err := b.Refresh(ctx); err != nil {
		return nil, err
	}
	b.ctx, b.stop = context.WithCancel(c.ctx)
	c.spawn(func() {
		for (wire.RealTime{}).Sleep(b.ctx, refreshPause) == nil {
			// The last view serves until the cluster answers again.
			_ = b.Refresh(b.ctx)
		}
	})
	return b, nil
}

// Close ends its connections. It does not wait.
func (b *Bucket) Close() { b.stop() }

// Redirect gives another way to the same cluster, for connections made after
// the next refresh.
func (b *Bucket) Redirect(reference Reference) { b.reference.Store(&reference) }

// Err says why the latest refresh failed, if it did.
func (b *Bucket) Err() error { return *b.failure.Load() }

// Ephemeral reports whether the bucket lives only in memory.
func (b *Bucket) Ephemeral() bool { return b.view.Load().ephemeral }

// Layout implements xdcr.Bucket.
func (b *Bucket) Layout() *xdcr.Layout { return &b.view.Load().layout }

// History implements xdcr.Bucket. From afar a failover shows only as a new
// owner, so each owner stands for a branch that shares nothing with the others.
func (b *Bucket) History(vbucket uint16) (mcbp.FailoverLog, uint64) {
	var branch mcbp.Token
	v := b.view.Load()
	if chain := v.layout.Chains[vbucket]; len(chain) > 0 {
		branch.UUID = v.identities[chain[0]]
	}
	return mcbp.FailoverLog{branch}, 0
}

// Dial implements xdcr.Bucket.
func (b *Bucket) Dial(node int) wire.Session {
	addresses, reference := b.view.Load().addresses, b.reference.Load()
	return b.client.newPipe(b.ctx, func(ctx context.Context) (net.Conn, error) {
		if node >= len(addresses) {
			return nil, net.ErrClosed
		}
		return reference.dial(ctx, addresses[node])
	})
}

// Refresh reads the layout now.
func (b *Bucket) Refresh(ctx context.Context) error {
	b.refreshing.Lock()
	defer b.refreshing.Unlock()
	fresh, err := b.reference.Load().readView(ctx, b.clusterUUID, b.name)
	switch old := b.view.Load(); {
	case err != nil:
	case old != nil && (old.layout.ID != fresh.layout.ID || len(old.layout.Chains) != len(fresh.layout.Chains)):
		err = ErrNoBucket
	case reflect.DeepEqual(old, fresh):
		b.failure.Store(&err)
		return nil
	default:
		b.view.Store(fresh)
	}
	b.failure.Store(&err)
	b.client.wake()
	return err
}
