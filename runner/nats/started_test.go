package nats_test

import (
	"testing"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner/nats"
)

func wantBroken(t *testing.T, report *results.Report, rule string) {
	t.Helper()
	if len(report.Cases) != 1 {
		t.Fatalf("%d cases ran; error %q", len(report.Cases), report.Targets[0].Error)
	}
	if c := report.Cases[0]; c.Verdict != conformance.Fail || c.Findings[0].Rule != rule {
		t.Errorf("want %s broken, got %s", rule, c.Explain())
	}
}

func TestLinkedClusterRecoversAPurge(t *testing.T) {
	t.Parallel()
	wantPass(t, run(t, must.Get(nats.Linked()), "purge/by-subject"))
}

// This bug of the linked server shows only if it gets no chance to shut down.
func TestCrashIsAKill(t *testing.T) {
	t.Parallel()
	wantBroken(t, run(t, must.Get(nats.Linked()), "bugs/crash-revives-evicted"), "jetstream/no-resurrection")
	wantPass(t, run(t, must.Get(nats.Linked()), "bugs/restart-keeps-evicted-away"))
}

// This one shows only with the setting.
func TestSettingsReachTheServer(t *testing.T) {
	t.Parallel()
	const keepPurge = "crash/keep-purge-then-writes-all"
	wantBroken(t, run(t, must.Get(nats.Linked("sync_interval: always")), keepPurge), "jetstream/no-resurrection")
	wantTrouble(t, run(t, must.Get(nats.Linked("no_such_setting: 1")), keepPurge), "no_such_setting")
}

func TestSecretSettingsStayOutOfReports(t *testing.T) {
	t.Parallel()
	wantPass(t, run(t, must.Get(nats.Linked("key: "+secret)), "purge/one-subject"))
}
