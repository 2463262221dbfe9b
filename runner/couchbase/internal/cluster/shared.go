package cluster

import (
	"sync"
	"time"
)

// SharedReading lets those who want something costly at the same time share one
// request for it.
type SharedReading[T any] struct {
	mu      sync.Mutex
	started time.Time
	latest  T
}

// Get returns a reading that began after the call. It must not be changed.
func (r *SharedReading[T]) Get(read func() (T, error)) (T, error) {
	asked := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.started.After(asked) {
		return r.latest, nil
	}
	started := time.Now()
	fresh, err := read()
	if err == nil {
		r.started, r.latest = started, fresh
	}
	return fresh, err
}
