package bucket

import "time"

// runTimers lets everything with a timer look at the clock. Those that are not
// due yet set the alarm again.
func (c *Cluster) runTimers() {
	c.alarm = time.Time{}
	for _, b := range c.buckets {
		b.runTimers()
	}
	for _, s := range c.sessions() {
		if s.producer != nil {
			s.producer.runTimers()
		}
	}
}

// timer is the time at which something falls due, or zero.
type timer struct{ at time.Time }

func (t *timer) armed() bool { return !t.at.IsZero() }

func (c *Cluster) arm(t *timer, after time.Duration) {
	t.at = c.now().Add(after)
	c.wakeAt(t.at)
}

// fired reports whether a timer is due, and if so disarms it.
func (c *Cluster) fired(t *timer) bool {
	if !t.armed() {
		return false
	}
	if c.now().Before(t.at) {
		c.wakeAt(t.at)
		return false
	}
	*t = timer{}
	return true
}

func (c *Cluster) wakeAt(at time.Time) {
	if c.alarm.IsZero() || at.Before(c.alarm) {
		c.alarm = at
	}
}
