package nats_test

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
	"github.com/conform/conform/runner/nats"
)

const secret = "s3cr3t-word"

func startServer(t *testing.T, options *server.Options) *server.Server {
	t.Helper()
	options.Host, options.Port, options.StoreDir, options.NoSigs = "127.0.0.1", server.RANDOM_PORT, t.TempDir(), true
	s := must.Get(server.NewServer(options))
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	if !s.ReadyForConnections(time.Minute) {
		t.Fatal("the server did not start")
	}
	return s
}

func writeFile(t *testing.T, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, data, 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

// run plays built-in scenarios, and checks that no secret reaches the report.
func run(t *testing.T, on target.Target, names ...string) *results.Report {
	t.Helper()
	scenarios := slices.DeleteFunc(must.Get(runner.Load()), func(s *conformance.Scenario) bool {
		return !slices.Contains(names, strings.TrimPrefix(s.Name, "jetstream/"))
	})
	if len(scenarios) != len(names) {
		t.Fatalf("found %d of %q", len(scenarios), names)
	}
	report := runner.Run(t.Context(), []target.Target{on}, scenarios, runner.Options{})
	if strings.Contains(string(must.Get(json.Marshal(report))), secret) {
		t.Error("the report holds the secret")
	}
	return report
}

func wantPass(t *testing.T, report *results.Report) {
	t.Helper()
	if len(report.Cases) == 0 || report.Targets[0].Error != "" {
		t.Fatalf("%d cases ran; error %q", len(report.Cases), report.Targets[0].Error)
	}
	for _, c := range report.Cases {
		if c.Verdict != conformance.Pass {
			t.Errorf("%s: %s", c.Name, c.Explain())
		}
	}
}

func wantTrouble(t *testing.T, report *results.Report, message string) {
	t.Helper()
	if got := report.Targets[0].Error; !strings.Contains(got, message) || strings.Contains(got, "\n") {
		t.Errorf("the message is %q, want one line with %q", got, message)
	}
}

func runAt(t *testing.T, url string, access nats.Access) *results.Report {
	t.Helper()
	return run(t, must.Get(nats.Running(url, access)), "purge/one-subject")
}

func TestRunningServerKeepsOnlyItsOwnStreams(t *testing.T) {
	t.Parallel()
	s := startServer(t, &server.Options{JetStream: true})
	for _, name := range []string{"conform_orders", "conform_abcdefghij_1_1"} {
		addStream(t, s, natsgo.StreamConfig{Name: name})
	}
	before := streamsOn(s)

	on := must.Get(nats.Running(s.ClientURL(), nats.Access{}))
	wantPass(t, run(t, on, "purge/one-subject", "messages/duplicate", "limits/lowered"))
	for _, c := range run(t, on, "purge/by-subject", "purge/every-kind-replicated").Cases {
		if c.Verdict != conformance.Skipped || !strings.HasPrefix(c.Reason, "needs ") {
			t.Errorf("%s: %s (%s)", c.Name, c.Verdict, c.Reason)
		}
	}
	if after := streamsOn(s); !slices.Equal(before, after) {
		t.Errorf("the streams were %q, and are %q", before, after)
	}
}

func TestPasswordAndToken(t *testing.T) {
	t.Parallel()
	withPassword := startServer(t, &server.Options{JetStream: true, Username: "kit", Password: secret}).Addr().String()
	wantPass(t, runAt(t, "nats://kit:"+secret+"@"+withPassword, nats.Access{}))
	wantTrouble(t, runAt(t, "nats://kit:not-"+secret+"@"+withPassword, nats.Access{}), "Authorization Violation")

	withToken := startServer(t, &server.Options{JetStream: true, Authorization: secret}).Addr().String()
	wantPass(t, runAt(t, "nats://"+secret+"@"+withToken, nats.Access{}))
	wantTrouble(t, runAt(t, "nats://"+withToken, nats.Access{}), "Authorization Violation; give NATS_USER")
}

// underOperator returns a server, and the credentials of an account with limits.
func underOperator(t *testing.T, limit func(*jwt.OperatorLimits)) (*server.Server, string) {
	t.Helper()
	operator, account, system := must.Get(nkeys.CreateOperator()), must.Get(nkeys.CreateAccount()), must.Get(nkeys.CreateAccount())
	user := must.Get(nkeys.CreateUser())
	resolver := &server.MemAccResolver{}
	for _, key := range []nkeys.KeyPair{account, system} {
		claims := jwt.NewAccountClaims(must.Get(key.PublicKey()))
		if key == account {
			limit(&claims.Limits)
		}
		if err := resolver.Store(claims.Subject, must.Get(claims.Encode(operator))); err != nil {
			t.Fatal(err)
		}
	}
	s := startServer(t, &server.Options{
		JetStream: true, AccountResolver: resolver, SystemAccount: must.Get(system.PublicKey()), TrustedKeys: []string{must.Get(operator.PublicKey())},
	})
	token := must.Get(jwt.NewUserClaims(must.Get(user.PublicKey())).Encode(account))
	return s, writeFile(t, "user.creds", must.Get(jwt.FormatUserConfig(token, must.Get(user.Seed()))))
}

func TestCredentialsFile(t *testing.T) {
	t.Parallel()
	s, creds := underOperator(t, func(limits *jwt.OperatorLimits) { limits.DiskStorage = jwt.NoLimit })
	wantPass(t, runAt(t, s.ClientURL(), nats.Access{CredsFile: creds}))

	if _, err := nats.Running(s.ClientURL(), nats.Access{CredsFile: writeFile(t, "notes.txt", []byte("hello"))}); err == nil || !strings.Contains(err.Error(), "notes.txt is not") {
		t.Errorf("a file that holds no credentials gave %v", err)
	}
}

func TestTLS(t *testing.T) {
	t.Parallel()
	authority, key := certificate(t)
	url := "tls://" + configured(t, true, fmt.Sprintf("tls: {cert_file: %q, key_file: %q, timeout: 60}", authority, key)).Addr().String()

	wantPass(t, runAt(t, url, nats.Access{CAFile: authority}))
	wantTrouble(t, runAt(t, url, nats.Access{}), "--ca-file")
	wantTrouble(t, runAt(t, "tls://"+startServer(t, &server.Options{}).Addr().String(), nats.Access{}), "does not offer TLS")
}

func TestServerWithoutJetStream(t *testing.T) {
	t.Parallel()
	wantTrouble(t, runAt(t, startServer(t, &server.Options{}).ClientURL(), nats.Access{}), "JetStream is not enabled")
}

func TestRefusedConnection(t *testing.T) {
	t.Parallel()
	// The client's end of a connection holds a port on which nobody can listen.
	conn := must.Get(net.Dial("tcp", startServer(t, &server.Options{}).Addr().String()))
	defer func() { _ = conn.Close() }()
	wantTrouble(t, runAt(t, "nats://"+conn.LocalAddr().String(), nats.Access{}), "refused")
}

func TestServerThatSaysNothing(t *testing.T) {
	t.Parallel()
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer func() { _ = listener.Close() }()
	wantTrouble(t, runAt(t, "nats://"+listener.Addr().String(), nats.Access{}), "waiting for the server's INFO: no answer")
}
