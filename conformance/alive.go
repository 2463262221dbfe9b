package conformance

import (
	"fmt"

	"github.com/conform/conform/internal/text"
)

// Death is a server's ending of itself, by a panic or otherwise.
type Death struct {
	// Node names the server, and Status says how it ended: "exit status 2".
	Node, Status string
	// Gist is the line that says most, and Lines are the first of its report.
	Gist  string
	Lines []string
}

func (d *Death) Error() string {
	return fmt.Sprintf("the server exited by itself (%s): %s", d.Status, d.Gist)
}

// Died breaks the protocol's StaysAlive rule. Others counts the scenarios that
// shared the server, and may be to blame as well. Other findings are dropped,
// since a dying server breaks whatever rule is watching.
func (h *History) Died(death *Death, others int) {
	defer Log(h, died{*death, others})()
	h.findings = nil
	finding := Finding{
		Message: fmt.Sprintf("%s exited by itself (%s)", death.Node, death.Status), Expected: "a server that goes on running", Actual: death.Gist,
		Frames: h.Latest(defaultFrames/2, nil),
	}
	if others > 0 {
		finding.Message += fmt.Sprintf(" while it played this scenario and %s; playing them apart did not show which is to blame", text.Count(others, "other"))
	}
	for _, line := range death.Lines {
		finding.Frames = append(finding.Frames, Message{From: death.Node, Text: "printed: " + text.Clip(line, maxMessageText)})
	}
	h.Fail(h.scenario.Protocol.StaysAlive, finding)
}

// Survived says that a target which would have seen a Death saw none. That alone
// makes no scenario pass.
func (h *History) Survived() {
	if len(h.exercised) > 0 {
		h.Exercise(h.scenario.Protocol.StaysAlive)
	}
}
