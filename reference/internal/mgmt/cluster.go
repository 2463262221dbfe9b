package mgmt

import (
	"fmt"
	"math"
	"net/http"
	"strings"

	"github.com/conform/conform/reference/internal/bucket"
)

const (
	maxBuckets = 30
	mebibyte   = 1 << 20
)

var clusterRoutes = []route{
	{pattern: "GET /pools", handle: getPools},
	{pattern: "GET /whoami", handle: whoAmI},
	{pattern: "GET /pools/default", permission: "cluster.pools!read", handle: getPool},
	{pattern: "GET /pools/nodes", permission: "cluster.pools!read", handle: getPool},
	{pattern: "GET /poolsStreaming/default", permission: "cluster.pools!read", unlocked: true, handle: streamOf(getPool)},
	{pattern: "GET /pools/default/nodeServices", permission: "cluster.pools!read", handle: getNodeServices},
	{pattern: "POST /pools/default/checkPermissions", handle: checkPermissions},
	{pattern: "/settings/rbac/", permission: "cluster.admin.security!read", handle: refuseUsers},
	{pattern: "POST /controller/ejectNode", permission: "cluster.pools!write", handle: ejectNode},
	{pattern: "PUT /node/controller/setupAlternateAddresses/external", permission: "cluster.admin.setup!write", since: bucket.V65, handle: setAlternate},
	{pattern: "DELETE /node/controller/setupAlternateAddresses/external", permission: "cluster.admin.setup!write", since: bucket.V65, handle: clearAlternate},
}

func (a *API) release() string {
	if a.Community {
		return a.Cluster.Version().Build() + "-community"
	}
	return a.Cluster.Version().Build() + "-enterprise"
}

func getPools(c *call) reply {
	type pool struct {
		Name string `json:"name"`
		URI  string `json:"uri"`
	}
	return asJSON(http.StatusOK, struct {
		IsAdmin      bool   `json:"isAdminCreds"`
		IsEnterprise bool   `json:"isEnterprise"`
		Version      string `json:"implementationVersion"`
		UUID         string `json:"uuid"`
		Pools        []pool `json:"pools"`
	}{
		c.privileges.Has(bucket.MayManage), !c.Community, c.release(), c.Cluster.UUID(),
		[]pool{{"default", "/pools/default?uuid=" + c.Cluster.UUID()}},
	})
}

// whoAmI is also how the SDKs find out that the service is up.
func whoAmI(c *call) reply {
	type role struct {
		Role string `json:"role"`
	}
	domain, held := "local", role{"ro_admin"}
	if c.privileges.Has(bucket.MayManage) {
		domain, held = "admin", role{"admin"}
	}
	name, _, _ := c.BasicAuth()
	return asJSON(http.StatusOK, struct {
		ID     string `json:"id"`
		Domain string `json:"domain"`
		Roles  []role `json:"roles"`
	}{name, domain, []role{held}})
}

// refuseUsers avoids 404, which an SDK would take for a user who does not exist.
func refuseUsers(*call) reply {
	return refuse(http.StatusBadRequest, problems{"_": "The reference has a fixed set of users, and does not support managing them"})
}

type nodeInfo struct {
	bucket.ConfigNode
	OTPNode       string   `json:"otpNode"`
	Version       string   `json:"version"`
	Compatibility int      `json:"clusterCompatibility"`
	Status        string   `json:"status"`
	Membership    string   `json:"clusterMembership"`
	Services      []string `json:"services"`
	ThisNode      bool     `json:"thisNode,omitempty"`
}

func (c *call) describeNode(node *bucket.Node) nodeInfo {
	version := int(c.Cluster.Version())
	info := nodeInfo{
		ConfigNode: node.ConfigNode(), OTPNode: fmt.Sprintf("n_%d@%s", node.Index(), node.Address().Host),
		Version: c.release(), Compatibility: version/1_00_00<<16 | version/100%100,
		Status: "healthy", Membership: "active", Services: []string{"kv"}, ThisNode: node == c.node,
	}
	if !node.Up() {
		info.Status, info.Membership = "unhealthy", "inactiveFailed"
	}
	return info
}

