package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"net"
	"net/url"
	"slices"
	"strconv"

	"github.com/conform/conform/internal/hlv"
	"github.com/conform/conform/reference/internal/xdcr"
)

var identitySeed = maphash.MakeSeed()

// view is a bucket as its cluster's management API last described it.
type view struct {
	layout    xdcr.Layout
	ephemeral bool
	// addresses has the data port of each node.
	addresses []string
	// identities tell the nodes apart even after one has left, and the others
	// have moved up in the list.
	identities []uint64
}

type bucketReply struct {
	UUID, BucketType       string
	BucketCapabilities     []string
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

type ports struct{ KV, KVSSL, Mgmt, MgmtSSL int }

type nodeReply struct {
	Hostname           string
	Services           ports
	AlternateAddresses struct {
		External struct {
			Hostname string
			Ports    ports
		}
	}
}

func (r *Reference) readView(ctx context.Context, clusterUUID, name string) (*view, error) {
	var bucket bucketReply
	var scopes scopesReply
	var services struct{ NodesExt []nodeReply }
	path := "/pools/default/buckets/" + url.PathEscape(name)
	if err := r.get(ctx, path, &bucket); errors.Is(err, errNotFound) {
		return nil, ErrNoBucket
	} else if err != nil {
		return nil, err
	}
	if err := r.get(ctx, "/pools/default/nodeServices", &services); err != nil {
		return nil, err
	}
	if slices.Contains(bucket.BucketCapabilities, "collections") {
		if err := r.get(ctx, path+"/scopes", &scopes); err != nil {
			return nil, err
		}
	}
	v := &view{ephemeral: bucket.BucketType == "ephemeral", layout: xdcr.Layout{
		Name: name, User: r.User, Password: r.Password,
		ID: hlv.SourceOf(bucket.UUID, clusterUUID), LWW: bucket.ConflictResolutionType == "lww",
	}}
	return v, errors.Join(v.readMap(&bucket), v.readCollections(&scopes), v.readAddresses(&bucket, services.NodesExt, r))
}

func (v *view) readMap(bucket *bucketReply) error {
	nodes := len(bucket.VBucketServerMap.ServerList)
	v.layout.Nodes = slices.Repeat([]bool{true}, nodes)
	for _, listed := range bucket.VBucketServerMap.ServerList {
		v.identities = append(v.identities, maphash.String(identitySeed, listed))
	}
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
		v.layout.Collections["_default._default"], v.layout.BareKeys = 0, true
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

func (v *view) readAddresses(bucket *bucketReply, nodes []nodeReply, reference *Reference) error {
	seed, _, _ := net.SplitHostPort(reference.Address)
	useAlternates := reference.Network == External || reference.Network == Automatic && reference.namesAlternate(nodes)
	dialled := map[string]string{}
	for _, node := range nodes {
		host, ports := cmp.Or(node.Hostname, seed), node.Services
		listed := joinAddress(host, ports.KV)
		if external := node.AlternateAddresses.External; useAlternates {
			if external.Hostname == "" {
				return fmt.Errorf("node %.80q has no alternate address", listed)
			}
			host, ports = external.Hostname, cmp.Or(external.Ports, ports)
		}
		if reference.TLS != nil {
			ports.KV = ports.KVSSL
		}
		dialled[listed] = joinAddress(host, ports.KV)
	}
	for _, listed := range bucket.VBucketServerMap.ServerList {
		if _, err := loopback(dialled[listed]); err != nil {
			return fmt.Errorf("node %.80q: %w", listed, err)
		}
		v.addresses = append(v.addresses, dialled[listed])
	}
	return nil
}

func (r *Reference) namesAlternate(nodes []nodeReply) bool {
	return slices.ContainsFunc(nodes, func(node nodeReply) bool {
		external := node.AlternateAddresses.External
		return r.Address == joinAddress(external.Hostname, external.Ports.Mgmt) || r.Address == joinAddress(external.Hostname, external.Ports.MgmtSSL)
	})
}

func joinAddress(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }
