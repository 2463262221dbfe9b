package couchbase_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/runid"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference"
	"github.com/conform/conform/runner"
	"github.com/conform/conform/runner/couchbase"
	"github.com/conform/conform/runner/target"
)

const quickCase = "dcp/purge/consumer-behind"

// waitingScenario outlasts any test.
const waitingScenario = "protocol xdcr\nreplicate\nwait 10m\n"

func (s *server) setAlternate() {
	s.call(http.MethodPut, alternatePath, url.Values{"hostname": {"localhost"}, "kv": {"31210"}, "mgmt": {"38091"}}, nil)
}

// awaitReplication returns once a run has made everything that it makes.
func (s *server) awaitReplication() {
	s.t.Helper()
	must.See(s.t, "a replication", func() bool {
		return slices.ContainsFunc(s.inventory().Tasks, func(task struct{ Type, ID string }) bool { return task.Type == "xdcr" })
	})
}

// userBucket is a client of a bucket that the kit did not make.
type userBucket struct {
	*server
	name   string
	client *kv.Client
}

// fill leaves documents and tombstones, which a stray purge would take.
func (s *server) fill(name string) userBucket {
	s.t.Helper()
	conn, err := new(net.Dialer).DialContext(s.t.Context(), "tcp", s.KVAddresses[0])
	s.must(err)
	b := userBucket{s, name, kv.New(conn, kv.Options{Clock: wire.RealTime{}, Timeout: patience})}
	s.t.Cleanup(b.client.Close)
	s.must(b.client.Open(s.t.Context(), kv.Login{Username: s.Username, Password: s.Password, Bucket: name}))
	for vbucket := range uint16(userVBuckets) {
		_, err := b.client.Set(s.t.Context(), kv.Address{VBucket: vbucket, Key: "gone"}, mcbp.Store{}, nil)
		s.must(err)
		_, err = b.client.Delete(s.t.Context(), kv.Address{VBucket: vbucket, Key: "gone"})
		s.must(err)
		_, err = b.client.Set(s.t.Context(), kv.Address{VBucket: vbucket, Key: "kept"}, mcbp.Store{}, fmt.Append(nil, vbucket))
		s.must(err)
	}
	return b
}

const userVBuckets = 16

// contents has the settings, the manifest, and each vbucket's seqnos and document.
func (b userBucket) contents() []any {
	b.t.Helper()
	var settings map[string]any
	var manifest any
	b.call(http.MethodGet, "/pools/default/buckets/"+b.name, nil, &settings)
	b.call(http.MethodGet, "/pools/default/buckets/"+b.name+"/scopes", nil, &manifest)
	delete(settings, "rev")
	contents := []any{settings, manifest}
	for vbucket := range uint16(userVBuckets) {
		seqnos, err := b.client.Stats(b.t.Context(), fmt.Sprint("vbucket-seqno ", vbucket))
		b.must(err)
		document, err := b.client.Get(b.t.Context(), kv.Address{VBucket: vbucket, Key: "kept"})
		b.must(err)
		contents = append(contents, seqnos, document.CAS, string(document.Extras), string(document.Value))
	}
	return contents
}

func TestWhatWasThereIsUntouched(t *testing.T) {
	t.Parallel()
	s := serve(t, reference.Options{VBuckets: userVBuckets})
	s.call(http.MethodPost, "/pools/default/buckets", url.Values{"name": {"conform-orders"}, "ramQuotaMB": {"100"}}, nil)
	s.setAlternate()
	defer s.remember()()
	buckets := []userBucket{s.fill("conform-orders"), s.fill("ephemeral")}
	before := [][]any{buckets[0].contents(), buckets[1].contents()}

	options := s.options()
	options.AllowClusterChanges = true
	if skipped := checkPassed(t, run(t, newTarget(t, options), quickCase, "dcp/rollback-loop/ephemeral", "xdcr/lost-cr/either-write")); len(skipped) > 0 {
		t.Errorf("skipped: %v", skipped)
	}
	if left := clean(t, s.options()); len(left) > 0 {
		t.Errorf("clean found %q", left)
	}
	for i, bucket := range buckets {
		if diff := cmp.Diff(before[i], bucket.contents()); diff != "" {
			t.Errorf("bucket %s has changed (-before +after):\n%s", bucket.name, diff)
		}
	}
}

func TestTheProxyNeedsPermission(t *testing.T) {
	t.Parallel()
	s := serve(t, reference.Options{})
	skipped := checkPassed(t, run(t, newTarget(t, s.options()), "xdcr/lost-cr/{either-write,winner-first}"))
	if len(skipped) != 1 || !strings.Contains(skipped["xdcr/lost-cr/either-write"], "--allow-cluster-changes") {
		t.Errorf("skipped: %v", skipped)
	}
}

func TestAReferenceThatIsThereIsNotUsed(t *testing.T) {
	t.Parallel()
	s := serve(t, reference.Options{})
	s.call(http.MethodPost, "/pools/default/remoteClusters", url.Values{
		"name": {"backup"}, "hostname": {strings.TrimPrefix(s.ManagementURL, "http://")}, "username": {s.Username}, "password": {s.Password},
	}, nil)
	defer s.remember()()
	skipped := checkPassed(t, run(t, newTarget(t, s.options()), quickCase, "xdcr/documents/metadata"))
	if reason := skipped["xdcr/documents/metadata"]; !strings.Contains(reason, `"backup"`) || !strings.Contains(reason, "--remote") {
		t.Errorf("skipped for %q", reason)
	}
}

