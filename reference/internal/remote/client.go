// Package remote lets the reference replicator write to a bucket over TCP: one
// behind a proxy, or one in another process. It connects only to loopback.
package remote

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"
)

const (
	callLimit     = 5 * time.Second
	maxReplyBytes = 8 << 20
)

var (
	// ErrUnauthorized is the refusal of a reference's credentials.
	ErrUnauthorized = errors.New("authentication failed")
	// ErrNoBucket says that the cluster has no such bucket, or only a new one
	// under its name.
	ErrNoBucket = errors.New("the bucket does not exist")

	errNotFound = errors.New("not found")
)

// Client owns the goroutines behind remote buckets.
type Client struct {
	ctx  context.Context
	stop context.CancelFunc
	wake func()

	// starting keeps a goroutine from being added while Close waits.
	starting sync.Mutex
	running  sync.WaitGroup
}

// NewClient returns a client that calls wake, from its own goroutines, whenever
// a bucket has news for the replicator.
func NewClient(wake func()) *Client {
	c := &Client{wake: wake}
	c.ctx, c.stop = context.WithCancel(context.Background())
	return c
}

// Close closes every bucket and waits, so it must not keep wake from returning.
func (c *Client) Close() {
	c.starting.Lock()
	c.stop()
	c.starting.Unlock()
	c.running.Wait()
}

// spawn starts a goroutine, unless the client is closed.
func (c *Client) spawn(f func()) {
	c.starting.Lock()
	defer c.starting.Unlock()
	if c.ctx.Err() == nil {
		c.running.Go(f)
	}
}

// Network chooses between the nodes' own addresses and their alternate ones.
type Network string

// With Automatic, the alternate addresses are used if the reference names one.
const (
	Automatic Network = ""
	Internal  Network = "default"
	External  Network = "external"
)

// Reference says how to reach a cluster.
type Reference struct {
	// Address is the host and port of a node's management API.
	Address        string
	User, Password string
	Network        Network
	// TLS is nil for plain connections.
	TLS *tls.Config
}

// Identity is what a cluster says of itself.
type Identity struct {
	UUID       string `json:"uuid"`
	Enterprise bool   `json:"isEnterprise"`
}

// Identify checks the address and the credentials.
func (r *Reference) Identify(ctx context.Context) (Identity, error) {
	var identity Identity
	if err := r.get(ctx, "/pools", &identity); err != nil {
		return identity, err
	}
	if identity.UUID == "" {
		return identity, fmt.Errorf("%.80q is not a Couchbase cluster", r.Address)
	}
	return identity, nil
}

func (r *Reference) get(ctx context.Context, path string, reply any) error {
	if _, err := loopback(r.Address); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+r.Address+path, nil)
	if err != nil {
		return err
	}
	request.SetBasicAuth(r.User, r.Password)
	// A bare transport follows no redirect and uses no proxy. TLS is in dial.
	transport := http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return r.dial(ctx, r.Address) },
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	switch response.StatusCode {
	case http.StatusOK:
		return json.NewDecoder(io.LimitReader(response.Body, maxReplyBytes)).Decode(reply)
	case http.StatusUnauthorized:
		return ErrUnauthorized
	case http.StatusNotFound:
		return fmt.Errorf("GET %s: %w", path, errNotFound)
	}
	return fmt.Errorf("GET %s: status %d", path, response.StatusCode)
}

func (r *Reference) dial(ctx context.Context, address string) (net.Conn, error) {
	target, err := loopback(address)
	if err != nil {
		return nil, err
	}
	dialer := &net.Dialer{Timeout: callLimit}
	if r.TLS == nil {
		return dialer.DialContext(ctx, "tcp", target.String())
	}
	return (&tls.Dialer{NetDialer: dialer, Config: r.TLS}).DialContext(ctx, "tcp", target.String())
}

// loopback resolves an address without asking anyone, or refuses it.
func loopback(address string) (netip.AddrPort, error) {
	if host, port, _ := net.SplitHostPort(address); host == "localhost" {
		address = net.JoinHostPort("127.0.0.1", port)
	}
	target, err := netip.ParseAddrPort(address)
	if err != nil || !target.Addr().IsLoopback() {
		return target, fmt.Errorf("%.80q is not a loopback address and port, and the reference connects to no other", address)
	}
	return target, nil
}
