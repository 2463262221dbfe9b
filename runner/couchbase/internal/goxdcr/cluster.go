// Package goxdcr runs Couchbase's replicator without Couchbase Server: one
// process for each node of a reference cluster, whose manager it stands in for.
package goxdcr

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/conform/conform/internal/child"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference"
)

const (
	loopback = "127.0.0.1"
	// Few vbuckets are cheap, and make keys share them.
	vbucketsPerNode = 2
	requestLimit    = 30 * time.Second
	// startLimit is generous, since the program has started once before.
	startLimit = time.Minute
	deathGrace = 3 * time.Second
)

// ErrDown is matched by the errors that tell of a process which exited or hung.
var ErrDown = errors.New("the program")

// Cluster is a cluster of the reference whose replicator is goxdcr. Its methods
// are for one goroutine.
type Cluster struct {
	*reference.Server

	program  *Program
	password string
	nodes    []*node
	metadata *store
	http     *http.Client
	// alive ends with Close, or when a process exits unasked.
	alive context.Context
	end   context.CancelCauseFunc
}

// Serve starts a cluster like those of Start that has no goxdcr, to be a target.
func (p *Program) Serve(nodes int) (*reference.Server, error) {
	return reference.Serve(p.options(nodes))
}

func (p *Program) options(nodes int) reference.Options {
	return reference.Options{Nodes: nodes, VBuckets: vbucketsPerNode * nodes, Version: p.ClusterVersion}
}

// Start returns a cluster once each node's goxdcr answers.
func (p *Program) Start(ctx context.Context, nodes int) (*Cluster, error) {
	c, err := p.start(ctx, p.options(nodes), startLimit)
	if err != nil {
		return nil, err
	}
	if err := c.nodes[0].ask(ctx, defaultsPath, p.defaults(), nil); err != nil {
		c.Close()
		return nil, fmt.Errorf("the server settings were %w", err)
	}
	return c, nil
}

func (p *Program) start(ctx context.Context, options reference.Options, limit time.Duration) (*Cluster, error) {
	c := &Cluster{
		program: p, password: rand.Text(), metadata: newStore(false),
		http: &http.Client{Timeout: requestLimit, Transport: &http.Transport{MaxIdleConnsPerHost: 4}},
	}
	c.alive, c.end = context.WithCancelCause(context.Background())
	c.metadata.write(tuning())
	if err := c.launch(ctx, options, limit); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) launch(ctx context.Context, options reference.Options, limit time.Duration) (err error) {
	for index := range options.Nodes {
		n := &node{cluster: c, name: "n" + strconv.Itoa(index+1)}
		if n.port, err = child.ClaimPort(); err != nil {
			return err
		}
		c.nodes = append(c.nodes, n)
	}
	options.Password = c.password
	options.Front = func(index int, api http.Handler) http.Handler { return c.nodes[index].front(api) }
	if c.Server, err = reference.Serve(options); err != nil {
		return err
	}
	var pool struct {
		Nodes []struct{ Hostname, OTPNode string }
	}
	if err := c.call(ctx, c.ManagementURL+"/pools/default", nil, &pool); err != nil {
		return err
	}
	for index, n := range c.nodes {
		n.management, n.otpName = pool.Nodes[index].Hostname, pool.Nodes[index].OTPNode
	}
	for _, n := range c.nodes {
		if err := n.spawn(); err != nil {
			return err
		}
	}
	for _, n := range c.nodes {
		if err := n.awaitReady(ctx, limit); err != nil {
			return err
		}
	}
	return nil
}

// Close kills the processes and stops the cluster.
func (c *Cluster) Close() {
	for _, n := range c.nodes {
		n.kill()
		n.port.Release()
	}
	c.end(nil)
	if c.Server != nil {
		c.Server.Close()
	}
	c.http.CloseIdleConnections()
}

// Explain replaces an error with the death of a process, if there is one. Others
// may notice a death before the kit does, so it waits a moment.
func (c *Cluster) Explain(ctx context.Context, err error) error {
	if err != nil {
		ctx, release := c.Bind(ctx)
		defer release()
		_ = wire.RealTime{}.Sleep(ctx, deathGrace)
	}
	return cmp.Or(context.Cause(c.alive), err)
}

// Bind returns a context that also ends, with the reason, if a process exits.
func (c *Cluster) Bind(ctx context.Context) (bound context.Context, release func()) {
	bound, cancel := context.WithCancelCause(ctx)
	unbind := context.AfterFunc(c.alive, func() { cancel(context.Cause(c.alive)) })
	return bound, func() { unbind(); cancel(nil) }
}

// failure quotes a process, whose log may hold the address with the password.
func (c *Cluster) failure(process *child.Process, what string) error {
	return fmt.Errorf("%w %s; its last lines:%s", ErrDown, what, strings.ReplaceAll(process.Output.Tail(), c.password, "***"))
}

func (c *Cluster) nodeAt(kvAddress string) *node {
	return c.nodes[slices.Index(c.KVAddresses, kvAddress)]
}

// Restart kills the goxdcr of the node with a KV address, and starts another.
func (c *Cluster) Restart(ctx context.Context, kvAddress string) error {
	n := c.nodeAt(kvAddress)
	n.kill()
	if err := n.spawn(); err != nil {
		return err
	}
	return n.awaitReady(ctx, startLimit)
}

// FailOver kills that goxdcr for good, promotes the node's replicas, and ejects
// it. Were it still a member, its peers would wait a minute for it at every start.
func (c *Cluster) FailOver(ctx context.Context, kvAddress string) error {
	n := c.nodeAt(kvAddress)
	n.kill()
	if err := c.call(ctx, c.ManagementURL+"/conform/nodes/"+n.name+"/failover", url.Values{}, nil); err != nil {
		return err
	}
	return c.call(ctx, c.ManagementURL+"/controller/ejectNode", url.Values{"otpNode": {n.otpName}}, nil)
}
