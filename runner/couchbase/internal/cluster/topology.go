package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/mod/semver"
)

// Node is a member of the cluster that runs the data service.
type Node struct {
	// KV and Management are where the kit reaches it.
	KV, Management string
	// Inside is how the cluster's own nodes reach it. A lone node may have no
	// host name.
	Inside Endpoint
	// Alternate is what it advertises to clients outside, if anything.
	Alternate *Endpoint
}

// Endpoint is a host with a port for each of its services.
type Endpoint struct {
	Hostname string         `json:"hostname"`
	Ports    map[string]int `json:"ports,omitempty"`
}

// The names of services in an Endpoint. Their TLS forms end in SSL.
const (
	KVService         = "kv"
	ManagementService = "mgmt"
)

func (e Endpoint) address(service string, secure bool) (string, bool) {
	if secure {
		service += "SSL"
	}
	port, ok := e.Ports[service]
	return joinHostPort(e.Hostname, port), ok
}

// topology is the part that the cluster's config and nodeServices share.
type topology struct {
	Nodes []advertised `json:"nodesExt"`
}

type advertised struct {
	Hostname   string
	ThisNode   bool
	Services   map[string]int
	Alternates struct{ External *Endpoint } `json:"alternateAddresses"`
}

// inside returns the node's own addresses. A node with no name of its own is
// wherever the config came from.
func (n advertised) inside(source string) Endpoint {
	if n.Hostname == "" || n.Hostname == "$HOST" {
		return Endpoint{source, n.Services}
	}
	return Endpoint{n.Hostname, n.Services}
}

func (n advertised) on(network, source string) Endpoint {
	external := n.Alternates.External
	switch {
	case network != externalNetwork || external == nil:
		return n.inside(source)
	case len(external.Ports) == 0:
		return Endpoint{external.Hostname, n.Services}
	}
	return *external
}

// networkOf picks the external network only if the seed is an address on it.
func (t topology) networkOf(seed string, secure bool) string {
	for _, network := range []string{defaultNetwork, externalNetwork} {
		if slices.ContainsFunc(t.Nodes, func(node advertised) bool {
			address, _ := node.on(network, hostOf(seed)).address(KVService, secure)
			return address == seed
		}) {
			return network
		}
	}
	return defaultNetwork
}

// managementOf returns the management address of the node that sent the
// topology. Its host is the seed's, which is known to be within reach.
func (t topology) managementOf(seed, network string, secure bool) (string, bool) {
	for _, node := range t.Nodes {
		if node.ThisNode || len(t.Nodes) == 1 {
			return Endpoint{hostOf(seed), node.on(network, "").Ports}.address(ManagementService, secure)
		}
	}
	return "", false
}

// ReadNodes returns the data nodes as they are now.
func (c *Cluster) ReadNodes(ctx context.Context) ([]Node, error) {
	var current topology
	if err := c.call(ctx, get("/pools/default/nodeServices"), &current); err != nil {
		return nil, err
	}
	if c.network == "" {
		c.network = current.networkOf(c.seed, c.address.Secure())
	}
	var nodes []Node
	for _, member := range current.Nodes {
		if _, ok := member.Services[KVService]; !ok && member.Services[KVService+"SSL"] == 0 {
			continue
		}
		outside := member.on(c.network, hostOf(c.seed))
		node := Node{Inside: member.inside(""), Alternate: member.Alternates.External}
		var hasKV, hasManagement bool
		node.KV, hasKV = outside.address(KVService, c.address.Secure())
		node.Management, hasManagement = outside.address(ManagementService, c.address.Secure())
		if member.ThisNode {
			node.Management, hasManagement = c.management, true
		}
		if !hasKV || !hasManagement {
			return nil, fmt.Errorf("node %s lacks a KV or management port for %s:// on the %s network",
				c.quote(outside.Hostname), c.address.spec.Scheme, c.network)
		}
		nodes = append(nodes, node)
	}
	if len(nodes) == 0 {
		return nil, fmt.Errorf("%s has no data node", c.address)
	}
	return nodes, nil
}

// External reports whether the kit comes in by the nodes' alternate addresses.
func (c *Cluster) External() bool { return c.network == externalNetwork }

// pool is what /pools/default says.
type pool struct {
	MaxBucketCount  int
	RebalanceStatus string
	Nodes           []struct {
		Hostname, Version, Status, ClusterMembership string
		// CPUCount is "unknown" while a node starts.
		CPUCount json.RawMessage
	}
	StorageTotals struct {
		RAM struct{ QuotaTotalPerNode, QuotaUsedPerNode float64 }
	}
}

// Version is a release of Couchbase Server, such as 7.6.2.
type Version string

// AtLeast reports whether it is a release, such as "7.1", or a later one.
func (v Version) AtLeast(release Version) bool {
	return semver.Compare("v"+string(v), "v"+string(release)) >= 0
}

// oldestVersion is that of the node which holds the others back.
func (p pool) oldestVersion() (oldest Version, known bool) {
	for _, node := range p.Nodes {
		number, _, _ := strings.Cut(node.Version, "-")
		if semver.IsValid("v"+number) && (!known || oldest.AtLeast(Version(number))) {
			oldest, known = Version(number), true
		}
	}
	return oldest, known
}

// Room is how much more a cluster can hold.
type Room struct {
	// Megabytes is the memory quota, on each node, that no bucket has taken.
	Megabytes int
	// Buckets is how far it is below its limit on the number of buckets.
	Buckets int
	// Cores is the fewest that a node has, or 0 if none says.
	Cores int
}

// ReadRoom returns the room for new buckets, or why none should be made now.
func (c *Cluster) ReadRoom(ctx context.Context) (Room, error) {
	var current pool
	if err := c.call(ctx, get("/pools/default"), &current); err != nil {
		return Room{}, err
	}
	if current.RebalanceStatus == "running" {
		return Room{}, fmt.Errorf("%s is rebalancing; run the kit when that is over", c.address)
	}
	cores := 0
	for _, node := range current.Nodes {
		if count, err := strconv.ParseFloat(string(node.CPUCount), 32); err == nil && (cores == 0 || int(count) < cores) {
			cores = max(int(count), 1)
		}
		if node.ClusterMembership == "active" && node.Status == "unhealthy" {
			return Room{}, fmt.Errorf("node %s is unhealthy", c.quote(node.Hostname))
		}
	}
	names, err := c.BucketNames(ctx)
	if err != nil {
		return Room{}, err
	}
	const oldBucketLimit = 10
	quota := current.StorageTotals.RAM
	return Room{
		Megabytes: int((quota.QuotaTotalPerNode - quota.QuotaUsedPerNode) / (1 << 20)),
		Buckets:   cmp.Or(current.MaxBucketCount, oldBucketLimit) - len(names),
		Cores:     cores,
	}, nil
}
