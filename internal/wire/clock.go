package wire

import (
	"context"
	"time"
)

// Clock is the time in which a target lives. Drivers take deadlines from it
// and wait on it, so the same code costs no real time on a Sim.
type Clock interface {
	Now() time.Time
	Sleep(ctx context.Context, d time.Duration) error
}

// RealTime is the Clock of everything outside the process.
type RealTime struct{}

// Now implements Clock.
func (RealTime) Now() time.Time { return time.Now() }

// Sleep implements Clock.
func (RealTime) Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Poll calls done, with growing pauses, until it returns true or an error. It
// returns false once limit has passed.
func Poll(ctx context.Context, clock Clock, limit time.Duration, done func() (bool, error)) (bool, error) {
	return PollEvery(ctx, clock, limit, 400*time.Millisecond, done)
}

// PollEvery is Poll with a bound of the caller's on the pauses.
func PollEvery(ctx context.Context, clock Clock, limit, longestPause time.Duration, done func() (bool, error)) (bool, error) {
	const firstPause = 2 * time.Millisecond
	deadline := clock.Now().Add(limit)
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		if ok, err := done(); ok || err != nil {
			return ok, err
		}
		if !clock.Now().Before(deadline) {
			return false, nil
		}
		if err := clock.Sleep(ctx, pause); err != nil {
			return false, err
		}
	}
}
