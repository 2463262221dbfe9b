package jetstream

import (
	"testing"

	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/must"
)

func TestAnOldReleaseSkipsWhatItLacks(t *testing.T) {
	for _, test := range []struct{ version, steps, want string }{
		{"2.8.4", "publish x", "pass"},
		{"2.8.4", "publish x; update allow-direct=true", "skipped: needs allow_direct, which came with nats-server 2.9"},
		{"2.9.25", "stream first-seq=5", "skipped: needs first_seq"},
		{"2.10.22", "publish x expect-last-subject-seq=0 expect-subject=y", "skipped: needs Nats-Expected-Last-Subject-Sequence-Subject"},
		{"2.8.4", "publish x; get next=x", "skipped: needs next_by_subj"},
		{"2.9.0", "publish x; get next=x", "pass"},
		{"0.1.0", "publish x; get next=x", "pass"},
	} {
		servers, trial := newFakeCluster(1).servers(), trialOf(test.steps)
		servers.Version = test.version
		must.Do(servers.Play(t.Context(), []*target.Trial{trial}))
		wantOutcome(t, trial, test.want)
	}
}
