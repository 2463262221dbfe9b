package reference

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/wire"
)

const (
	addReference   = "POST /pools/default/remoteClusters "
	addReplication = "POST /controller/createReplication replicationType=continuous&toCluster=far&"
)

// linked is a server with the reference "far" to another. Both
// have one vbucket in each bucket, which their first node owns.
type linked struct {
	*testing.T
	near, far *Server
	// id is that of the replication, as it goes in a path.
	id string
}

func link(t *testing.T, options Options) *linked {
	t.Parallel()
	options.VBuckets = 1
	// The one that dials is started last, so that it stops first.
	l := &linked{T: t, far: serve(t, options), near: serve(t, options)}
	rest(t, l.near, addReference+referenceTo(l.far, managementAddress(l.far)))
	return l
}

func managementAddress(server *Server) string {
	return strings.TrimPrefix(server.ManagementURL, "http://")
}

func referenceTo(server *Server, address string) string {
	return url.Values{"name": {"far"}, "hostname": {address}, "username": {server.Username}, "password": {server.Password}}.Encode()
}

// replicate joins the default buckets.
func (l *linked) replicate(settings string) {
	l.Helper()
	var created struct{ ID string }
	must.Do(json.Unmarshal([]byte(rest(l.T, l.near, addReplication+"fromBucket=default&toBucket=default&"+settings)), &created))
	l.id = url.PathEscape(created.ID)
}

func (l *linked) change(settings string) string {
	l.Helper()
	return rest(l.T, l.near, "POST /settings/replications/"+l.id+" "+settings)
}

// refuses checks that a request gets a 400 whose body matches a pattern.
func (l *linked) refuses(line, pattern string) {
	l.Helper()
	status, body := restAs(l.near, l.near.Username, l.near.Password, line)
	if status != http.StatusBadRequest || !regexp.MustCompile(pattern).MatchString(body) {
		l.Errorf("%s: got %d %s, want 400 and %s", line, status, body, pattern)
	}
}

// await polls a route until its body matches a pattern.
func (l *linked) await(path, pattern string) {
	l.Helper()
	wanted := regexp.MustCompile(pattern)
	must.See(l.T, pattern+" in "+path, func() bool { return wanted.MatchString(rest(l.T, l.near, "GET "+path)) })
}

func (l *linked) awaitMetric(stat, pipeline string, value int) {
	l.Helper()
	l.await("/metrics", fmt.Sprintf(`(?m)^xdcr_%s_total \{targetClusterUUID="\w{32}", sourceBucketName="default", `+
		`targetBucketName="default", pipelineType="%s"\} %d$`, stat, pipeline, value))
}

// documents is a client of a server's default bucket.
type documents struct {
	t      *testing.T
	client *kv.Client
}

func (l *linked) documentsOf(server *Server) documents {
	return documents{l.T, logIn(l.T, server, dial(l.T, server.KVAddresses[0]), memd.FeatureCollections)}
}

func (d documents) set(collection uint32, key, value string) {
	must.Get(d.client.Set(d.t.Context(), kv.Address{Collection: collection, Key: key}, mcbp.Store{}, []byte(value)))
}

// get returns "" for an absent key.
func (d documents) get(collection uint32, key string) string {
	reply := must.Get(d.client.Do(d.t.Context(), d.client.Request(memd.CmdGet, kv.Address{Collection: collection, Key: key}), memd.StatusKeyNotFound))
	if reply.Status != memd.StatusSuccess {
		return ""
	}
	return string(reply.Value)
}

func (d documents) await(key, value string) {
	d.t.Helper()
	must.See(d.t, key+"="+value, func() bool { return d.get(0, key) == value })
}

