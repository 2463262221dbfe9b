package results

import (
	"strings"
	"testing"

	"github.com/conform/conform/conformance"
)

func TestATimelineShowsTheOrderOfEvents(t *testing.T) {
	c := Case{Findings: []conformance.Finding{{Timeline: []conformance.Span{
		{Party: "x", Text: "publish a", Outcome: "unknown", To: 9000},
		{Party: "n1", Text: "killed", From: 1, To: 1},
		{Party: "y", Text: "purge", Outcome: "0 purged", From: 2, To: 2.5, Marked: true},
	}}}}
	const want = `
  timeline  |====================| x: publish a -> unknown (0.0 to 9000.0 ms)
            |    !               | n1 killed (1.0 ms)
            |         ######     | y: purge -> 0 purged (2.0 to 2.5 ms)
`
	if got := c.Explain(); !strings.Contains(got, want) {
		t.Errorf("got\n%s", got)
	}
}
