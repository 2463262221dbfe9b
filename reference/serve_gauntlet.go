package reference

import (
	"context"
	"time"

	"github.com/conform/conform/reference/internal/gauntlet"
)

const gauntletDeadline = 10 * time.Second

// Gauntlet waits for a DCP consumer to open a stream with no end, and takes it through
// cuts, rollbacks, failovers, purges, stream ends and full windows. It declares one
// consumer and, unless Options did, a deadline of ten seconds. Announce, if not nil,
// hears of each step. An error says why it did not reach the end; Verdict has the rest.
func (s *Server) Gauntlet(ctx context.Context, announce func(step string)) error {
	var deadline time.Duration
	s.host.Peek(func() { deadline = s.judge.Declare(gauntletDeadline) })
	if announce == nil {
		announce = func(string) {}
	}
	return gauntlet.Run(ctx, s.host, s.cluster, deadline, announce)
}