func TestReplicationFromCreationToRemoval(t *testing.T) {
	l := link(t, Options{})
	source, target := l.documentsOf(l.near), l.documentsOf(l.far)
	source.set(0, "json", `{"n":1}`)
	source.set(0, "binary", "bytes")
	l.replicate("filterBinary=true")
	target.await("json", `{"n":1}`)
	l.awaitMetric("binary_filtered", "Main", 1)
	l.awaitMetric("changes_left", "Main", 0)
	l.await("/metrics", `status="Running"\} 1`)
	l.await("/pools/default/tasks", `"type":"xdcr","status":"running".*"changesLeft":0,"docsChecked":0,"docsWritten":1,"errors":\[\]`)
	l.await("/pools/default/buckets/default/stats/replications%2F"+l.id+"%2Fdocs_written", `"nodeStats":\{"`+managementAddress(l.near)+`":\[1\]\}`)

	shows(t, "paused", strings.Contains(l.change("pauseRequested=true"), `"pauseRequested":true`), "true")
	source.set(0, "json", `{"n":2}`)
	l.await("/metrics", `status="Paused"\} 1`)
	l.await("/pools/default/tasks", `"status":"paused".*"changesLeft":1,`)
	l.change("pauseRequested=false&filterBinary=false")
	target.await("json", `{"n":2}`)
	shows(t, "the filtered document", target.get(0, "binary"), "")

	l.refuses("DELETE /pools/default/remoteClusters/far", `^\{"_":"Cannot delete`)
	shows(t, "the removal", rest(t, l.near, "DELETE /controller/cancelXDCR/"+l.id), "[]")
	l.refuses("GET /settings/replications/"+l.id, `^\{"errors":\{"_":"requested resource not found`)
	shows(t, "the metrics", rest(t, l.near, "GET /metrics"), "")
	shows(t, "the reference's removal", rest(t, l.near, "DELETE /pools/default/remoteClusters/far"), `"ok"`)
	shows(t, "the references", rest(t, l.near, "GET /pools/default/remoteClusters"), "[]")
}

func TestReplicationGoesWithEitherBucket(t *testing.T) {
	l := link(t, Options{})
	for _, server := range []*Server{l.near, l.far} {
		l.replicate("")
		rest(t, server, "DELETE /pools/default/buckets/default")
		l.await("/pools/default/tasks", `^\[\{"type":"rebalance"[^{]*\]$`)
		rest(t, server, "POST /pools/default/buckets name=default&ramQuota=100")
	}
}

func TestReplicationOutlivesAFailoverAtEachEnd(t *testing.T) {
	l := link(t, Options{Nodes: 2})
	l.replicate("")
	l.documentsOf(l.near).set(0, "before", "1")
	l.documentsOf(l.far).await("before", "1")
	survivor := func(server *Server) documents {
		rest(t, server, "POST /conform/nodes/n1/failover")
		return documents{t, logIn(t, server, dial(t, server.KVAddresses[1]), memd.FeatureCollections)}
	}
	source, target := survivor(l.near), survivor(l.far)
	source.set(0, "after", "2")
	target.await("after", "2")
}

func TestLostTargetShowsInEveryStatus(t *testing.T) {
	l := link(t, Options{})
	l.replicate("")
	l.await("/pools/default/remoteClusters", "RC_OK")
	gateway := l.forward(managementAddress(l.far))
	rest(t, l.near, "POST /pools/default/remoteClusters/far "+referenceTo(l.far, gateway.address()))
	gateway.broken.Store(true)
	l.await("/pools/default/remoteClusters", "RC_ERROR")
	l.await("/pools/default/tasks", `"type":"xdcr","status":"notRunning".*"errors":\[".+"\]`)
	l.await("/metrics", `status="Error"\} 1`)
	gateway.broken.Store(false)
	l.await("/metrics", `status="Running"\} 1`)
}

// forwarder passes connections on, and counts them.
type forwarder struct {
	net.Listener
	connections atomic.Int32
	// broken has it hang up at once.
	broken atomic.Bool
}

func (f *forwarder) address() string { return f.Addr().String() }
func (f *forwarder) port() string    { return strconv.Itoa(f.Addr().(*net.TCPAddr).Port) }

func (l *linked) forward(to string) *forwarder {
	f := &forwarder{Listener: must.Get(net.Listen("tcp", loopbackAddress(0)))}
	relays := wire.NewGroup()
	l.Cleanup(func() { l.near.Close(); relays.Close() })
	relays.Relay(f, func(context.Context) (net.Conn, error) {
		if f.connections.Add(1); f.broken.Load() {
			return nil, net.ErrClosed
		}
		return net.Dial("tcp", to)
	}, wire.Unread)
	return f
}

func TestAlternateAddressesAreDialledWhenAskedFor(t *testing.T) {
	for network, wanted := range map[string]bool{"external": true, "default": false, "": true} {
		t.Run("network_type="+network, func(t *testing.T) {
			l := link(t, Options{})
			data, gateway := l.forward(l.far.KVAddresses[0]), l.forward(managementAddress(l.far))
			rest(t, l.far, "PUT /node/controller/setupAlternateAddresses/external hostname=127.0.0.1&kv="+data.port()+"&mgmt="+gateway.port())
			rest(t, l.near, "POST /pools/default/remoteClusters/far network_type="+network+"&"+referenceTo(l.far, gateway.address()))
			l.replicate("")
			l.documentsOf(l.near).set(0, "k", "1")
			l.documentsOf(l.far).await("k", "1")
			shows(t, "the alternate port was used", data.connections.Load() > 0, strconv.FormatBool(wanted))
		})
	}
}

