package nats_test

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	natsgo "github.com/nats-io/nats.go"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
	"github.com/conform/conform/runner/nats"
)

// written takes scenarios with semicolons between their steps.
func written(all ...string) (scenarios []*conformance.Scenario) {
	for _, steps := range all {
		scenario := must.Get(conformance.Parse("test", []byte("protocol jetstream\n"+strings.ReplaceAll(steps, ";", "\n")), runner.Protocols()...))
		scenario.Name, scenarios = steps, append(scenarios, scenario)
	}
	return scenarios
}

func play(t *testing.T, on target.Target, all ...string) *results.Report {
	t.Helper()
	return runner.Run(t.Context(), []target.Target{on}, written(all...), runner.Options{})
}

func wantVerdicts(t *testing.T, report *results.Report, want ...conformance.Verdict) {
	t.Helper()
	if len(report.Cases) != len(want) || report.Targets[0].Error != "" {
		t.Fatalf("%d cases ran; error %q", len(report.Cases), report.Targets[0].Error)
	}
	for i, c := range report.Cases {
		if c.Verdict != want[i] {
			t.Fatalf("%s: got %s, want %s: %s", c.Name, c.Verdict, want[i], c.Explain())
		}
	}
}

// configured starts a server from lines as --server-setting takes them.
func configured(t *testing.T, jetStream bool, lines ...string) *server.Server {
	t.Helper()
	var outside, inside string
	for _, line := range lines {
		if rest, ok := strings.CutPrefix(line, "jetstream."); ok {
			inside += rest + "\n"
		} else {
			outside += line + "\n"
		}
	}
	if jetStream {
		outside += "jetstream {\n" + inside + "}\n"
	}
	return startServer(t, must.Get(server.ProcessConfigFile(writeFile(t, "nats.conf", []byte(outside)))))
}

func account(limits string) []string {
	return []string{"accounts: {A: {jetstream: {" + limits + "}, users: [{user: a, password: a}]}}", "no_auth_user: a"}
}

// certificate returns the files of one for the loopback address.
func certificate(t *testing.T) (certFile, keyFile string) {
	t.Helper()
	lender := httptest.NewTLSServer(nil)
	lender.Close()
	key := must.Get(x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey))
	return writeFile(t, "cert.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw})),
		writeFile(t, "key.pem", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
}

// sampler has more scenarios than any of the limits below has room for.
var sampler = []string{
	"publish a id=x; publish a id=x; expect duplicate=true",
	"publish a count=300; update max-msgs=500; purge keep=299",
	"stream kind=kv; kv put a; kv delete a; kv purge-deletes",
	"stream kind=object; object put a",
	"publish a; stepdown", "publish b",
	"stream storage=memory; publish a",
}

// wantSampler takes the words that explain each skip, or "" for a pass.
func wantSampler(t *testing.T, on target.Target, skip func(steps string) string) {
	t.Helper()
	report := play(t, on, sampler...)
	if len(report.Cases) != len(sampler) || report.Targets[0].Error != "" {
		t.Fatalf("%d cases ran; error %q", len(report.Cases), report.Targets[0].Error)
	}
	for _, c := range report.Cases {
		want, words := conformance.Pass, ""
		if skip != nil && skip(c.Name) != "" {
			want, words = conformance.Skipped, skip(c.Name)
		}
		if c.Verdict != want || !strings.Contains(c.Reason, words) {
			t.Errorf("%s: got %s, want %s %s: %s", c.Name, c.Verdict, want, words, c.Explain())
		}
	}
}

func skipping(reason string, with bool, words ...string) func(string) string {
	return func(steps string) string {
		if slices.ContainsFunc(words, func(word string) bool { return strings.Contains(steps, word) }) == with {
			return reason
		}
		return ""
	}
}

func TestServersAsOperatorsSetThemUpGetAVerdict(t *testing.T) {
	t.Parallel()
	certFile, keyFile := certificate(t)
	for name, setup := range map[string]struct {
		settings []string
		skip     func(string) string
	}{
		"a short duplicate window": {[]string{"jetstream.limits: {duplicate_window: 90s}"}, nil},
		"max_bytes is required":    {account("max_bytes_required: true, max_file: 200KB, max_mem: 200KB"), nil},
		"small streams only":       {account("max_bytes_required: true, disk_max_stream_bytes: 30KB"), skipping("max stream bytes", true, "count=300")},
		"five streams":             {account("max_streams: 5"), nil},
		"few consumers":            {account("max_consumers: 2, max_ack_pending: 1"), nil},
		"no memory":                {[]string{"jetstream.max_memory_store: 0"}, skipping("insufficient memory", true, "memory")},
		"no files for the account": {account("max_file: 0, max_mem: 1MB"), skipping("insufficient storage", false, "memory")},
		"a leaf port":              {[]string{"leafnodes: {listen: '127.0.0.1:-1'}"}, nil},
		"a domain":                 {[]string{"jetstream.domain: edge"}, nil},
		"small payloads":           {[]string{"max_payload: 1024"}, nil},
		"tiny payloads":            {[]string{"max_payload: 100"}, skipping("max_payload", false)},
		"three connections":        {[]string{"max_connections: 3"}, nil},
		"handshake first":          {[]string{fmt.Sprintf("tls: {cert_file: %q, key_file: %q, handshake_first: true, timeout: 60}", certFile, keyFile)}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := configured(t, true, append(setup.settings, "server_name: named")...)
			wantSampler(t, must.Get(nats.Running(s.ClientURL(), nats.Access{CAFile: certFile})), setup.skip)
			if left := must.Get(s.Jsz(nil)).Streams; left > 0 {
				t.Errorf("%d streams are left", left)
			}
			if !testing.Short() {
				wantSampler(t, must.Get(nats.Linked(setup.settings...)), setup.skip)
			}
		})
	}
}

