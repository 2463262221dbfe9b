package reference

import (
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/passive"
)

const judgeInterval = 100 * time.Millisecond

// Verdict is what the server makes of its DCP consumers and XDCR replicators.
type Verdict struct {
	// Violations are proved by the frames. Warnings are costly or risky, but a correct
	// client can look the same.
	Violations, Warnings []conformance.Finding
	// Connections also say which rules each has kept, and which it never met.
	Connections []passive.Outcome
}

func (s *Server) startJudge(options Options) {
	s.judge = passive.New(passive.Options{
		OneConsumer: options.OneConsumer, Deadline: options.Deadline, Found: options.Found,
		Changed: func(name string, vbucket uint16, after, upTo uint64, collections []uint32) bool {
			b := s.cluster.Bucket(name)
			return b != nil && b.Changed(vbucket, after, upTo, collections)
		},
	})
	s.host.Every(judgeInterval, func() { s.judge.Tick(time.Now()) })
}

// Verdict covers all that the server has read so far. It may be asked for after Close too.
func (s *Server) Verdict() (verdict Verdict) {
	s.host.Peek(func() {
		s.judge.Tick(time.Now())
		verdict.Connections = s.judge.Outcomes()
	})
	for _, connection := range verdict.Connections {
		verdict.Violations = append(verdict.Violations, connection.Findings...)
		verdict.Warnings = append(verdict.Warnings, connection.Warnings...)
	}
	return verdict
}
