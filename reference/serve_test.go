package reference

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/must"
)

func TestServeRefusesBadOptions(t *testing.T) {
	taken := must.Get(net.Listen("tcp", loopbackAddress(0)))
	defer func() { _ = taken.Close() }()
	port := taken.Addr().(*net.TCPAddr).Port
	for want, options := range map[string]Options{
		"dcp-missed-stream-end":     {Bugs: []string{"dcp-mised-stream-end"}},
		"the number of nodes is 17": {Nodes: 17},
		"the KV port is 70000":      {KVPort: 70000},
		"the slow start is -1s":     {SlowStart: -time.Second},
		`imitate version "9.1"`:     {Version: "9.1"},
		strconv.Itoa(port):          {ManagementPort: port},
	} {
		if _, err := Serve(options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want a word of %s", options, err, want)
		}
	}
}

func TestCloseLeavesNothingRunning(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	server := must.Get(Serve(Options{Nodes: 2, TLS: true}))
	kvConn := dial(t, server.KVAddresses[1])
	logIn(t, server, kvConn)
	natsConn := dial(t, must.Get(url.Parse(server.NATSURL)).Host)
	must.Get(natsConn.Read(make([]byte, 1)))
	configs := watchConfigs(t, server)
	server.Close()
	awaitHangup(t, kvConn)
	awaitHangup(t, natsConn)
	_, _ = io.Copy(io.Discard, configs)
}

func watchConfigs(t *testing.T, server *Server) io.Reader {
	return watch(t, server, "/pools/default/bs/default")
}

type openReply struct {
	io.Reader
	length int64
}

func watch(t *testing.T, server *Server, path string) openReply {
	request := must.Get(http.NewRequestWithContext(t.Context(), http.MethodGet, server.ManagementURL+path, nil))
	request.SetBasicAuth(server.Username, server.Password)
	response, err := (&http.Client{Timeout: patience}).Do(request)
	must.Do(err)
	t.Cleanup(func() { _ = response.Body.Close() })
	return openReply{response.Body, response.ContentLength}
}

func TestConfigsAreStreamedAsTheyChange(t *testing.T) {
	server := serve(t, Options{Nodes: 3, VBuckets: 3})
	configs := json.NewDecoder(watchConfigs(t, server))
	var config struct{ VBucketServerMap struct{ VBucketMap [][]int } }
	must.Do(configs.Decode(&config))
	shows(t, "the map", config.VBucketServerMap.VBucketMap, "[[0 1] [1 2] [2 0]]")
	rest(t, server, "POST /conform/nodes/n2/failover")
	must.Do(configs.Decode(&config))
	shows(t, "the map without n2", config.VBucketServerMap.VBucketMap, "[[0 -1] [1 -1] [1 0]]")
	rest(t, server, "DELETE /pools/default/buckets/default")
	failsWith(t, "a deleted bucket's configs", configs.Decode(&config), io.EOF)
}

// exchange is a request, and the status and a part of the body that it gets.
type exchange struct {
	request string
	status  int
	has     string
}

func converse(t *testing.T, server *Server, username string, exchanges ...exchange) {
	t.Helper()
	for _, e := range exchanges {
		if status, body := restAs(server, username, server.Password, e.request); status != e.status || !strings.Contains(body, e.has) {
			t.Errorf("%s: got %d %.300s\nwant %d and %s", e.request, status, body, e.status, e.has)
		}
	}
}

const buckets = "/pools/default/buckets"

func TestManagingBuckets(t *testing.T) {
	server := serve(t, Options{Nodes: 2, VBuckets: 2, QuotaMB: 1200})
	converse(t, server, server.Username, []exchange{
		{"GET /pools", 200, `"isEnterprise":true,"implementationVersion":"8.0.0-0000-enterprise"`},
		{"GET /pools/default", 200, `"clusterCompatibility":524288`},
		{"POST " + buckets + " name=b&ramQuota=177", 400, `"ramQuota":"RAM quota specified is too large`},
		{"POST " + buckets + " name=b&ramQuota=99", 400, "less than 100"},
		{"POST " + buckets + " name=a/b&ramQuota=100", 400, `"name":`},
		{"POST " + buckets + " name=b&ramQuota=100&bucketType=memcached", 400, `"bucketType":`},
		{"POST " + buckets + " name=default&ramQuota=100", 400, "already exists"},
		{"POST " + buckets + " name=b&ramQuotaMB=100&bucketType=ephemeral&purgeInterval=0.5", 202, ""},
		{"GET " + buckets + "/b", 200, `"quota":{"ram":209715200,"rawRAM":104857600},"purgeInterval":0.5`},
		{"GET /pools/default", 200, fmt.Sprint(`"quotaUsedPerNode":`, 1124<<20)},
		{"POST " + buckets + "/b purgeInterval=0.0001", 400, `"purgeInterval":`},
		{"POST " + buckets + "/b enableCrossClusterVersioning=true", 200, ""},
		{"POST " + buckets + "/b enableCrossClusterVersioning=true", 400, "already enabled"},
		{"GET " + buckets, 200, `"vbucketsMaxCas":["`},
		{"DELETE " + buckets + "/b", 200, ""},
		{"GET " + buckets + "/b", 404, ""},
		{"PUT /node/controller/setupAlternateAddresses/external hostname=localhost&kv=1234", 200, ""},
		{"GET /pools/default/nodeServices", 200, `"alternateAddresses":{"external":{"hostname":"localhost","ports":{"kv":1234}}}`},
		{"DELETE /node/controller/setupAlternateAddresses/external", 200, ""},
	}...)
	if body := rest(t, server, "GET /pools/default/nodeServices") + rest(t, server, "GET "+buckets+"?skipMap=true"); strings.Contains(body, "external") || strings.Contains(body, "vBucketMap") {
		t.Errorf("got %s", body)
	}
}

