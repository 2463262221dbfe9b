package nats_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/frames"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/runner"
	"github.com/conform/conform/runner/nats"
)

// No bytes are known to crash the linked server, so the test kills it as they go out.
func TestACrashIsBlamedOnOneScenario(t *testing.T) {
	pidFile := filepath.Join(t.TempDir(), "pid")
	session := must.Get(runner.Open(t.Context(), must.Get(nats.Linked(fmt.Sprintf("pid_file: %q", pidFile)))))
	defer func() { _ = session.Close() }()
	var scenarios []*conformance.Scenario
	for _, word := range []string{"BEFORE", "FATAL", "AFTER"} {
		scenarios = append(scenarios, &conformance.Scenario{Protocol: frames.NATS, Steps: []conformance.Step{frames.SendText{Bytes: word + "\r\n"}}})
	}
	kill := func(frame conformance.Frame) {
		if bytes.HasPrefix(frame.Bytes, []byte("FATAL")) {
			pid := must.Get(strconv.Atoi(string(must.Get(os.ReadFile(pidFile)))))
			_ = must.Get(os.FindProcess(pid)).Kill()
		}
	}
	outcomes := must.Get(session.Play(t.Context(), scenarios, runner.Hooks{Trace: func(int) func(conformance.Frame) { return kill }}))
	if outcomes[0].Verdict != conformance.Pass || outcomes[2].Verdict != conformance.Pass {
		t.Errorf("the innocent scenarios gave %+v and %+v", outcomes[0], outcomes[2])
	}
	if !outcomes[1].Breaks("nats-frames/stays-alive") || !strings.Contains(outcomes[1].Findings[0].Actual, "killed from outside") {
		t.Errorf("the fatal scenario gave %+v", outcomes[1])
	}
}