func TestReplicationOverTLS(t *testing.T) {
	l := link(t, Options{TLS: true})
	port := regexp.MustCompile(`"mgmtSSL":(\d+)`).FindStringSubmatch(rest(t, l.far, "GET /pools/default/nodeServices"))[1]
	secure := "POST /pools/default/remoteClusters/far secureType=full&" + referenceTo(l.far, loopback+":"+port)
	l.refuses(secure, `"certificate":`)
	l.refuses(secure+"&certificate="+url.QueryEscape(string(l.near.CACertificate)), "unknown authority")
	rest(t, l.near, secure+"&certificate="+url.QueryEscape(string(l.far.CACertificate)))
	l.replicate("")
	l.documentsOf(l.near).set(0, "k", "1")
	l.documentsOf(l.far).await("k", "1")
}

func TestBadXDCRRequestsNameTheirField(t *testing.T) {
	l := link(t, Options{})
	rest(t, l.far, "POST /pools/default/buckets name=lww&ramQuota=100&conflictResolutionType=lww")
	l.replicate("")
	far, self := referenceTo(l.far, managementAddress(l.far)), referenceTo(l.near, managementAddress(l.near))
	change := "POST /settings/replications/" + l.id + " "
	before := l.change("statsInterval=200")
	for line, pattern := range map[string]string{
		addReference:                                  `^\{"hostname":.*"name":.*"password":.*"username":`,
		addReference + self:                           "Duplicate cluster names",
		addReference + "name=again&" + far:            "already exists under the name `far`",
		addReference + "name=x&password=no&" + self:   "authentication failed",
		addReference + "name=x&secureType=x&" + self:  `"secureType":`,
		addReference + "name=x&certificate=x&" + self: `"certificate":`,

		"POST /pools/default/remoteClusters/far " + self:  "different cluster",
		"POST /pools/default/remoteClusters/none " + self: "unknown remote cluster",
		"DELETE /pools/default/remoteClusters/none":       "unknown remote cluster",

		"POST /controller/createReplication":                                                `^\{"errors":\{"fromBucket":.*"replicationType":.*"toBucket":.*"toCluster":`,
		addReplication + "fromBucket=none&toBucket=default":                                 `"fromBucket":`,
		addReplication + "fromBucket=default&toBucket=none":                                 `"toBucket":`,
		addReplication + "fromBucket=default&toBucket=default":                              "already exists",
		addReplication + "fromBucket=default&toBucket=lww":                                  "conflict resolution",
		addReplication + "fromBucket=default&toBucket=ephemeral&mobile=Active":              `"mobile":`,
		strings.Replace(addReplication, "far", "none", 1) + "fromBucket=default&toBucket=a": `"toCluster":`,

		change + "statsInterval=199&checkpointInterval=59":                             `^\{"checkpointInterval":.*"statsInterval":`,
		change + "filterBinary=maybe&statsInterval=300":                                `"filterBinary":`,
		change + "filterExpression=":                                                   "filterSkipRestream",
		change + "filterExpression=age>1&filterSkipRestream=false":                     `"filterExpression":`,
		change + "colMappingRules=[]":                                                  `"colMappingRules":`,
		change + `collectionsExplicitMapping=true&colMappingRules={"a":"b.c"}`:         "a scope goes to a scope",
		change + `collectionsExplicitMapping=true&colMappingRules={"none":"_default"}`: "has no collection",
		change + "collectionsMigrationMode=true":                                       "no migration mode",
	} {
		l.refuses(line, pattern)
	}
	shows(t, "a dry run", rest(t, l.near, "POST /settings/replications/"+l.id+"?just_validate=1 filterBinary=true"), "[]")
	rest(t, l.near, addReplication+"fromBucket=default&toBucket=ephemeral&just_validate=1")
	rest(t, l.near, addReference+"name=x&just_validate=1&"+self)
	shows(t, "the settings", rest(t, l.near, "GET /settings/replications/"+l.id), before)
	shows(t, "replications", strings.Count(rest(t, l.near, "GET /pools/default/tasks"), `"xdcr"`), "1")
	references := rest(t, l.near, "GET /pools/default/remoteClusters")
	shows(t, "references", strings.Count(references, `"uuid"`), "1")
	shows(t, "the password is listed", strings.Contains(references, l.far.Password), "false")

	for line, permission := range map[string]string{
		addReference + self: "cluster.xdcr.remote_clusters!write",
		addReplication + "fromBucket=default&toBucket=ephemeral": "cluster.bucket[default].xdcr!write",
		change + "pauseRequested=true":                           "cluster.bucket[default].xdcr!execute",
		"DELETE /controller/cancelXDCR/" + l.id:                  "cluster.bucket[default].xdcr!write",
	} {
		if status, body := restAs(l.near, readerName, l.near.Password, line); status != http.StatusForbidden || !strings.Contains(body, permission) {
			t.Errorf("%s: a reader got %d %s", line, status, body)
		}
	}
}