func getPool(c *call) reply {
	var pool struct {
		Name            string     `json:"name"`
		Nodes           []nodeInfo `json:"nodes"`
		MaxBuckets      int        `json:"maxBucketCount"`
		RebalanceStatus string     `json:"rebalanceStatus"`
		QuotaMB         int        `json:"memoryQuota"`
		Buckets         struct {
			URI         string `json:"uri"`
			Terse       string `json:"terseBucketsBase"`
			TerseStream string `json:"terseStreamingBucketsBase"`
		} `json:"buckets"`
		Totals struct {
			RAM struct {
				Total        int `json:"quotaTotal"`
				Used         int `json:"quotaUsed"`
				TotalPerNode int `json:"quotaTotalPerNode"`
				UsedPerNode  int `json:"quotaUsedPerNode"`
			} `json:"ram"`
		} `json:"storageTotals"`
	}
	pool.Name, pool.MaxBuckets, pool.RebalanceStatus, pool.QuotaMB = "default", maxBuckets, "none", c.QuotaMB
	pool.Buckets.URI = "/pools/default/buckets?uuid=" + c.Cluster.UUID()
	pool.Buckets.Terse, pool.Buckets.TerseStream = "/pools/default/b/", "/pools/default/bs/"
	ram := &pool.Totals.RAM
	ram.TotalPerNode, ram.UsedPerNode = c.QuotaMB*mebibyte, c.quotaUsed()
	for _, node := range c.Cluster.Nodes() {
		if !node.Ejected() {
			pool.Nodes = append(pool.Nodes, c.describeNode(node))
		}
		if node.Up() {
			ram.Total += ram.TotalPerNode
			ram.Used += ram.UsedPerNode
		}
	}
	return asJSON(http.StatusOK, pool)
}

func ejectNode(c *call) reply {
	node := find(c.Cluster.Nodes(), func(node *bucket.Node) bool {
		return !node.Ejected() && c.describeNode(node).OTPNode == c.Form.Get("otpNode")
	})
	switch {
	case node == nil:
		return plainText(http.StatusBadRequest, "Unknown server given.")
	case node.Up():
		return plainText(http.StatusBadRequest, "Cannot remove active server.")
	}
	node.Eject()
	return empty(http.StatusOK)
}

// quotaUsed is in bytes for each node.
func (a *API) quotaUsed() (used int) {
	for _, b := range a.Cluster.Buckets() {
		used += b.Spec().QuotaBytes
	}
	return used
}

func getNodeServices(c *call) reply { return asJSON(http.StatusOK, c.Cluster.Config(c.node)) }

func checkPermissions(c *call) reply {
	granted := map[string]bool{}
	for permission := range strings.SplitSeq(string(c.body), ",") {
		permission = strings.TrimSpace(permission)
		if !strings.HasPrefix(permission, "cluster") || !strings.Contains(permission, "!") {
			return asJSON(http.StatusBadRequest, fmt.Sprintf("Malformed permissions: [%s].", permission))
		}
		granted[permission] = c.may(permission)
	}
	return asJSON(http.StatusOK, granted)
}

func setAlternate(c *call) reply {
	f := c.form()
	port := func(name string) int { return f.integer(name, 0, 1, math.MaxUint16) }
	address := bucket.Address{
		Host:  c.Form.Get("hostname"),
		Ports: bucket.Ports{KV: port("kv"), KVTLS: port("kvSSL"), Management: port("mgmt"), ManagementTLS: port("mgmtSSL")},
	}
	if address.Host == "" {
		f.problems["hostname"] = "hostname should be specified"
	}
	if f.failed() {
		return f.refusal()
	}
	c.node.SetAlternate(address)
	return empty(http.StatusOK)
}

func clearAlternate(c *call) reply {
	c.node.SetAlternate(bucket.Address{})
	return empty(http.StatusOK)
}
