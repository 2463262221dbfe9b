package mgmt

import (
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"github.com/conform/conform/reference/internal/bucket"
)

const (
	bucketPath   = "/pools/default/buckets/{bucket}"
	mayReadSetup = "cluster.bucket[{bucket}].settings!read"
	day          = 24 * time.Hour
	pruningHours = 720
)

var bucketRoutes = []route{
	{pattern: "GET /pools/default/buckets", permission: "cluster.pools!read", handle: listBuckets},
	{pattern: "POST /pools/default/buckets", permission: "cluster.buckets!create", handle: createBucket},
	{pattern: "GET " + bucketPath, permission: mayReadSetup, handle: getBucket},
	{pattern: "POST " + bucketPath, permission: "cluster.bucket[{bucket}].settings!write", handle: editBucket},
	{pattern: "DELETE " + bucketPath, permission: "cluster.bucket[{bucket}]!delete", handle: deleteBucket},
	{pattern: "POST " + bucketPath + "/controller/unsafePurgeBucket", permission: "cluster.bucket[{bucket}]!delete", handle: purgeBucket},
	{pattern: "POST " + bucketPath + "/controller/doFlush", permission: "cluster.bucket[{bucket}]!flush", handle: refuseFlush},
	{pattern: "GET /pools/default/b/{bucket}", permission: mayReadSetup, handle: getConfig},
	{pattern: "GET /pools/default/bs/{bucket}", permission: mayReadSetup, unlocked: true, handle: streamOf(getConfig)},
	{pattern: "GET /pools/default/bucketsStreaming/{bucket}", permission: mayReadSetup, unlocked: true, handle: streamOf(getBucket)},
}

var bucketName = regexp.MustCompile(`^[A-Za-z0-9_%-][A-Za-z0-9_%.-]{0,99}$`)

type bucketInfo struct {
	bucket.Config
	Nodes      []nodeInfo `json:"nodes"`
	Type       string     `json:"bucketType"`
	Resolution string     `json:"conflictResolutionType"`
	Replicas   int        `json:"replicaNumber"`
	Quota      struct {
		Total   int `json:"ram"`
		PerNode int `json:"rawRAM"`
	} `json:"quota"`
	PurgeDays    float64  `json:"purgeInterval,omitempty"`
	Versioning   *bool    `json:"enableCrossClusterVersioning,omitempty"`
	MaxCAS       []string `json:"vbucketsMaxCas,omitempty"`
	Eviction     string   `json:"evictionPolicy"`
	Backend      string   `json:"storageBackend,omitempty"`
	PruningHours int      `json:"versionPruningWindowHrs,omitempty"`
	bucketDefaults
}

// bucketDefaults are documented fields that SDKs require, for what the reference has no setting.
type bucketDefaults struct {
	// Controllers lacks "flush", since that is disabled.
	Controllers  map[string]string `json:"controllers"`
	Compression  string            `json:"compressionMode"`
	Durability   string            `json:"durabilityMinLevel"`
	MaxTTL       int               `json:"maxTTL"`
	ReplicaIndex bool              `json:"replicaIndex"`
	Threads      int               `json:"threadsNumber"`
	VBuckets     int               `json:"numVBuckets"`
}

func (c *call) describeBucket(b *bucket.Bucket) bucketInfo {
	spec := b.Spec()
	info := bucketInfo{Config: b.Config(c.node), Type: "membase", Resolution: "seqno", Replicas: spec.Replicas, Eviction: "valueOnly"}
	info.bucketDefaults = bucketDefaults{
		Controllers: map[string]string{"purgeDeletes": "/pools/default/buckets/" + spec.Name + "/controller/unsafePurgeBucket"},
		Compression: "passive", Durability: "none", Threads: 3, VBuckets: spec.VBuckets,
	}
	// Clients tell the terse form from this one by that field.
	info.NodesExt = nil
	if spec.Ephemeral {
		info.Type, info.Eviction, info.PurgeDays = "ephemeral", "noEviction", float64(b.PurgeAge())/float64(day)
	} else if c.Cluster.Version() >= bucket.V70 {
		info.Backend = "couchstore"
	}
	if c.Cluster.Version() >= bucket.V76 {
		info.PruningHours = pruningHours
	}
	if c.Form.Get("skipMap") == "true" {
		info.Map = bucket.ServerMap{}
	}
	if spec.LWW {
		info.Resolution = "lww"
	}
	for _, node := range c.Cluster.Nodes() {
		if !node.Up() {
			continue
		}
		entry := c.describeNode(node)
		if !b.Ready() {
			entry.Status = "warmup"
		}
		info.Nodes = append(info.Nodes, entry)
	}
	info.Quota.PerNode, info.Quota.Total = spec.QuotaBytes, spec.QuotaBytes*len(info.Nodes)
	if c.Cluster.Version() >= bucket.V766 {
		info.Versioning = new(b.Versioning())
	}
	if b.Versioning() {
		for id := range uint16(spec.VBuckets) {
			info.MaxCAS = append(info.MaxCAS, strconv.FormatUint(b.VersioningCAS(id), 10))
		}
	}
	return info
}

