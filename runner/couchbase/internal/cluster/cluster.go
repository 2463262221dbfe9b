package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/couchbase/gocbcore/v10/connstr"
	"github.com/couchbase/gocbcore/v10/memd"
	"golang.org/x/sync/semaphore"

	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/wire"
)

const (
	userAgent = "conform"
	// greetingLimit is for a first answer, which costs a server nothing.
	greetingLimit = 10 * time.Second
	replyLimit    = 30 * time.Second
)

// Cluster is a cluster that has let the user in. It is safe for concurrent use.
type Cluster struct {
	UUID       string
	Version    Version
	Enterprise bool
	// Nodes are the data nodes as they were on connecting.
	Nodes []Node
	// LocalHost is this machine's address on the way to the cluster.
	LocalHost string

	address Address
	access  Access
	http    *http.Client
	// seed and management are the two ports of the node first reached.
	seed, management string
	network          string
	metrics          map[string]*SharedReading[map[Pipeline]Stats]
	// creating is held while a replication is created.
	creating *semaphore.Weighted
}

// Connect logs in and learns the cluster's version, edition and nodes. It
// changes nothing.
func Connect(ctx context.Context, address Address, access Access) (*Cluster, error) {
	c := &Cluster{address: address, access: access, network: address.network, creating: semaphore.NewWeighted(1)}
	dial := func(ctx context.Context, _, address string) (net.Conn, error) { return c.Dial(ctx, address) }
	c.http = &http.Client{
		Timeout:       requestLimit,
		Transport:     &http.Transport{DialContext: dial, DialTLSContext: dial, MaxIdleConnsPerHost: 16, IdleConnTimeout: 4 * time.Second},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	err := c.findManagement(ctx)
	if err == nil {
		err = c.describe(ctx)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Close drops the idle connections.
func (c *Cluster) Close() { c.http.CloseIdleConnections() }

// Address returns the connection string.
func (c *Cluster) Address() Address { return c.address }

// Login returns the way to log in to a bucket over KV. As in the SDKs, TLS
// brings PLAIN, without which external users cannot log in.
func (c *Cluster) Login(bucket string) kv.Login {
	return kv.Login{Username: c.access.Username, Password: c.access.Password, Plain: c.address.Secure(), Bucket: bucket}
}

// findManagement asks the first seed that answers where its management port is.
func (c *Cluster) findManagement(ctx context.Context) error {
	seeds, err := c.address.seeds()
	if err != nil {
		return err
	}
	var failures []error
	for _, seed := range seeds {
		conn, err := c.Dial(ctx, seed)
		if err != nil {
			failures = append(failures, err)
			continue
		}
		c.seed, c.LocalHost = seed, hostOf(conn.LocalAddr().String())
		client := kv.New(conn, kv.Options{Clock: wire.RealTime{}, Timeout: greetingLimit})
		err = c.askSeed(ctx, client)
		client.Close()
		return err
	}
	return errors.Join(failures...)
}

func (c *Cluster) askSeed(ctx context.Context, client *kv.Client) error {
	if err := client.Open(ctx, c.Login("")); err != nil {
		refused, ok := errors.AsType[*kv.StatusError](err)
		if ok && refused.Status == memd.StatusAuthError {
			return c.wrongCredentials(c.seed)
		}
		return fmt.Errorf("%s does not answer as the KV port of a %s:// server does (%s)", c.seed, c.address.spec.Scheme, c.quote(err.Error()))
	}
	response, err := client.Call(ctx, mcbp.Frame{Opcode: memd.CmdGetClusterConfig})
	if err != nil {
		return fmt.Errorf("asking %s for the cluster's config: %w", c.seed, err)
	}
	// Before 6.5, only a bucket has a config.
	usual := connstr.DefaultHttpPort
	if c.address.Secure() {
		usual = connstr.DefaultSslHttpPort
	}
	c.management = joinHostPort(hostOf(c.seed), cmp.Or(c.address.managementPort, usual))
	var config topology
	if c.address.managementPort == 0 && response.Status == memd.StatusSuccess && json.Unmarshal(response.Value, &config) == nil {
		network := cmp.Or(c.network, config.networkOf(c.seed, c.address.Secure()))
		if management, ok := config.managementOf(c.seed, network, c.address.Secure()); ok {
			c.management = management
		}
	}
	return nil
}

func (c *Cluster) describe(ctx context.Context) error {
	var server struct {
		IsEnterprise bool
		// UUID is an empty array until the cluster has been set up.
		UUID json.RawMessage
	}
	if err := c.call(ctx, get("/pools"), &server); err != nil {
		if _, ok := errors.AsType[dialError](err); ok {
			return fmt.Errorf("the management port: %w; ?%s=PORT after the address names another", err, managementPortOption)
		}
		return err
	}
	if c.Enterprise = server.IsEnterprise; json.Unmarshal(server.UUID, &c.UUID) != nil {
		return fmt.Errorf("%s has not been set up as a cluster", c.management)
	}
	var current pool
	if err := c.call(ctx, get("/pools/default"), &current); err != nil {
		return err
	}
	var known bool
	if c.Version, known = current.oldestVersion(); !known {
		return fmt.Errorf("%s does not say which version it is", c.management)
	}
	var err error
	c.Nodes, err = c.ReadNodes(ctx)
	c.metrics = map[string]*SharedReading[map[Pipeline]Stats]{}
	for _, node := range c.Nodes {
		c.metrics[node.KV] = &SharedReading[map[Pipeline]Stats]{}
	}
	return err
}

// Check returns an error if a data node's KV or management port is gone.
func (c *Cluster) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, replyLimit, fmt.Errorf("no answer in %v", replyLimit))
	defer cancel()
	for _, node := range c.Nodes {
		conn, err := c.Dial(ctx, node.KV)
		if err != nil {
			return err
		}
		_ = conn.Close()
		if _, err := c.fetchOnce(ctx, get("/pools").on(node)); err != nil && !isRefusal(err) {
			return err
		}
	}
	return nil
}

// Without returns the cluster as it is once a node has been failed over.
func (c *Cluster) Without(gone Node) *Cluster {
	rest := *c
	rest.Nodes = slices.DeleteFunc(slices.Clone(c.Nodes), func(node Node) bool { return node.KV == gone.KV })
	rest.seed, rest.management = rest.Nodes[0].KV, rest.Nodes[0].Management
	return &rest
}

// nodeAt returns the data node with a KV address.
func (c *Cluster) nodeAt(address string) (Node, error) {
	at := slices.IndexFunc(c.Nodes, func(node Node) bool { return node.KV == address })
	if at < 0 {
		return Node{}, fmt.Errorf("node %s was not in the cluster when the run began", c.quote(address))
	}
	return c.Nodes[at], nil
}
