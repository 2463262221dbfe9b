package couchbase_test

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/reference"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
	"github.com/conform/conform/runner/couchbase"
	"github.com/conform/conform/runner/target"
)

func TestTroubleAtTheStartGivesOneMessage(t *testing.T) {
	t.Parallel()
	for name, trouble := range map[string]struct {
		server reference.Options
		spoil  func(*server, *couchbase.Options)
		want   string
	}{
		"wrong password": {
			spoil: func(_ *server, o *couchbase.Options) { o.Password += "x" },
			want:  "rejected the user name or password; check CB_USERNAME and CB_PASSWORD",
		},
		"wrong password for the remote": {
			spoil: func(_ *server, o *couchbase.Options) { o.Remote, o.RemotePassword = o.URL, o.Password+"x" },
			want:  "--remote: ",
		},
		"missing privilege": {
			spoil: func(_ *server, o *couchbase.Options) { o.Username = "reader" },
			want:  `user "reader" lacks privileges (cluster.buckets!create, `,
		},
		"too little quota": {
			server: reference.Options{QuotaMB: 1150},
			spoil:  func(*server, *couchbase.Options) {},
			want:   "the kit needs 200 MiB on each node for its buckets, and 126 MiB is free",
		},
		"untrusted certificate": {
			server: reference.Options{TLS: true},
			spoil:  func(_ *server, o *couchbase.Options) { o.CAFile = "" },
			want:   "is not trusted; give the cluster's CA certificate with --ca-file",
		},
		"another cluster's certificate": {
			server: reference.Options{TLS: true},
			spoil: func(s *server, o *couchbase.Options) {
				o.CAFile = serve(s.t, reference.Options{TLS: true}).options().CAFile
			},
			want: "is not trusted",
		},
		"the management port for the KV port": {
			spoil: func(s *server, o *couchbase.Options) {
				o.URL = strings.Replace(s.ManagementURL, "http", "couchbase", 1)
			},
			want: "does not answer as the KV port",
		},
		"refused port": {
			spoil: func(s *server, _ *couchbase.Options) { s.stop() },
			want:  "refused the connection",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, trouble.server)
			options := s.options()
			trouble.spoil(s, &options)
			report := run(t, newTarget(t, options), quickCase)
			if got := report.Targets[0].Error; !strings.Contains(got, trouble.want) || strings.Contains(got, "\n") || len(report.Cases) > 0 {
				t.Errorf("got %q and %d cases, want one line with %q", got, len(report.Cases), trouble.want)
			}
		})
	}
}

func TestRoomForTwoBucketsIsEnough(t *testing.T) {
	t.Parallel()
	s := serve(t, reference.Options{QuotaMB: 1224})
	if skipped := checkPassed(t, run(t, newTarget(t, s.options()), "dcp/rollback-loop/{ephemeral,persistent}", quickCase, "xdcr/documents/existing")); len(skipped) > 0 {
		t.Errorf("skipped: %v", skipped)
	}
}

// runUntilMidway plays the quick case and the waiting one, and does something once
// the first has passed and the second is replicating.
func (s *server) runUntilMidway(ctx context.Context, do func()) (report *results.Report) {
	s.t.Helper()
	options := s.options()
	options.AllowClusterChanges, options.AllowMalformed = true, true
	live := newTarget(s.t, options)
	firstDone, finished := make(chan struct{}), make(chan struct{})
	announce := sync.OnceFunc(func() { close(firstDone) })
	suite := append(scenarios(s.t, quickCase), s.parse(waitingScenario))
	go func() {
		defer close(finished)
		defer announce()
		report = runner.Run(ctx, []target.Target{live}, suite, runner.Options{Progress: func(p runner.Progress) {
			if p.Done > 0 {
				announce()
			}
		}})
	}()
	<-firstDone
	s.awaitReplication()
	do()
	<-finished
	return report
}

func TestResultsOutliveTheServer(t *testing.T) {
	t.Parallel()
	s := serve(t, reference.Options{Nodes: 2})
	report := s.runUntilMidway(t.Context(), s.stop)
	message, advice, _ := strings.Cut(report.Targets[0].Error, "\n")
	if !strings.HasPrefix(message, "the cluster was lost in mid-run: ") || !strings.HasSuffix(advice, "conform clean --target "+s.CouchbaseURL) || strings.Contains(advice, "\n") {
		t.Errorf("got %q", report.Targets[0].Error)
	}
	if len(report.Cases) != 2 || report.Cases[0].Verdict != conformance.Pass || report.Cases[1].Verdict != conformance.Error {
		t.Errorf("want a pass and an error; got %+v", report.Cases)
	}
}
