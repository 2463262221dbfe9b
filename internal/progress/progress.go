// Package progress passes changes from many goroutines to one listener.
package progress

import "sync"

// Tracker holds a state, and tells its listener of each change, one at a time.
type Tracker[State any] struct {
	// Listener may be nil.
	Listener func(State)

	mu    sync.Mutex
	state State
}

// Update changes the state.
func (t *Tracker[State]) Update(change func(*State)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.state)
	if t.Listener != nil {
		t.Listener(t.state)
	}
}