func TestAWindowTooShortForTheScenarioSkipsIt(t *testing.T) {
	t.Parallel()
	on := must.Get(nats.Running(configured(t, true, "jetstream.limits: {duplicate_window: 100ms}").ClientURL(), nats.Access{}))
	session := must.Get(runner.Open(t.Context(), on))
	dawdle := func(frame conformance.Frame) {
		if strings.Contains(string(frame.Bytes), "dawdle") && !frame.FromServer {
			time.Sleep(200 * time.Millisecond)
		}
	}
	hooks := runner.Hooks{Trace: func(int) func(conformance.Frame) { return dawdle }}
	outcome := must.Get(session.Play(t.Context(), written("publish a id=x; publish dawdle id=x; expect duplicate=true"), hooks))[0]
	if outcome.Verdict != conformance.Skipped || !strings.Contains(outcome.Reason, "window of more than 100ms") {
		t.Errorf("got %+v", outcome)
	}
}

func TestStreamsThatOthersHoldCountAgainstTheLimit(t *testing.T) {
	t.Parallel()
	s := configured(t, true, account("max_streams: 2")...)
	addStream(t, s, natsgo.StreamConfig{Name: "orders"})
	wantSampler(t, must.Get(nats.Running(s.ClientURL(), nats.Access{})), nil)

	addStream(t, s, natsgo.StreamConfig{Name: "invoices"})
	report := play(t, must.Get(nats.Running(s.ClientURL(), nats.Access{})), "publish a")
	if wantVerdicts(t, report, conformance.Error); !strings.Contains(report.Cases[0].Reason, "maximum number of streams") {
		t.Errorf("got %q", report.Cases[0].Reason)
	}
}

func TestAnExhaustedQuotaIsNoFinding(t *testing.T) {
	t.Parallel()
	on := must.Get(nats.Running(configured(t, true, account("max_file: 300, max_mem: 300")...).ClientURL(), nats.Access{}))
	report := play(t, on, "publish a count=20", "publish a", "stream kind=kv; kv put a; kv put b; kv put c; kv put d; kv put e; kv put f", "stream storage=memory; publish a count=20")
	wantVerdicts(t, report, conformance.Error, conformance.Pass, conformance.Error, conformance.Error)
	if reason := report.Cases[0].Reason; !strings.Contains(reason, "resource limits exceeded for account") {
		t.Errorf("got %q", reason)
	}
}

func TestAnAccountWithOnlyATierForOneReplica(t *testing.T) {
	t.Parallel()
	s, creds := underOperator(t, func(limits *jwt.OperatorLimits) {
		limits.JetStreamTieredLimits = jwt.JetStreamTieredLimits{"R1": {DiskStorage: 1 << 20, Streams: 3, Consumer: jwt.NoLimit, MaxBytesRequired: true}}
	})
	wantSampler(t, must.Get(nats.Running(s.ClientURL(), nats.Access{CredsFile: creds})), skipping("insufficient memory", true, "memory"))
}

func TestAClusterWithRoomForOneReplicatedStreamAndNoneInMemory(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts clusters")
	}
	t.Parallel()
	on := must.Get(nats.Linked("jetstream.limits: {max_ha_assets: 1}", "max_memory_store: 0", "leafnodes: {port: 7422}"))
	report := play(t, on, "stream replicas=3; publish a", "stream replicas=3; publish b", "stream replicas=3 storage=memory; publish a")
	wantVerdicts(t, report, conformance.Pass, conformance.Pass, conformance.Skipped)
}

func TestADomainBehindALeaf(t *testing.T) {
	t.Parallel()
	remote := func(domain string) string {
		hub := configured(t, true, "jetstream.domain: "+domain, "leafnodes: {listen: '127.0.0.1:-1'}")
		return fmt.Sprintf("{url: 'nats://%s'}", net.JoinHostPort("127.0.0.1", fmt.Sprint(must.Get(hub.Varz(nil)).LeafNode.Port)))
	}
	leafTo := func(remotes ...string) string {
		leaf := configured(t, false, "leafnodes: {remotes: ["+strings.Join(remotes, ", ")+"]}")
		own := must.Get(natsgo.Connect(leaf.ClientURL()))
		defer own.Close()
		for _, domain := range []string{"east", "west"}[:len(remotes)] {
			must.See(t, "the domain "+domain, func() bool { _, err := own.Request("$JS."+domain+".API.INFO", nil, time.Second); return err == nil })
		}
		return leaf.ClientURL()
	}
	one := leafTo(remote("east"))
	wantSampler(t, must.Get(nats.Running(one, nats.Access{})), nil)
	wantTrouble(t, runAt(t, one, nats.Access{Domain: "north"}), `no JetStream domain called "north"`)

	two := leafTo(remote("east"), remote("west"))
	report := runAt(t, two, nats.Access{Domain: "west"})
	if wantPass(t, report); !slices.Equal(report.Targets[0].Flags, []string{"--js-domain", "west"}) {
		t.Errorf("a replay would get %q", report.Targets[0].Flags)
	}
}
