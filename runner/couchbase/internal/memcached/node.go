// Package memcached runs a kv_engine memcached on loopback, and stands in for
// the cluster manager, so that the two look like a cluster of one node.
package memcached

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/child"
	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
)

const (
	// StartLimit is short, since a server with no bucket has nothing to recover.
	StartLimit = 20 * time.Second
	// Username is that of an ordinary user who may do anything.
	Username = "conform"
	// ManagerName has the same password, and is the one to whom memcached makes exceptions.
	ManagerName = "@ns_server"

	replyLimit = time.Minute
)

// Options say what to run.
type Options struct {
	Path string
	// Settings go into the configuration of each bucket.
	Settings   []Setting
	StartLimit time.Duration
}

// Setting is a parameter of a bucket's engine.
type Setting struct{ Name, Value string }

func (s Setting) String() string { return s.Name + "=" + s.Value }

// Node is a running memcached with the stand-in for its cluster manager.
type Node struct {
	Password string
	Version  cluster.Version

	dir            string
	kv, management child.Port
	process        *child.Process
	settings       []Setting

	web *http.Server
	// life ends the work that goes on after a request has been answered.
	life       context.Context
	end        context.CancelFunc
	background sync.WaitGroup

	mu      sync.Mutex
	buckets map[string]*bucket
}

// Start returns once the node can be used. After an error nothing is left.
func Start(ctx context.Context, options Options) (*Node, error) {
	program, err := child.Find(options.Path)
	if err != nil {
		return nil, err
	}
	n := &Node{Password: rand.Text(), buckets: map[string]*bucket{}}
	n.life, n.end = context.WithCancel(context.Background())
	if err := n.start(ctx, program, options); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

func (n *Node) start(ctx context.Context, program string, options Options) (err error) {
	if n.dir, err = os.MkdirTemp("", "conform-memcached-"); err != nil {
		return err
	}
	if n.kv, err = child.ClaimPort(); err != nil {
		return err
	}
	if n.management, err = child.ClaimPort(); err != nil {
		return err
	}
	// The dialect must be chosen before the version is known.
	for _, d := range dialects {
		if err = n.launch(ctx, program, d, options); err == nil || !tooOldADialect.MatchString(err.Error()) {
			break
		}
	}
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", n.management.Address)
	if err != nil {
		return err
	}
	n.web = &http.Server{Handler: n.handler(), ReadHeaderTimeout: replyLimit}
	n.background.Go(func() { _ = n.web.Serve(listener) })
	return nil
}

// launch leaves no process running if it fails.
func (n *Node) launch(ctx context.Context, program string, d dialect, options Options) (err error) {
	if err := n.writeConfig(d); err != nil {
		return err
	}
	command := exec.Command(program, "-C", n.path(configFile))
	command.Dir, command.Env = n.dir, append(os.Environ(), "CBSASL_PWFILE="+n.path(passwordFile))
	// It shuts down when its input ends.
	if _, err := command.StdinPipe(); err != nil {
		return err
	}
	if n.process, err = child.Start(command); err != nil {
		return fmt.Errorf("cannot start it: %w", err)
	}
	limited, cancel := context.WithTimeoutCause(ctx, options.StartLimit, fmt.Errorf("it was not ready within %v", options.StartLimit))
	defer cancel()
	_, err = wire.PollEvery(limited, wire.RealTime{}, 2*options.StartLimit, 20*time.Millisecond, func() (bool, error) {
		return n.kv.IsListening(), n.exit()
	})
	if err == nil {
		err = n.examine(limited, options.Settings)
	}
	if _, isUsers := errors.AsType[settingError](err); err == nil || isUsers || ctx.Err() != nil {
		return err
	}
	if down := n.Down(); down != nil {
		return down
	}
	n.process.Kill()
	<-n.process.Exited()
	return fmt.Errorf("it does not work as Couchbase's memcached does (%w); its last lines:%s", err, n.process.Output.Tail())
}

// Crash is an exit that memcached brought on itself, with no want of anything.
type Crash struct {
	error
	Death *conformance.Death
}

// Down says how the process ended, or nil if it has not. It allows a second for
// one whose connections are the first to go.
func (n *Node) Down() error {
	select {
	case <-n.process.Exited():
	case <-time.After(time.Second):
	}
	return n.exit()
}

// HasExited does not wait.
func (n *Node) HasExited() bool { return n.exit() != nil }

func (n *Node) exit() error {
	select {
	case <-n.process.Exited():
		death, what := n.process.Death(), "exited by itself"
		if death != nil && death.Killed {
			what = "was killed from outside the kit"
		}
		err := fmt.Errorf("it %s (%s); its last lines:%s", what, n.process.Status(), n.process.Output.Tail())
		if death != nil && death.Crashed {
			return Crash{err, &conformance.Death{Node: "memcached", Status: death.Status, Gist: n.process.Output.Gist(), Lines: death.Lines}}
		}
		return target.Hindrance{Cause: err}
	default:
		return nil
	}
}

// URL is the node's connection string.
func (n *Node) URL() string {
	return fmt.Sprintf("couchbase://%s?management_port=%d", n.kv.Address, n.management.Number())
}

// Close kills the process and removes its folder.
func (n *Node) Close() (err error) {
	n.end()
	if n.process != nil {
		n.process.Kill()
		<-n.process.Exited()
		err = n.kv.AwaitClosed()
	}
	if n.web != nil {
		_ = n.web.Close()
	}
	n.background.Wait()
	n.kv.Release()
	n.management.Release()
	return errors.Join(err, os.RemoveAll(n.dir))
}

// connect selects a bucket, unless its name is empty.
func (n *Node) connect(ctx context.Context, bucket string) (*kv.Client, error) {
	conn, err := (&net.Dialer{Timeout: replyLimit}).DialContext(ctx, "tcp", n.kv.Address)
	if err != nil {
		return nil, err
	}
	client := kv.New(conn, kv.Options{Clock: wire.RealTime{}, Timeout: replyLimit})
	if err := client.Open(ctx, kv.Login{Username: Username, Password: n.Password, Bucket: bucket, Features: []memd.HelloFeature{memd.FeatureJSON}}); err != nil {
		client.Close()
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	return client, nil
}

// send requires each request to succeed.
func (n *Node) send(ctx context.Context, bucket string, requests ...mcbp.Frame) error {
	client, err := n.connect(ctx, bucket)
	if err != nil {
		return err
	}
	defer client.Close()
	for _, request := range requests {
		if _, err := client.Do(ctx, request); err != nil {
			return err
		}
	}
	return nil
}
