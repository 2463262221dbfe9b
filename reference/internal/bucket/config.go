package bucket

import (
	"net"
	"slices"
	"strconv"
)

// ClusterConfig tells clients where the nodes are.
type ClusterConfig struct {
	Rev      uint64         `json:"rev"`
	NodesExt []NodeServices `json:"nodesExt,omitempty"`
}

// NodeServices is a node's entry in a ClusterConfig.
type NodeServices struct {
	Services  Ports      `json:"services"`
	ThisNode  bool       `json:"thisNode,omitempty"`
	Hostname  string     `json:"hostname"`
	Alternate Alternates `json:"alternateAddresses,omitzero"`
}

// Alternates are a node's addresses on other networks.
type Alternates struct {
	External Address `json:"external"`
}

// Config adds to a ClusterConfig where a bucket's vbuckets are.
type Config struct {
	ClusterConfig
	Name         string       `json:"name"`
	UUID         string       `json:"uuid"`
	NodeLocator  string       `json:"nodeLocator"`
	URI          string       `json:"uri"`
	StreamingURI string       `json:"streamingUri"`
	Capabilities []string     `json:"bucketCapabilities"`
	ManifestUID  *ID          `json:"collectionsManifestUid,omitempty"`
	Nodes        []ConfigNode `json:"nodes"`
	Map          ServerMap    `json:"vBucketServerMap,omitzero"`
}

// ConfigNode is the older form of a node's entry.
type ConfigNode struct {
	Hostname string `json:"hostname"`
	Ports    struct {
		Direct int `json:"direct"`
	} `json:"ports"`
	Alternate Alternates `json:"alternateAddresses,omitzero"`
}

// ServerMap lists each vbucket's copies, the active one first, as places in
// Servers. A copy that is missing is -1.
type ServerMap struct {
	HashAlgorithm string   `json:"hashAlgorithm"`
	Replicas      int      `json:"numReplicas"`
	Servers       []string `json:"serverList"`
	VBuckets      [][]int  `json:"vBucketMap"`
}

// Config describes the cluster as one of its nodes does.
func (c *Cluster) Config(asked *Node) ClusterConfig {
	config := ClusterConfig{Rev: c.revision}
	for _, node := range c.nodes {
		if node.Up() {
			config.NodesExt = append(config.NodesExt, NodeServices{
				Services: node.address.Ports, ThisNode: node == asked, Hostname: node.address.Host, Alternate: Alternates{node.alternate},
			})
		}
	}
	return config
}

// Config describes the bucket as one of its nodes does.
func (b *Bucket) Config(asked *Node) Config {
	config := Config{
		ClusterConfig: b.cluster.Config(asked),
		Name:          b.spec.Name, UUID: b.uuid, NodeLocator: "vbucket",
		URI:          "/pools/default/buckets/" + b.spec.Name + "?bucket_uuid=" + b.uuid,
		StreamingURI: "/pools/default/bucketsStreaming/" + b.spec.Name + "?bucket_uuid=" + b.uuid,
		Capabilities: []string{"dcp", "cbhello", "touch", "cccp", "nodesExt", "xattr"},
		Map:          ServerMap{HashAlgorithm: "CRC", Replicas: b.spec.Replicas},
	}
	if b.cluster.since(V70) {
		config.Capabilities = append(config.Capabilities, "collections")
		config.ManifestUID = new(b.manifest.UID)
	}
	var listed []int
	for _, node := range b.cluster.nodes {
		if node.Up() {
			listed = append(listed, node.index)
			config.Nodes = append(config.Nodes, node.ConfigNode())
			config.Map.Servers = append(config.Map.Servers, node.address.at(node.address.Ports.KV))
		}
	}
	for id := range uint16(len(b.vbuckets)) {
		chain := slices.Repeat([]int{NoOwner}, 1+b.spec.Replicas)
		for rank, index := range append([]int{b.Owner(id)}, b.Replicas(id)...) {
			chain[rank] = slices.Index(listed, index)
		}
		config.Map.VBuckets = append(config.Map.VBuckets, chain)
	}
	return config
}

// ConfigNode describes the node.
func (n *Node) ConfigNode() ConfigNode {
	entry := ConfigNode{Hostname: n.address.at(n.address.Ports.Management), Alternate: Alternates{n.alternate}}
	entry.Ports.Direct = n.address.Ports.KV
	return entry
}

func (a Address) at(port int) string { return net.JoinHostPort(a.Host, strconv.Itoa(port)) }