func TestAnInterruptedRunRestoresEverything(t *testing.T) {
	t.Parallel()
	s := serve(t, reference.Options{Nodes: 2})
	s.setAlternate()
	defer s.remember()()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	report := s.runUntilMidway(ctx, interrupt)
	if !report.Interrupted || report.Targets[0].Error != "" || len(report.Cases) != 1 || report.Cases[0].Verdict != conformance.Pass {
		t.Errorf("want the one finished case and no error; got %+v, %+v", report.Targets, report.Cases)
	}
}

// abandonRun leaves a run standing midway, as if its process had been killed.
func abandonRun(s *server) {
	s.t.Helper()
	options := s.options()
	options.AllowClusterChanges = true
	session, err := runner.Open(s.t.Context(), newTarget(s.t, options))
	s.must(err)
	ctx, stop := context.WithCancel(s.t.Context())
	suite := []*conformance.Scenario{s.parse(waitingScenario)}
	var playing sync.WaitGroup
	playing.Go(func() { _, _ = session.Play(ctx, suite, runner.Hooks{}) })
	s.t.Cleanup(func() { stop(); playing.Wait(); _ = session.Close() })
	s.awaitReplication()
}

func clean(t *testing.T, options couchbase.Options) (removed []string) {
	t.Helper()
	live := newTarget(t, options)
	leftovers, err := live.(target.Cleaner).Leftovers(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	for _, leftover := range leftovers {
		if err := leftover.Remove(t.Context()); err != nil {
			t.Errorf("removing the %s: %v", leftover.What, err)
		}
		kind, _, _ := strings.Cut(leftover.What, " ")
		removed = append(removed, kind)
	}
	if err := live.Close(); err != nil {
		t.Error(err)
	}
	return removed
}

func TestCleanUndoesAKilledRun(t *testing.T) {
	t.Parallel()
	s := serve(t, reference.Options{Nodes: 2})
	s.setAlternate()
	defer s.remember()()
	abandonRun(s)
	if diff := cmp.Diff([]string{"proxy's", "replication", "bucket", "bucket", "remote"}, clean(t, s.options())); diff != "" {
		t.Errorf("removed (-want +got):\n%s", diff)
	}
}

func TestCleanKeepsAnAddressThatWasSetSince(t *testing.T) {
	t.Parallel()
	s := serve(t, reference.Options{})
	s.setAlternate()
	defer s.remember()()
	s.call(http.MethodDelete, alternatePath, nil, nil)
	abandonRun(s)
	s.setAlternate()
	clean(t, s.options())
}

func TestCleanRemovesABucketOfAnyRole(t *testing.T) {
	t.Parallel()
	s := serve(t, reference.Options{VBuckets: userVBuckets})
	defer s.remember()()
	for _, role := range []string{"dcp", "frames", "source", "target"} {
		s.call(http.MethodPost, "/pools/default/buckets", url.Values{"name": {"conform-" + runid.Hex.New() + "-" + role + "-1"}, "ramQuotaMB": {"100"}}, nil)
	}
	clean(t, s.options())
}

func (s *server) addBucket(name, megabytes, replicas string) {
	s.call(http.MethodPost, "/pools/default/buckets", url.Values{"name": {name}, "ramQuotaMB": {megabytes}, "replicaNumber": {replicas}}, nil)
}

// replicate makes a reference and a replication, and the buckets for it.
func (s *server) replicate(prefix, megabytes string) {
	s.addBucket(prefix+"-source-1", megabytes, "1")
	s.addBucket(prefix+"-target-2", megabytes, "1")
	s.call(http.MethodPost, "/pools/default/remoteClusters", url.Values{
		"name": {prefix + "-remote-3"}, "hostname": {strings.TrimPrefix(s.ManagementURL, "http://")}, "username": {s.Username}, "password": {s.Password},
	}, nil)
	s.call(http.MethodPost, "/controller/createReplication", url.Values{
		"fromBucket": {prefix + "-source-1"}, "toCluster": {prefix + "-remote-3"}, "toBucket": {prefix + "-target-2"}, "replicationType": {"continuous"},
	}, nil)
}

func TestCleanSparesWhatOnlyHasANameLikeTheKits(t *testing.T) {
	t.Parallel()
	s := serve(t, reference.Options{VBuckets: userVBuckets})
	s.addBucket("conform-202601011200-dcp-1", "100", "1")
	s.addBucket("conform-deadbeefcafe-undo-1", "128", "0")
	s.replicate("conform-0123456789ab", "128")
	defer s.remember()()
	if removed := clean(t, s.options()); len(removed) > 0 {
		t.Errorf("removed %q", removed)
	}
}

func TestCleanRemovesWhatTheFirstReleaseLeft(t *testing.T) {
	t.Parallel()
	s := serve(t, reference.Options{VBuckets: userVBuckets})
	defer s.remember()()
	s.addBucket("conform-5f0c2a91d3e7-dcp-1", "100", "0")
	s.replicate("conform-9b41e07ac5d2", "100")
	clean(t, s.options())
}
