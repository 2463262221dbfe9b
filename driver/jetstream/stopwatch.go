package jetstream

import "time"

// stopwatch measures how long a server has gone on answering. A gap between two
// answers counts only up to longestLap, since the server or the kit may have been
// frozen for the rest.
type stopwatch struct {
	longestLap time.Duration

	last    time.Time
	elapsed time.Duration
}

// lap is called at each answer. The first starts the watch.
func (s *stopwatch) lap(now time.Time) time.Duration {
	if !s.last.IsZero() {
		s.elapsed += min(now.Sub(s.last), s.longestLap)
	}
	s.last = now
	return s.elapsed
}

func (s *stopwatch) reset() { *s = stopwatch{longestLap: s.longestLap} }