func TestEachVersionReplicatesWithWhatItHad(t *testing.T) {
	features := []string{
		"filterDeletion", "colMappingRules", "xdcr_docs_written_total", "replicateCkptIntervalMin", "xdcr_docs_failed_cr_target_total",
		"filterBinary", "xdcr_binary_filtered_total", "xdcr_pipeline_status", "mobile",
	}
	for version, count := range map[string]int{"5.5": 0, "6.6": 1, "7.0": 3, "7.1.5": 7, "7.2.0": 5, "7.2.1": 8, "7.6.5": 8, "7.6.6": 9} {
		t.Run(version, func(t *testing.T) {
			l := link(t, Options{Version: version})
			l.replicate("")
			l.documentsOf(l.near).set(0, "key", "1")
			l.documentsOf(l.far).await("key", "1")
			_, metrics := restAs(l.near, l.near.Username, l.near.Password, "GET /metrics")
			shown := metrics + l.change("unheardOf=true")
			for i, feature := range features {
				shows(t, feature, strings.Contains(shown, feature), strconv.FormatBool(i < count))
			}
		})
	}
}

func TestCommunityEditionReplicatesOnlyPlainly(t *testing.T) {
	t.Run("7.6", func(t *testing.T) {
		l := link(t, Options{Community: true, Version: "7.6"})
		l.replicate("filterBinary=false&compressionType=None")
		for _, setting := range []string{"filterBinary=true", "collectionsExplicitMapping=true", "compressionType=Auto"} {
			l.refuses("POST /settings/replications/"+l.id+" "+setting, "Enterprise")
		}
		l.refuses(addReplication+"fromBucket=ephemeral&toBucket=default", `"fromBucket":.*Enterprise`)
		l.refuses(addReplication+"fromBucket=default&toBucket=ephemeral", `"toBucket":.*Enterprise`)
		l.refuses(addReference+"secureType=full&"+referenceTo(l.far, managementAddress(l.far)), "Enterprise")
	})
	t.Run("8.0", func(t *testing.T) {
		link(t, Options{Community: true}).refuses(addReplication+"fromBucket=default&toBucket=default", "Enterprise")
	})
}

func TestLandedRaceDecidesWhetherAStaleBackfillRuns(t *testing.T) {
	for name, c := range map[string]struct {
		options Options
		leaked  string
	}{
		"correct":      {Options{Nodes: 2, LandRaces: true}, ""},
		"with the bug": {Options{Nodes: 2, Bugs: []string{"xdcr-stale-peer-backfill"}}, "bytes"},
	} {
		t.Run(name, func(t *testing.T) {
			l := link(t, c.options)
			var orders uint32
			for _, server := range []*Server{l.near, l.far} {
				rest(t, server, "POST /pools/default/buckets/default/scopes/_default/collections name=orders")
				id := regexp.MustCompile(`"name":"orders","uid":"(\w+)"`).FindStringSubmatch(rest(t, server, "GET /pools/default/buckets/default/scopes"))
				orders = uint32(must.Get(strconv.ParseUint(id[1], 16, 32)))
			}
			source, target := l.documentsOf(l.near), l.documentsOf(l.far)
			source.set(orders, "binary", "bytes")
			l.replicate(`filterBinary=true&collectionsExplicitMapping=true&colMappingRules={"_default._default":"_default._default"}`)
			l.awaitMetric("docs_filtered", "Main", 1)
			l.change(`colMappingRules={"_default":"_default"}`)
			awaitBackfills := func() {
				must.See(t, "the backfill's figures to vanish", func() bool { return !strings.Contains(rest(t, l.near, "GET /metrics"), "Backfill") })
			}
			awaitBackfills()
			for _, setting := range []string{"filterBinary=false", "pauseRequested=true", "pauseRequested=false"} {
				l.change(setting)
			}
			awaitBackfills()
			shows(t, "the filtered document", target.get(orders, "binary"), c.leaked)
		})
	}
}
