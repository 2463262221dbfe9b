//go:build unix

package couchbase_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/rpc"
	"net/rpc/jsonrpc"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/wire"
)

// Under a name such as goxdcr_3, the test binary stands in for a goxdcr that has
// the first three of releaseSettings. It asks a cluster manager for what goxdcr
// does, and replicates mutations with no checkpoints, filters or conflicts.
func init() {
	if name, marks, _ := strings.Cut(filepath.Base(os.Args[0]), "_"); name == "goxdcr" {
		standInForGoxdcr(releaseSettings[:marks[0]-'0'])
	}
}

var releaseSettings = []string{
	"PeerManifestsGetterSleepTimeSec", "CapellaHostNameSuffix", "CasPoisoningPreCheckEnabled", "TempMCErrorDisplayDelayFactor", "SrcHeartbeatEnabled",
}

type goxdcrStandIn struct {
	manager *url.URL

	mu sync.Mutex
	// stored mirrors the metadata store, and written counts this process's writes.
	stored  map[string]url.Values
	written int
}

// authCache takes the one call without which goxdcr does not go on.
type authCache chan struct{}

func (ready authCache) UpdateDB(db *json.RawMessage, _ *bool) error {
	if strings.Contains(string(*db), `"local":true`) {
		close(ready)
	}
	return nil
}

func standInForGoxdcr(internalSettings []string) {
	flags := flag.NewFlagSet("goxdcr", flag.ExitOnError)
	port := flags.String("xdcrRestPort", "", "")
	for _, name := range []string{"sourceKVAdminPort", "isEnterprise", "ipv4", "ipv6"} {
		flags.String(name, "", "")
	}
	must.Do(flags.Parse(os.Args[1:]))
	must.Do(notePID())
	g := &goxdcrStandIn{manager: must.Get(url.Parse(os.Getenv("CBAUTH_REVRPC_URL"))), stored: map[string]url.Values{}}
	fmt.Println("calling", g.manager)
	g.awaitCredentials()
	go g.followMetadata()
	go g.replicate()
	must.Do(http.ListenAndServe("127.0.0.1:"+*port, g.routes(internalSettings)))
}

func (g *goxdcrStandIn) awaitCredentials() {
	conn := must.Get(net.Dial("tcp", g.manager.Host))
	request := must.Get(http.NewRequest("RPCCONNECT", "http://"+g.manager.Host+"/goxdcr-cbauth", nil))
	password, _ := g.manager.User.Password()
	request.SetBasicAuth(g.manager.User.Username(), password)
	must.Do(request.Write(conn))
	for head := ""; !strings.HasSuffix(head, "\r\n\r\n"); {
		head += string(must.Get(io.ReadAll(io.LimitReader(conn, 1))))
	}
	ready, server := make(authCache), rpc.NewServer()
	must.Do(server.RegisterName("AuthCacheSvc", ready))
	go server.ServeCodec(jsonrpc.NewServerCodec(conn))
	<-ready
}

func call(method string, on *url.URL, path string, form url.Values) *json.Decoder {
	request := must.Get(http.NewRequest(method, "http://"+on.User.String()+"@"+on.Host+path, strings.NewReader(form.Encode())))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return json.NewDecoder(must.Get(http.DefaultClient.Do(request)).Body) //nolint:bodyclose // The process is killed soon.
}

func (g *goxdcrStandIn) followMetadata() {
	for feed := call(http.MethodGet, g.manager, "/_metakv/standin/?feed=continuous", nil); ; {
		var change struct {
			Path  string
			Value []byte
		}
		must.Do(feed.Decode(&change))
		g.mu.Lock()
		g.stored[filepath.Base(change.Path)] = must.Get(url.ParseQuery(string(change.Value)))
		g.mu.Unlock()
	}
}

func (g *goxdcrStandIn) read(key string) url.Values {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.stored[key]
}

func (g *goxdcrStandIn) remote() *url.URL {
	reference := g.read("reference")
	return &url.URL{User: url.UserPassword(reference.Get("username"), reference.Get("password")), Host: reference.Get("hostname")}
}

