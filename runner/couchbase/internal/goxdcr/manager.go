package goxdcr

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/rpc/jsonrpc"
	"net/url"
	"strconv"
	"strings"
)

// replicatorRoutes are those that a cluster manager passes on to goxdcr.
var replicatorRoutes = []string{
	"/pools/default/remoteClusters", "/pools/default/remoteClusters/", "/pools/default/replications", "/pools/default/replicationInfos",
	"/settings/replications", "/settings/replications/", "/controller/createReplication", "/controller/cancelXDCR/", "/xdcr/",
}

// front is a node's management port: what goxdcr needs of a cluster manager
// beyond the public API, and the public routes that are goxdcr's to answer.
func (n *node) front(api http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", api)
	mux.Handle("/_metakv/", http.StripPrefix("/_metakv", n.cluster.metadata))
	// Checkpoints stay on their node, which is why peers push and pull them.
	mux.Handle("/_metakv/ckpt/", http.StripPrefix("/_metakv", newStore(true)))
	// There is one user, who has logged in by now, and may do anything.
	mux.HandleFunc("/_cbauth", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(struct{ User, Domain string }{n.cluster.Username, "admin"})
	})
	mux.HandleFunc("/_cbauth/", func(http.ResponseWriter, *http.Request) {})
	for _, logRoute := range []string{"POST /_log", "POST /_event"} {
		mux.HandleFunc(logRoute, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "[]") })
	}
	replicator := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: n.port.Address})
			if r.In.URL.Path == "/metrics" {
				r.Out.URL.Path = "/_prometheusMetrics"
			}
		},
		Transport: n.cluster.http.Transport,
		ErrorLog:  log.New(io.Discard, "", 0),
	}
	for _, route := range replicatorRoutes {
		mux.Handle(route, replicator)
	}
	mux.Handle("GET /metrics", replicator)
	mux.HandleFunc("GET /pools/default/tasks", n.listTasks)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); subtle.ConstantTimeCompare([]byte(password), []byte(n.cluster.password)) != 1 {
			w.WriteHeader(http.StatusUnauthorized)
		} else if r.Method == "RPCCONNECT" {
			n.serveCallbacks(w, r)
		} else {
			mux.ServeHTTP(w, r)
		}
	})
}

// credentials is what goxdcr's cbauth library waits for before it does anything.
type credentials struct {
	Nodes              []member `json:"nodes"`
	AuthCheckURL       string   `json:"authCheckUrl"`
	PermissionCheckURL string   `json:"permissionCheckUrl"`
	User               string   `json:"specialUser"`
	Passwords          []string `json:"specialPasswords"`
	TLS                struct {
		Present bool `json:"present"`
	} `json:"tlsConfig"`
}

type member struct {
	Host     string `json:"host"`
	Ports    []int  `json:"ports"`
	User     string `json:"user"`
	Password string `json:"password"`
	Local    bool   `json:"local"`
}

// serveCallbacks turns a connection around, so that the manager calls goxdcr.
func (n *node) serveCallbacks(w http.ResponseWriter, r *http.Request) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	// goxdcr gives up when this connection ends, so it lasts as long as the cluster.
	context.AfterFunc(n.cluster.alive, func() { _ = conn.Close() })
	if _, err := io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"); err == nil && strings.HasSuffix(r.URL.Path, "-cbauth") {
		// If this fails the process never becomes ready, and says why.
		_ = jsonrpc.NewClient(conn).Call("AuthCacheSvc.UpdateDB", n.credentials(), new(bool))
	}
}

func (n *node) credentials() credentials {
	c, check := n.cluster, "http://"+n.management+"/_cbauth"
	all := credentials{AuthCheckURL: check, PermissionCheckURL: check + "/checkPermission", User: c.Username, Passwords: []string{c.password}}
	all.TLS.Present = true
	for index, other := range c.nodes {
		ports := []int{portOf(c.KVAddresses[index]), portOf(other.management)}
		all.Nodes = append(all.Nodes, member{Host: loopback, Ports: ports, User: c.Username, Password: c.password, Local: other == n})
	}
	return all
}

func portOf(address string) int {
	_, digits, _ := net.SplitHostPort(address)
	port, _ := strconv.Atoi(digits) // The address is a listener's.
	return port
}

func (n *node) listTasks(w http.ResponseWriter, r *http.Request) {
	var replications []struct {
		ID             string
		PauseRequested bool
	}
	if err := n.ask(r.Context(), "/pools/default/replications", nil, &replications); err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	type task struct {
		Type   string `json:"type"`
		ID     string `json:"id"`
		Status string `json:"status"`
	}
	tasks := []task{}
	for _, replication := range replications {
		status := "running"
		if replication.PauseRequested {
			status = "paused"
		}
		tasks = append(tasks, task{"xdcr", replication.ID, status})
	}
	_ = json.NewEncoder(w).Encode(tasks)
}
