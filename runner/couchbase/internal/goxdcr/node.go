package goxdcr

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/conform/conform/internal/child"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/internal/wire"
)

const (
	readyPause   = 50 * time.Millisecond
	maxReply     = 1 << 20
	maxComplaint = 300
)

// node is one member of a cluster, and its goxdcr.
type node struct {
	cluster *Cluster
	// name is for the reference's faults, and otpName for the management API.
	name, otpName string
	// management is the address of its front.
	management string
	// port is where goxdcr listens.
	port    child.Port
	process *child.Process
	// dismissed belongs to the current process.
	dismissed *atomic.Bool
}

func (n *node) spawn() error {
	c := n.cluster
	command := exec.Command(c.program.path, "-sourceKVAdminPort="+strconv.Itoa(portOf(n.management)),
		"-xdcrRestPort="+strconv.Itoa(n.port.Number()), "-isEnterprise=true", "-ipv4=required", "-ipv6=optional")
	callback := url.URL{Scheme: "http", User: url.UserPassword(c.Username, c.password), Host: n.management, Path: "/goxdcr"}
	command.Env = append(os.Environ(), "CBAUTH_REVRPC_URL="+callback.String())
	// goxdcr exits when its standard input closes.
	if _, err := command.StdinPipe(); err != nil {
		return err
	}
	process, err := child.Start(command)
	if err != nil {
		return fmt.Errorf("cannot start it: %w", err)
	}
	dismissed := new(atomic.Bool)
	n.process, n.dismissed = process, dismissed
	go func() {
		if status := process.Status(); !dismissed.Load() {
			c.end(c.failure(process, "exited by itself ("+status+")"))
		}
	}()
	return nil
}

// awaitReady waits for goxdcr's REST port, which is the last thing it opens.
func (n *node) awaitReady(ctx context.Context, limit time.Duration) error {
	ctx, release := n.cluster.Bind(ctx)
	defer release()
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	ready, _ := wire.PollEvery(limited, wire.RealTime{}, limit, readyPause, func() (bool, error) {
		return n.ask(limited, "/pools/default/remoteClusters", nil, new([]struct{})) == nil, nil
	})
	if ready {
		return nil
	}
	return cmp.Or(context.Cause(ctx), n.cluster.failure(n.process, fmt.Sprintf("did not answer as goxdcr does within %v", limit)))
}

func (n *node) kill() {
	if n.process != nil {
		n.dismissed.Store(true)
		n.process.Kill()
		<-n.process.Exited()
		if err := n.port.AwaitClosed(); err != nil {
			n.cluster.end(err)
		}
	}
}

// ask calls goxdcr itself, with a POST if there is a form.
func (n *node) ask(ctx context.Context, path string, form url.Values, reply any) error {
	return n.cluster.call(ctx, "http://"+n.port.Address+path, form, reply)
}

// errRefused is a request that was answered, and not with success.
var errRefused = errors.New("refused")

func (c *Cluster) call(ctx context.Context, address string, form url.Values, reply any) error {
	method := http.MethodGet
	if form != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, address, strings.NewReader(form.Encode()))
	if err != nil {
		return err
	}
	request.SetBasicAuth(c.Username, c.password)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := c.http.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxReply))
	switch {
	case err != nil:
		return err
	case response.StatusCode != http.StatusOK:
		return fmt.Errorf("%w: %s", errRefused, text.Printable(text.Clip(strings.TrimSpace(string(body)), maxComplaint)))
	case reply == nil:
		return nil
	}
	return json.Unmarshal(body, reply)
}
