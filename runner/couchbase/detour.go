package couchbase

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
	"github.com/conform/conform/runner/couchbase/internal/proxy"
)

// undoKey names the document that lists a run's detours. It is in a bucket on
// the cluster itself, where conform clean finds it from any machine.
const undoKey = "alternate-addresses"

// detour is the change to one node that leads XDCR to it through the proxy.
type detour struct {
	// Installed is unique to the node, so it also says which node is meant.
	Installed cluster.Endpoint  `json:"installed"`
	Previous  *cluster.Endpoint `json:"previous"`
}

// unreachable is the refusal of a reference that leads through the proxy.
type unreachable struct{ error }

// linkThroughProxy returns a proxy even with some errors, since nodes may point
// at it until the target closes.
func (t *live) linkThroughProxy(ctx context.Context, reference string) (*proxy.Proxy, error) {
	local, remote := t.clusters[xdcr.Source], t.clusters[xdcr.Target]
	nodes, err := remote.ReadNodes(ctx)
	if err != nil {
		return nil, err
	}
	p := proxy.New(local.LocalHost, remote.Dial)
	detours := make([]detour, len(nodes))
	for i, node := range nodes {
		detours[i].Previous = node.Alternate
		if detours[i].Installed, err = openPorts(p, local.LocalHost, node); err != nil {
			return p, fmt.Errorf("starting the proxy: %w", err)
		}
	}
	undo := t.names.next(undoRole)
	if err := recordDetours(ctx, remote, undo, detours); err != nil {
		return p, err
	}
	for i, node := range nodes {
		if err := remote.SetAlternate(ctx, node, &detours[i].Installed); err != nil {
			return p, err
		}
	}
	gateway := net.JoinHostPort(local.LocalHost, strconv.Itoa(detours[0].Installed.Ports[cluster.ManagementService]))
	refused := local.CreateReference(ctx, reference, remote, gateway)
	if refused == nil || ctx.Err() != nil {
		return p, refused
	}
	if err := undoDetours(ctx, remote, undo); err != nil {
		return p, err
	}
	p.Close()
	return nil, unreachable{refused}
}

// openPorts opens on the proxy each of a node's ports that XDCR uses.
func openPorts(p *proxy.Proxy, host string, node cluster.Node) (cluster.Endpoint, error) {
	const views = "capi"
	kvPort, kvErr := p.Intercept(node.KV)
	managementPort, err := p.Forward(node.Management)
	ports := map[string]int{cluster.KVService: kvPort, cluster.ManagementService: managementPort}
	if port, ok := node.Inside.Ports[views]; ok && err == nil {
		nodeHost, _, _ := net.SplitHostPort(node.KV)
		ports[views], err = p.Forward(net.JoinHostPort(nodeHost, strconv.Itoa(port)))
	}
	return cluster.Endpoint{Hostname: host, Ports: ports}, cmp.Or(kvErr, err)
}

func recordDetours(ctx context.Context, on *cluster.Cluster, name string, detours []detour) error {
	record, err := json.Marshal(detours)
	if err != nil {
		return err
	}
	if err := on.CreateBucket(ctx, cluster.BucketSpec{Name: name}); err != nil {
		return err
	}
	bucket, err := on.OpenBucket(ctx, name)
	if err != nil {
		return err
	}
	defer bucket.Close()
	return bucket.Set(ctx, undoKey, record)
}

// undoDetours gives each node back its alternate address, unless somebody has
// changed that since. Only then does it delete the bucket with the record.
func undoDetours(ctx context.Context, on *cluster.Cluster, name string) error {
	detours, err := readDetours(ctx, on, name)
	if err != nil {
		return err
	}
	nodes, err := on.ReadNodes(ctx)
	if err != nil {
		return err
	}
	for _, node := range nodes {
		if at := slices.IndexFunc(detours, func(d detour) bool { return d.Installed.Equal(node.Alternate) }); at >= 0 {
			if err := on.SetAlternate(ctx, node, detours[at].Previous); err != nil {
				return err
			}
		}
	}
	return on.DeleteBucket(ctx, name)
}

func readDetours(ctx context.Context, on *cluster.Cluster, name string) (detours []detour, err error) {
	bucket, err := on.OpenBucket(ctx, name)
	if err != nil {
		return nil, err
	}
	defer bucket.Close()
	// No node is changed before the record is written.
	record, found, err := bucket.Get(ctx, undoKey)
	if err != nil || !found {
		return nil, err
	}
	if err := json.Unmarshal(record, &detours); err != nil {
		return nil, fmt.Errorf("the document %s in bucket %s: %w", undoKey, name, err)
	}
	return detours, nil
}
