package mgmt

import (
	"errors"
	"slices"
	"time"

	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/bucket"
	"github.com/conform/conform/reference/internal/knobs"
	"github.com/conform/conform/reference/internal/remote"
	"github.com/conform/conform/reference/internal/xdcr"
)

// XDCR holds a cluster's remote references and runs its replications. Even one
// to the same cluster goes over TCP, to the addresses that its reference finds.
type XDCR struct {
	cluster   *bucket.Cluster
	knobs     *knobs.Knobs
	peerOrder xdcr.PeerOrder
	client    *remote.Client

	references   []*reference
	replications []*replication
	// turn is the replication to step first, so that a busy one starves no other.
	turn int
}

// replication is one that the API created.
type replication struct {
	*xdcr.Replication
	source *bucket.Bucket
	target *remote.Bucket
	via    *reference
	// inert holds the settings that the replicator has no use for.
	inert inertSettings
}

func replicationID(clusterUUID, source, target string) string {
	return clusterUUID + "/" + source + "/" + target
}

func (r *replication) sourceName() string { return r.source.Spec().Name }
func (r *replication) targetName() string { return r.target.Layout().Name }
func (r *replication) id() string         { return replicationID(r.via.UUID, r.sourceName(), r.targetName()) }

// StartXDCR gives an API its replicator, which runs under the API's host.
func StartXDCR(api *API, k *knobs.Knobs, order xdcr.PeerOrder) *XDCR {
	api.XDCR = &XDCR{cluster: api.Cluster, knobs: k, peerOrder: order, client: remote.NewClient(func() { api.Host.Do(func() {}) })}
	api.Host.Add(api.XDCR)
	return api.XDCR
}

// Close ends the connections to targets. The host must not be locked.
func (x *XDCR) Close() { x.client.Close() }

var _ wire.Core = (*XDCR)(nil)

// Step implements wire.Core.
func (x *XDCR) Step() bool {
	x.dropOrphans()
	for range x.replications {
		x.turn = (x.turn + 1) % len(x.replications)
		if x.replications[x.turn].Step() {
			return true
		}
	}
	return false
}

// NextTimer implements wire.Core.
func (x *XDCR) NextTimer() (time.Time, bool) {
	var cores wire.Cores
	for _, r := range x.replications {
		cores = append(cores, r)
	}
	return cores.NextTimer()
}

// current lists the replications, oldest first.
func (x *XDCR) current() []*replication {
	x.dropOrphans()
	return x.replications
}

// dropOrphans removes the replications that have lost a bucket.
func (x *XDCR) dropOrphans() {
	for _, r := range slices.Backward(x.replications) {
		if !slices.Contains(x.cluster.Buckets(), r.source) || errors.Is(r.target.Err(), remote.ErrNoBucket) {
			x.remove(r)
		}
	}
}

func (x *XDCR) remove(gone *replication) {
	gone.Close()
	gone.target.Close()
	x.replications = slices.DeleteFunc(x.replications, func(r *replication) bool { return r == gone })
}

func (x *XDCR) replication(id string) *replication {
	return find(x.current(), func(r *replication) bool { return r.id() == id })
}

func (x *XDCR) reference(name string) *reference {
	return find(x.references, func(r *reference) bool { return r.name == name })
}

func find[T any](list []*T, matches func(*T) bool) *T {
	if at := slices.IndexFunc(list, matches); at >= 0 {
		return list[at]
	}
	return nil
}

// locked runs the part of an unlocked route that touches the cluster.
func (c *call) locked(part func() reply) (result reply) {
	c.API.Host.Do(func() { result = part() })
	return result
}