func listBuckets(c *call) reply {
	all := []bucketInfo{}
	for _, b := range c.Cluster.Buckets() {
		all = append(all, c.describeBucket(b))
	}
	return asJSON(http.StatusOK, all)
}

func getBucket(c *call) reply { return asJSON(http.StatusOK, c.describeBucket(c.bucket)) }

func getConfig(c *call) reply { return asJSON(http.StatusOK, c.bucket.Config(c.node)) }

func createBucket(c *call) reply {
	const mostReplicas = 3
	f := c.form()
	spec := bucket.Spec{
		Name:       c.Form.Get("name"),
		Ephemeral:  f.choice("bucketType", "couchbase", "membase", "ephemeral") == "ephemeral",
		LWW:        f.choice("conflictResolutionType", "seqno", "lww") == "lww",
		Replicas:   f.integer("replicaNumber", 1, 0, mostReplicas),
		QuotaBytes: f.quota(),
		VBuckets:   c.VBuckets,
	}
	purgeAge := f.purgeAge()
	switch {
	case !bucketName.MatchString(spec.Name):
		f.problems["name"] = "Bucket name can only contain characters in range A-Z, a-z, 0-9 as well as underscore, period, dash & percent."
	case len(c.Cluster.Buckets()) >= maxBuckets:
		f.problems["_"] = fmt.Sprintf("Cannot create more than %d buckets", maxBuckets)
	case spec.LWW && c.Community:
		f.problems["conflictResolutionType"] = "Conflict resolution type 'lww' is supported only in enterprise edition"
	case c.Form.Get(versioningField) == "true":
		f.problems[versioningField] = "Cross cluster versioning cannot be enabled on bucket create"
	}
	if f.failed() {
		return f.refusal()
	}
	b, err := c.Cluster.CreateBucket(spec)
	if err != nil {
		return refuse(http.StatusBadRequest, problems{"name": "Bucket with given name already exists"})
	}
	if purgeAge != 0 {
		b.SetPurgeAge(purgeAge)
	}
	return empty(http.StatusAccepted)
}

// quota returns a new bucket's bytes for each node.
func (f form) quota() int {
	const leastMB = 100
	field, asked := "ramQuotaMB", f.Form.Get("ramQuotaMB")
	if f.Cluster.Version() >= bucket.V70 {
		if field = "ramQuota"; asked == "" {
			asked = f.Form.Get(field)
		}
	}
	megabytes, err := strconv.Atoi(asked)
	switch {
	case err != nil:
		f.problems[field] = "The RAM Quota must be specified and must be a positive integer."
	case megabytes < leastMB:
		f.problems[field] = fmt.Sprintf("RAM quota cannot be less than %d MiB", leastMB)
	case megabytes > f.QuotaMB-f.quotaUsed()/mebibyte:
		f.problems[field] = "RAM quota specified is too large to be provisioned into this cluster."
	}
	return megabytes * mebibyte
}

// purgeAge returns 0 if the form gives none.
func (f form) purgeAge() time.Duration {
	const field, fewestDays, mostDays = "purgeInterval", 0.0007, 60
	if !f.Form.Has(field) {
		return 0
	}
	days, err := strconv.ParseFloat(f.Form.Get(field), 64)
	if inRange := days >= fewestDays && days <= mostDays; err != nil || !inRange {
		f.problems[field] = fmt.Sprintf("The metadata purge interval must be a number from %v to %v", fewestDays, mostDays)
		return 0
	}
	return time.Duration(days * float64(day))
}

const versioningField = "enableCrossClusterVersioning"

func editBucket(c *call) reply {
	f := c.form()
	purgeAge := f.purgeAge()
	// Older releases ignore a field that they do not know.
	known := c.Cluster.Version() >= bucket.V766
	versioning := known && f.choice(versioningField, "false", "true") == "true"
	switch {
	case versioning && c.Community:
		f.problems[versioningField] = "Cross cluster versioning is supported only in enterprise edition"
	case c.Form.Has(versioningField) && c.bucket.Versioning():
		f.problems[versioningField] = "Cross cluster versioning is already enabled and cannot be changed"
	}
	if f.failed() {
		return f.refusal()
	}
	if purgeAge != 0 {
		c.bucket.SetPurgeAge(purgeAge)
	}
	if versioning {
		c.bucket.EnableVersioning()
	}
	return empty(http.StatusOK)
}

func deleteBucket(c *call) reply {
	c.Cluster.DeleteBucket(c.bucket)
	return empty(http.StatusOK)
}

// refuseFlush uses the words by which the SDKs know a bucket that cannot be flushed.
func refuseFlush(*call) reply { return refuseBare(problems{"_": "Flush is disabled for the bucket"}) }

// purgeBucket asks for a compaction, which an ephemeral bucket never has.
func purgeBucket(c *call) reply {
	if spec := c.bucket.Spec(); !spec.Ephemeral {
		for id := range uint16(spec.VBuckets) {
			c.bucket.Purge(id)
		}
	}
	return empty(http.StatusOK)
}
