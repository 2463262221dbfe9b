//go:build unix

package nats_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/runner"
	"github.com/conform/conform/runner/nats"
)

func tracing(hear func(conformance.Frame)) runner.Hooks {
	return runner.Hooks{Trace: func(int) func(conformance.Frame) { return hear }}
}

// An UNSUB is the last frame before nats.go gets a connection of its own, and a
// FATAL the first after which a bystander reads.
func TestAStallOfElevenSecondsChangesNoVerdict(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for the stall")
	}
	t.Parallel()
	hostile := must.Get(conformance.Parse("test", []byte("protocol nats-frames\nsend \"FATAL\\r\\n\"\n"), runner.Protocols()...))
	for word, scenario := range map[string]*conformance.Scenario{
		"UNSUB": written("stream kind=kv; kv put a")[0], "FATAL": hostile,
		"PUB $JS.ACK": written("publish a count=2; consumer c ack-wait=500ms; pull c batch=2; nak c 1 delay=200ms; pull c batch=2")[0],
		"HPUB":        written("stream allow-ttl=true marker-ttl=1s; publish a ttl=1s; publish b")[0],
	} {
		t.Run(word, func(t *testing.T) {
			t.Parallel()
			pidFile := filepath.Join(t.TempDir(), "pid")
			session := must.Get(runner.Open(t.Context(), must.Get(nats.Linked(fmt.Sprintf("pid_file: %q", pidFile)))))
			stalled := false
			outcomes := must.Get(session.Play(t.Context(), []*conformance.Scenario{scenario}, tracing(func(frame conformance.Frame) {
				if !stalled && bytes.HasPrefix(frame.Bytes, []byte(word)) {
					pid := must.Get(strconv.Atoi(string(must.Get(os.ReadFile(pidFile)))))
					stalled = syscall.Kill(pid, syscall.SIGSTOP) == nil
					time.AfterFunc(11*time.Second, func() { _ = syscall.Kill(pid, syscall.SIGCONT) })
				}
			})))
			if !stalled || outcomes[0].Verdict != conformance.Pass {
				t.Errorf("stalled: %v; got %+v", stalled, outcomes[0])
			}
		})
	}
}

// Some of its calls wait for 20 s on a connection that is gone.
func TestAnInterruptDoesNotWaitForNatsGo(t *testing.T) {
	t.Parallel()
	session := must.Get(runner.Open(t.Context(), must.Get(nats.Running(startServer(t, &server.Options{JetStream: true}).ClientURL(), nats.Access{}))))
	scenarios := written("stream kind=object; object put a")
	for last, interrupted := 1, true; interrupted; last++ {
		ctx, interrupt := context.WithCancel(t.Context())
		frames, at := 0, time.Time{}
		_, err := session.Play(ctx, scenarios, tracing(func(frame conformance.Frame) {
			if frame.Client != "nats.go" {
				return
			}
			if frames++; frames == last {
				at = time.Now()
				interrupt()
			}
		}))
		if interrupt(); err != nil && time.Since(at) > 15*time.Second {
			t.Errorf("an interrupt at frame %d took %s", last, time.Since(at))
		}
		interrupted = err != nil
	}
}