func TestTheManagerAnswersWhatGoxdcrAsks(t *testing.T) {
	const preReplicate = "POST /_goxdcr/_pre_replicate/default "
	server := serve(t, Options{Nodes: 2})
	var branch struct{ VBOpaque uint64 }
	must.Do(json.Unmarshal([]byte(rest(t, server, preReplicate+`{"vb":0}`)), &branch))
	must.Do(server.VBucket("default", 0).Failover(0))
	// The branch has ended at 3, after the events of the system scope.
	at := func(seqno int) string {
		return fmt.Sprintf(`%s{"vb":0,"commitopaque":[%d,%d]}`, preReplicate, branch.VBOpaque, seqno)
	}
	converse(t, server, server.Username, []exchange{
		{at(3), 200, `{"vbopaque":`},
		{at(4), 400, `{"vbopaque":`},
		{preReplicate + `{"vb":0,"commitopaque":[1,0]}`, 400, `{"vbopaque":`},
		{preReplicate + `{"vb":1}`, 404, "not_my_vbucket"},
		{preReplicate + `{"vb":1024}`, 404, "not_my_vbucket"},
		{"PUT /node/controller/setupAlternateAddresses/external hostname=localhost&kv=1234", 200, ""},
		{"GET " + buckets + "/default", 200, `"alternateAddresses":{"external":{"hostname":"localhost","ports":{"kv":1234}}},"otpNode"`},
		{"GET " + buckets + "/default", 200, `"evictionPolicy":"valueOnly","storageBackend":"couchstore","versionPruningWindowHrs":720`},
		{"GET /pools/nodes", 200, `"buckets":{"uri":"/pools/default/buckets?`},
		{"POST /controller/ejectNode otpNode=n_1@127.0.0.1", 400, "active"},
		{"POST /conform/nodes/n2/failover", 200, ""},
		{"POST /controller/ejectNode otpNode=n_1@127.0.0.1", 200, ""},
	}...)
	for path, want := range map[string]string{"/poolsStreaming/default": "1 0", "/pools/default/bucketsStreaming/default": "1 0", "/pools/default/bs/default": "1 1"} {
		var first struct{ Nodes, NodesExt []struct{} }
		must.Do(json.NewDecoder(watch(t, server, path)).Decode(&first))
		shows(t, "the nodes and nodesExt of "+path, fmt.Sprint(len(first.Nodes), len(first.NodesExt)), want)
	}
	must.Get(logIn(t, server, dial(t, server.KVAddresses[0])).Do(t.Context(), mcbp.Frame{Opcode: mcbp.CmdAuditPut, Extras: mcbp.Uint32(uint32(1)), Value: []byte("{}")}))
	// goxdcr reads as many bytes as the header promises, and none without one.
	if long := watch(t, server, buckets); long.length != int64(len(must.Get(io.ReadAll(long)))) {
		t.Errorf("a long reply has the length %d", long.length)
	}
}

func TestManagingCollections(t *testing.T) {
	const scopes = buckets + "/default/scopes"
	server := serve(t, Options{VBuckets: 1})
	converse(t, server, server.Username, []exchange{
		{"GET " + scopes, 200, `{"name":"_system","uid":"8","collections":[{"name":"_mobile","uid":"8"},{"name":"_query","uid":"9"}]}`},
		{"POST " + scopes + " name=s", 200, `{"uid":"2"}`},
		{"POST " + scopes + " name=s", 400, `Scope with name \"s\" already exists`},
		{"POST " + scopes + " name=_s", 400, `"name":`},
		{"POST " + scopes + "/s/collections name=c&maxTTL=60", 200, `{"uid":"3"}`},
		{"POST " + scopes + "/s/collections name=d&colour=red", 400, `"colour":"Unsupported key"`},
		{"POST " + scopes + "/t/collections name=c", 404, "is not found"},
		{"GET " + scopes, 200, `{"name":"c","uid":"a","maxTTL":60}`},
		{"POST " + scopes + "/@ensureManifest/3", 200, ""},
		{"POST " + scopes + "/@ensureManifest/4", 504, "timeout"},
		{"DELETE " + scopes + "/s/collections/c", 200, `{"uid":"4"}`},
		{"DELETE " + scopes + "/s", 200, `{"uid":"5"}`},
		{"DELETE " + scopes + "/_default", 400, "not allowed"},
		{"DELETE " + scopes + "/_system", 400, "not allowed"},
	}...)
}

