package couchbase_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/google/go-cmp/cmp"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/reference"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
	"github.com/conform/conform/runner/couchbase"
	"github.com/conform/conform/runner/target"
)

// The password needs escaping in a form, and has a start that survives that.
const (
	passwordStart = "open-sesame"
	password      = passwordStart + " &=%/7"

	patience = time.Minute

	alternatePath = "/node/controller/setupAlternateAddresses/external"
)

// server is the reference on loopback, which the target takes for a cluster.
type server struct {
	*reference.Server
	t    *testing.T
	stop func()
}

func serve(t *testing.T, options reference.Options) *server {
	t.Helper()
	options.Password = password
	started, err := reference.Serve(options)
	if err != nil {
		t.Fatal(err)
	}
	s := &server{started, t, sync.OnceFunc(started.Close)}
	t.Cleanup(s.stop)
	return s
}

func (s *server) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// options trusts the server's certificate, if it has one.
func (s *server) options() couchbase.Options {
	options := couchbase.Options{URL: s.CouchbaseURL, Username: s.Username, Password: s.Password}
	if s.CACertificate != nil {
		options.CAFile = filepath.Join(s.t.TempDir(), "ca.pem")
		s.must(os.WriteFile(options.CAFile, s.CACertificate, 0o600))
	}
	return options
}

// call makes a request as an administrator would, and decodes any reply.
func (s *server) call(method, path string, form url.Values, reply any) {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.ManagementURL+path, strings.NewReader(form.Encode()))
	s.must(err)
	request.SetBasicAuth(s.Username, s.Password)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := http.DefaultClient.Do(request)
	s.must(err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && reply != nil {
		err = json.Unmarshal(body, reply)
	}
	if err != nil || response.StatusCode >= http.StatusMultipleChoices {
		s.t.Fatalf("%s %s: status %d, error %v: %s", method, path, response.StatusCode, err, body)
	}
}

// inventory is all that a run could leave behind or disturb.
type inventory struct {
	Buckets    []struct{ Name, UUID string }
	References []struct{ Name, Hostname string }
	Tasks      []struct{ Type, ID string }
	Services   struct {
		Nodes []struct{ AlternateAddresses any } `json:"nodesExt"`
	}
}

func (s *server) inventory() (found inventory) {
	s.t.Helper()
	s.call(http.MethodGet, "/pools/default/buckets?skipMap=true", nil, &found.Buckets)
	s.call(http.MethodGet, "/pools/default/remoteClusters", nil, &found.References)
	s.call(http.MethodGet, "/pools/default/tasks", nil, &found.Tasks)
	s.call(http.MethodGet, "/pools/default/nodeServices", nil, &found.Services)
	return found
}

// remember returns a check that the server is again as it is now.
func (s *server) remember() (checkRestored func()) {
	before := s.inventory()
	return func() {
		s.t.Helper()
		if diff := cmp.Diff(before, s.inventory()); diff != "" {
			s.t.Errorf("the cluster has changed (-before +after):\n%s", diff)
		}
	}
}

func newTarget(t *testing.T, options couchbase.Options) target.Target {
	t.Helper()
	live, err := couchbase.New(options)
	if err != nil {
		t.Fatal(err)
	}
	couchbase.Hurry(live)
	return live
}

func scenarios(t *testing.T, globs ...string) (selected []*conformance.Scenario) {
	t.Helper()
	suite, err := runner.Load()
	if err != nil {
		t.Fatal(err)
	}
	for _, glob := range globs {
		matching := slices.DeleteFunc(slices.Clone(suite), func(s *conformance.Scenario) bool { return !doublestar.MatchUnvalidated(glob, s.Name) })
		if len(matching) == 0 {
			t.Fatalf("no scenario matches %s", glob)
		}
		for _, scenario := range matching {
			// The reference needs no minute before it pushes to its peers.
			hurried := *scenario
			hurried.Steps = slices.Clone(scenario.Steps)
			if at := slices.Index(hurried.Steps, conformance.Step(xdcr.Wait{For: time.Minute})); at >= 0 {
				hurried.Steps[at] = xdcr.Wait{For: time.Millisecond}
			}
			selected = append(selected, &hurried)
		}
	}
	return selected
}

func (s *server) parse(steps string) *conformance.Scenario {
	s.t.Helper()
	scenario, err := conformance.Parse("written.scn", []byte(steps), runner.Protocols()...)
	s.must(err)
	return scenario
}

func runWith(ctx context.Context, t *testing.T, live target.Target, options runner.Options, globs ...string) *results.Report {
	t.Helper()
	report := runner.Run(ctx, []target.Target{live}, scenarios(t, globs...), options)
	if encoded, err := json.Marshal(report); err != nil || strings.Contains(string(encoded), passwordStart) {
		t.Errorf("the report holds the password, or cannot be encoded: %v", err)
	}
	return report
}

func run(t *testing.T, live target.Target, globs ...string) *results.Report {
	t.Helper()
	return runWith(t.Context(), t, live, runner.Options{}, globs...)
}

// checkPassed returns the reasons of the cases that were skipped instead.
func checkPassed(t *testing.T, report *results.Report) (skipped map[string]string) {
	t.Helper()
	if trouble := report.Targets[0].Error; trouble != "" {
		t.Fatal(trouble)
	}
	skipped = map[string]string{}
	for _, c := range report.Cases {
		switch {
		case c.Verdict == conformance.Skipped && c.Reason != "":
			skipped[c.Name] = c.Reason
		case c.Verdict != conformance.Pass:
			t.Error(describe(c))
		}
	}
	if len(skipped) == len(report.Cases) {
		t.Errorf("nothing ran: %v", skipped)
	}
	return skipped
}

func describe(c results.Case) string {
	description := fmt.Sprintf("%s: %s %s", c.Name, c.Verdict, c.Reason)
	for _, finding := range c.Findings {
		description += fmt.Sprintf("\n  %s: %s", finding.Rule, finding.Message)
	}
	return description
}

// once plays a race a single time.
type once struct{ target.Target }

func (o once) Plan(scenario *conformance.Scenario) target.Plan {
	plan := o.Target.Plan(scenario)
	plan.Attempts = 1
	return plan
}