func (g *goxdcrStandIn) routes(internalSettings []string) http.Handler {
	mux := http.NewServeMux()
	answer := func(pattern string, body func(*http.Request) string) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			must.Do(r.ParseForm())
			must.Get(io.WriteString(w, body(r)))
		})
	}
	store := func(key string, form url.Values) {
		call(http.MethodPut, g.manager, "/_metakv/standin/"+key, url.Values{"value": {form.Encode()}})
		for g.read(key) == nil {
			time.Sleep(time.Millisecond)
		}
	}
	answer("GET /pools/default/remoteClusters", func(*http.Request) string { return "[]" })
	answer("GET /xdcr/internalSettings", func(*http.Request) string {
		return `{"` + strings.Join(append(internalSettings, "XmemMaxRetry"), `":1,"`) + `":1}`
	})
	answer("POST /settings/replications", func(*http.Request) string { return `{"preReplicateVBMasterCheck":true}` })
	answer("POST /pools/default/remoteClusters", func(r *http.Request) string { store("reference", r.Form); return "{}" })
	answer("POST /controller/createReplication", func(r *http.Request) string {
		var remote struct{ UUID string }
		must.Do(call(http.MethodGet, g.remote(), "/pools", nil).Decode(&remote))
		r.Form.Set("uuid", remote.UUID)
		store("replication", r.Form)
		return fmt.Sprintf(`{"id":"%s/%s/%s"}`, remote.UUID, r.Form.Get("fromBucket"), r.Form.Get("toBucket"))
	})
	answer("GET /_prometheusMetrics", func(*http.Request) string {
		spec := g.read("replication")
		labels := fmt.Sprintf("targetClusterUUID=%q,sourceBucketName=%q,targetBucketName=%q", spec.Get("uuid"), spec.Get("fromBucket"), spec.Get("toBucket"))
		g.mu.Lock()
		defer g.mu.Unlock()
		return fmt.Sprintf("xdcr_pipeline_status{%s,status=\"Running\"} 1\nxdcr_docs_received_from_dcp_total{%[1]s} %d\nxdcr_docs_written_total{%[1]s} %[2]d\n"+
			"xdcr_docs_processed_total{%[1]s} %[2]d\n", labels, g.written)
	})
	return mux
}

// layout is a bucket as its manager describes it.
type layout struct {
	Name  string
	Nodes []struct{ ThisNode bool }
	Map   struct {
		ServerList []string
		VBucketMap [][]int
	} `json:"vBucketServerMap"`
}

func (l layout) connect(on *url.URL, vbucket uint16) *kv.Client {
	client := kv.New(must.Get(net.Dial("tcp", l.Map.ServerList[l.Map.VBucketMap[vbucket][0]])), kv.Options{Clock: wire.RealTime{}, Timeout: time.Hour})
	password, _ := on.User.Password()
	must.Do(client.Open(context.Background(), kv.Login{
		Username: on.User.Username(), Password: password, Plain: true, Bucket: l.Name, Features: []memd.HelloFeature{memd.FeatureJSON},
	}))
	return client
}

// replicate streams each vbucket from when this node is seen to own it.
func (g *goxdcrStandIn) replicate() {
	for g.read("replication") == nil {
		time.Sleep(10 * time.Millisecond)
	}
	var target layout
	must.Do(call(http.MethodGet, g.remote(), "/pools/default/buckets/"+g.read("replication").Get("toBucket"), nil).Decode(&target))
	var streaming []int
	for changes := call(http.MethodGet, g.manager, "/pools/default/bucketsStreaming/"+g.read("replication").Get("fromBucket"), nil); ; {
		var source layout
		must.Do(changes.Decode(&source))
		for vbucket, copies := range source.Map.VBucketMap {
			if source.Nodes[copies[0]].ThisNode && !slices.Contains(streaming, vbucket) {
				streaming = append(streaming, vbucket)
				go g.stream(source.connect(g.manager, uint16(vbucket)), target.connect(g.remote(), uint16(vbucket)), uint16(vbucket))
			}
		}
	}
}

func (g *goxdcrStandIn) stream(from, to *kv.Client, vbucket uint16) {
	ctx, name := context.Background(), fmt.Appendf(nil, "xdcr:dcp_%d:%d", vbucket, os.Getpid())
	must.Get(from.Do(ctx, mcbp.Frame{Opcode: memd.CmdDcpOpenConnection, Key: name, Extras: mcbp.AppendOpen(nil, memd.DcpOpenFlagProducer)}))
	must.Get(from.Do(ctx, mcbp.Frame{Opcode: memd.CmdDcpStreamReq, VBucket: vbucket, Extras: mcbp.StreamRequest{End: math.MaxUint64}.Append(nil)}))
	for {
		event := must.Get(from.Receive(ctx, from.Deadline()))
		if event.Opcode != memd.CmdDcpMutation {
			continue
		}
		if string(event.Key) == fatalKey {
			fmt.Println("cannot go on")
			os.Exit(3)
		}
		mutation := must.Get(mcbp.ParseMutation(event.Extras))
		meta := mcbp.WithMeta{Flags: mutation.Flags, Expiry: mutation.Expiry, Rev: mutation.Rev, CAS: event.CAS}
		write := mcbp.Frame{Opcode: memd.CmdSetMeta, VBucket: vbucket, Key: event.Key, Value: event.Value, Datatype: event.Datatype, Extras: meta.Append(nil)}
		must.Get(to.Do(ctx, write, memd.StatusKeyExists))
		g.mu.Lock()
		g.written++
		g.mu.Unlock()
	}
}
