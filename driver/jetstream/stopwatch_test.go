package jetstream

import (
	"testing"
	"time"
)

func TestAFreezeCountsAsOneLap(t *testing.T) {
	watch, now := stopwatch{longestLap: time.Second}, time.Unix(1, 0)
	for _, lap := range []struct{ gap, want time.Duration }{
		{0, 0}, {time.Millisecond, time.Millisecond}, {10 * time.Second, 1001 * time.Millisecond},
	} {
		if now = now.Add(lap.gap); watch.lap(now) != lap.want {
			t.Errorf("after a gap of %s: got %s, want %s", lap.gap, watch.elapsed, lap.want)
		}
	}
	if watch.reset(); watch.lap(now.Add(time.Hour)) != 0 {
		t.Errorf("a reset left %s", watch.elapsed)
	}
}