func TestImitation(t *testing.T) {
	old := serve(t, Options{Version: "5.5", Community: true, VBuckets: 1})
	converse(t, old, old.Username, []exchange{
		{"GET /pools", 200, `"isEnterprise":false,"implementationVersion":"5.5.0-0000-community"`},
		{"GET " + buckets + "/default/scopes", 404, ""},
		{"POST " + buckets + " name=b&ramQuota=100", 400, `"ramQuotaMB":`},
		{"POST " + buckets + " name=b&ramQuotaMB=100&conflictResolutionType=lww", 400, "enterprise"},
	}...)
	shows(t, "a collection", errorOf(old.CreateCollection("default", "c")), "version 5.5.0 has no collections")

	slow := serve(t, Options{SlowStart: time.Hour, VBuckets: 1})
	converse(t, slow, slow.Username, exchange{"GET " + buckets + "/default", 200, `"status":"warmup"`})
}

func TestPrivileges(t *testing.T) {
	server := serve(t, Options{VBuckets: 1})
	converse(t, server, "nobody", exchange{"GET /pools/default", 401, ""})
	converse(t, server, readerName, []exchange{
		{"GET /whoami", 200, `"id":"reader"`},
		{"GET " + buckets, 200, `"name":"ephemeral"`},
		{"DELETE " + buckets + "/default", 403, `"permissions":["cluster.bucket[default]!delete"]`},
		{"POST /pools/default/checkPermissions cluster.pools!read,cluster.buckets!create", 200, `{"cluster.buckets!create":false,"cluster.pools!read":true}`},
		{"POST /conform/buckets/default/vbuckets/0/purge", 401, "log in as Administrator"},
	}...)
}

func TestFaultRoutesExplainMistakes(t *testing.T) {
	const vbuckets = "POST /conform/buckets/default/vbuckets/"
	server := serve(t, Options{VBuckets: 2})
	converse(t, server, server.Username, []exchange{
		{"POST /conform/buckets/none/vbuckets/0/purge", 400, `no bucket "none"`},
		{"GET /conform/buckets/default/vbuckets/0/purge", 400, "expected a POST"},
		{vbuckets + "2/purge", 400, "has 2 vbuckets"},
		{vbuckets + "x/purge", 400, "expected a number"},
		{vbuckets + "0/purgee", 400, `"purge"`},
		{vbuckets + "0/failover lose=-1", 400, "expected a number"},
		{vbuckets + "0/set-state", 400, "state"},
		{"POST /conform/nodes/n2/failover", 400, "n1"},
		{"POST /conform/nats/n4/crash", 400, "n4"},
	}...)
}

func TestCompactionPurgesOnlyPersistentBuckets(t *testing.T) {
	server := serve(t, Options{VBuckets: 1})
	for bucket, want := range map[string]string{"default": "5", "ephemeral": "0"} {
		client := logIn(t, server, dial(t, server.KVAddresses[0]))
		must.Do(client.Open(t.Context(), kv.Login{Bucket: bucket}))
		must.Get(client.Set(t.Context(), kv.Address{Key: "doomed"}, mcbp.Store{}, nil))
		must.Get(client.Delete(t.Context(), kv.Address{Key: "doomed"}))
		must.Get(client.Set(t.Context(), kv.Address{Key: "newest"}, mcbp.Store{}, nil))
		rest(t, server, "POST "+buckets+"/"+bucket+"/controller/unsafePurgeBucket")
		shows(t, bucket, must.Get(client.Stats(t.Context(), "vbucket-seqno 0"))["vb_0:purge_seqno"], want)
	}
}

func TestDisconnectRoute(t *testing.T) {
	server := serve(t, Options{Nodes: 2, VBuckets: 2})
	spared, hit := logIn(t, server, dial(t, server.KVAddresses[0])), dial(t, server.KVAddresses[1])
	logIn(t, server, hit)
	rest(t, server, "POST /conform/nodes/n2/disconnect")
	awaitHangup(t, hit)
	must.Get(spared.FailoverLog(t.Context(), 0))
}
