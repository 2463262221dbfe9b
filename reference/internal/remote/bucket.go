package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/conform/conform/internal/hlv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/xdcr"
)

const refreshPause = time.Second

// Bucket is an xdcr.Bucket in another cluster, or in this one by way of a proxy.
type Bucket struct {
	client      *Client
	ctx         context.Context
	stop        context.CancelFunc
	reference   Reference
	clusterUUID string
	name        string

	refreshing sync.Mutex
	view       atomic.Pointer[view]
}

// view is the bucket as last seen.
type view struct {
	layout xdcr.Layout
	// addresses has the data port of each node.
	addresses []string
}

// Open reads a bucket's layout, and keeps it fresh until the bucket is closed.
func (c *Client) Open(ctx context.Context, reference Reference, clusterUUID, name string) (*Bucket, error) {
	b := &Bucket{client: c, reference: reference, clusterUUID: clusterUUID, name: name}
	if err := b.Refresh(ctx); err != nil {
		return nil, err
	}
	b.ctx, b.stop = context.WithCancel(c.ctx)
	c.running.Go(func() {
		for (wire.RealTime{}).Sleep(b.ctx, refreshPause) == nil {
			// The last view serves until the cluster answers again.
			_ = b.Refresh(b.ctx)
		}
	})
	return b, nil
}

// Close ends its connections. It does not wait.
func (b *Bucket) Close() { b.stop() }

// Layout implements xdcr.Bucket.
func (b *Bucket) Layout() *xdcr.Layout { return &b.view.Load().layout }

// History implements xdcr.Bucket. From afar a failover shows only as a new
// owner, so each owner stands for a branch that shares nothing with the others.
func (b *Bucket) History(vbucket uint16) (mcbp.FailoverLog, uint64) {
	var branch mcbp.Token
	if chain := b.Layout().Chains[vbucket]; len(chain) > 0 {
		branch.UUID = uint64(chain[0]) + 1
	}
	return mcbp.FailoverLog{branch}, 0
}

// Dial implements xdcr.Bucket.
func (b *Bucket) Dial(node int) wire.Session {
	addresses := b.view.Load().addresses
	return b.client.newPipe(b.ctx, func(ctx context.Context) (net.Conn, error) {
		if node >= len(addresses) {
			return nil, net.ErrClosed
		}
		return b.reference.dial(ctx, addresses[node])
	})
}

// Refresh reads the layout now.
func (b *Bucket) Refresh(ctx context.Context) error {
	b.refreshing.Lock()
	defer b.refreshing.Unlock()
	fresh, err := b.read(ctx)
	switch old := b.view.Load(); {
	case err != nil:
		return err
	case old != nil && (old.layout.ID != fresh.layout.ID || len(old.layout.Chains) != len(fresh.layout.Chains)):
		return errors.New("the bucket has been replaced by another of the same name")
	case !reflect.DeepEqual(old, fresh):
		b.view.Store(fresh)
		b.client.wake()
	}
	return nil
}

type bucketReply struct {
	UUID                   string
	ConflictResolutionType string
	Versioning             bool     `json:"enableCrossClusterVersioning"`
	MaxCAS                 []string `json:"vbucketsMaxCas"`
	VBucketServerMap       struct {
		ServerList []string
		VBucketMap [][]int
	}
}

type scopesReply struct {
	Scopes []struct {
		Name        string
		Collections []struct{ Name, UID string }
	}
}

type dataPorts struct{ KV, KVSSL int }

type servicesReply struct {
	NodesExt []struct {
		Hostname           string
		Services           dataPorts
		AlternateAddresses struct {
			External struct {
				Hostname string
				Ports    dataPorts
			}
		}
	}
}

func (b *Bucket) read(ctx context.Context) (*view, error) {
	var bucket bucketReply
	var scopes scopesReply
	var services servicesReply
	path := "/pools/default/buckets/" + url.PathEscape(b.name)
	if err := b.reference.get(ctx, path, &bucket); err != nil {
		return nil, err
	}
	if err := b.reference.get(ctx, "/pools/default/nodeServices", &services); err != nil {
		return nil, err
	}
	if err := b.reference.get(ctx, path+"/scopes", &scopes); err != nil && !errors.Is(err, ErrNotFound) {
		return nil, err
	}
	v := &view{layout: xdcr.Layout{
		Name: b.name, User: b.reference.User, Password: b.reference.Password,
		ID: hlv.SourceOf(bucket.UUID, b.clusterUUID), LWW: bucket.ConflictResolutionType == "lww",
	}}
	return v, errors.Join(v.readMap(&bucket), v.readCollections(&scopes), v.readAddresses(&bucket, &services, b.reference))
}

func (v *view) readMap(bucket *bucketReply) error {
	nodes := len(bucket.VBucketServerMap.ServerList)
	v.layout.Nodes = slices.Repeat([]bool{true}, nodes)
	for _, chain := range bucket.VBucketServerMap.VBucketMap {
		if missing := slices.IndexFunc(chain, func(node int) bool { return node < 0 || node >= nodes }); missing >= 0 {
			chain = chain[:missing]
		}
		v.layout.Chains = append(v.layout.Chains, chain)
	}
	if !bucket.Versioning {
		return nil
	}
	for _, text := range bucket.MaxCAS {
		cas, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			return fmt.Errorf("vbucketsMaxCas: %w", err)
		}
		v.layout.VersionedFrom = append(v.layout.VersionedFrom, cas)
	}
	return nil
}

func (v *view) readCollections(reply *scopesReply) error {
	v.layout.Collections = map[string]uint32{}
	if reply.Scopes == nil {
		// The server is older than collections.
		v.layout.Collections["_default._default"] = 0
	}
	for _, scope := range reply.Scopes {
		for _, collection := range scope.Collections {
			id, err := strconv.ParseUint(collection.UID, 16, 32)
			if err != nil {
				return fmt.Errorf("a collection's uid: %w", err)
			}
			v.layout.Collections[scope.Name+"."+collection.Name] = uint32(id)
		}
	}
	return nil
}

func (v *view) readAddresses(bucket *bucketReply, services *servicesReply, reference Reference) error {
	seed, _, _ := net.SplitHostPort(reference.Address)
	dialled := map[string]string{}
	for _, node := range services.NodesExt {
		host, ports := cmp.Or(node.Hostname, seed), node.Services
		listed := net.JoinHostPort(host, strconv.Itoa(ports.KV))
		if external := node.AlternateAddresses.External; reference.External {
			if external.Hostname == "" {
				return fmt.Errorf("node %.80q has no alternate address", listed)
			}
			host, ports = external.Hostname, cmp.Or(external.Ports, ports)
		}
		if reference.TLS != nil {
			ports.KV = ports.KVSSL
		}
		dialled[listed] = net.JoinHostPort(host, strconv.Itoa(ports.KV))
	}
	for _, listed := range bucket.VBucketServerMap.ServerList {
		if _, err := loopback(dialled[listed]); err != nil {
			return fmt.Errorf("node %.80q: %w", listed, err)
		}
		v.addresses = append(v.addresses, dialled[listed])
	}
	return nil
}
