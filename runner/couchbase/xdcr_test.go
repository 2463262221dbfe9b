package couchbase_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/reference"
	"github.com/conform/conform/runner/couchbase"
)

// These tests give the reference the habits of a real goxdcr.

const createPath = "/controller/createReplication"

// behind serves a cluster whose REST requests all go to a function.
func behind(t *testing.T, options reference.Options, handle func(w http.ResponseWriter, r *http.Request, api http.Handler)) *server {
	t.Helper()
	options.VBuckets = 8
	options.Front = func(_ int, api http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handle(w, r, api) })
	}
	return serve(t, options)
}

func TestReplicationsAreCreatedInTurn(t *testing.T) {
	t.Parallel()
	var worker sync.Mutex
	s := behind(t, reference.Options{}, func(w http.ResponseWriter, r *http.Request, api http.Handler) {
		if r.URL.Path == createPath {
			if !worker.TryLock() {
				return
			}
			time.Sleep(300 * time.Millisecond)
			worker.Unlock()
		}
		api.ServeHTTP(w, r)
	})
	checkPassed(t, run(t, newTarget(t, s.options()), "xdcr/documents/{existing,metadata,transaction-xattr}"))
}

func TestADroppedRequestIsNoSuccess(t *testing.T) {
	t.Parallel()
	for _, dropped := range []string{"/pools/default/remoteClusters", createPath, "/settings/replications/"} {
		s := behind(t, reference.Options{}, func(w http.ResponseWriter, r *http.Request, api http.Handler) {
			if r.Method != http.MethodPost || !strings.HasPrefix(r.URL.Path, dropped) {
				api.ServeHTTP(w, r)
			}
		})
		c := run(t, newTarget(t, s.options()), "xdcr/backfill/added-while-paused").Cases[0]
		if c.Verdict != conformance.Error || !strings.Contains(c.Reason, dropped) || !strings.Contains(c.Reason, "the reply is empty") {
			t.Errorf("%s: got %s", dropped, describe(c))
		}
	}
}

func TestMetricsThatAreMissingOrNeverShowAPauseDoNoHarm(t *testing.T) {
	t.Parallel()
	var pages atomic.Int32
	s := behind(t, reference.Options{}, func(w http.ResponseWriter, r *http.Request, api http.Handler) {
		if r.URL.Path != "/metrics" {
			api.ServeHTTP(w, r)
		} else if pages.Add(1)%2 == 0 {
			page := httptest.NewRecorder()
			api.ServeHTTP(page, r)
			_, _ = strings.NewReplacer(`"Paused"} 1`, `"Paused"} 0`, `"Running"} 0`, `"Running"} 1`).WriteString(w, page.Body.String())
		}
	})
	checkPassed(t, run(t, newTarget(t, s.options()), "xdcr/checkpoints/pause-stops-writes"))
}

func TestBucketsOutliveTheirReplicationOnEveryNode(t *testing.T) {
	t.Parallel()
	var (
		mu        sync.Mutex
		lastPage  string
		lingering int
		cancelled bool
	)
	s := behind(t, reference.Options{}, func(w http.ResponseWriter, r *http.Request, api http.Handler) {
		if r.Method == http.MethodPost {
			// The cluster calls itself meanwhile.
			api.ServeHTTP(w, r)
			return
		}
		mu.Lock()
		defer mu.Unlock()
		switch path := r.URL.Path; {
		case path == "/metrics" && lingering > 0:
			lingering--
			_, _ = io.WriteString(w, lastPage)
			return
		case path == "/metrics":
			page := httptest.NewRecorder()
			api.ServeHTTP(page, r)
			lastPage = page.Body.String()
		case strings.HasPrefix(path, "/controller/cancelXDCR/"):
			lingering, cancelled = 3, true
		case r.Method == http.MethodDelete && strings.Contains(path, "/buckets/") && (lingering > 0 || !cancelled):
			t.Errorf("%s came while the node still ran the replication", path)
		}
		api.ServeHTTP(w, r)
	})
	defer s.remember()()
	checkPassed(t, run(t, newTarget(t, s.options()), "xdcr/documents/existing"))
}

func TestARunStopsWhenNoReplicationStarts(t *testing.T) {
	t.Parallel()
	var created atomic.Int32
	// The quota leaves room for one case at a time.
	s := behind(t, reference.Options{QuotaMB: 1224}, func(w http.ResponseWriter, r *http.Request, api http.Handler) {
		if r.URL.Path == createPath {
			created.Add(1)
			r.URL.RawQuery = "pauseRequested=true"
		}
		api.ServeHTTP(w, r)
	})
	defer s.remember()()
	live := newTarget(t, s.options())
	couchbase.AwaitStartFor(live, 100*time.Millisecond)
	report := run(t, live, "xdcr/{documents,filters}/*")
	if got := report.Targets[0].Error; !strings.HasPrefix(got, "giving up after 3 cases in a row: ") || created.Load() > 4 {
		t.Errorf("got %q after %d replications", got, created.Load())
	}
}
