package fuzz

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/conform/conform/driver/target"
)

const (
	// scenariosPerCore keep the processors busy, since most of them wait.
	scenariosPerCore = 500
	// overdue is when a batch has most likely come to wait for a stream that will
	// never recover, which takes minutes and hardly any work.
	overdue = 45 * time.Second
	// placesOfShrinking is what one finding takes of the search's room.
	placesOfShrinking = 2
)

// room keeps the search from crowding a real server's machine, and has it make
// way for shrinking. One batch is always let in.
type room struct {
	places int
	freed  chan struct{}

	mu                 sync.Mutex
	batches, shrinking int
}

func newRoom(info target.Info) *room {
	return &room{places: min(info.Parallel, scenariosPerCore*runtime.GOMAXPROCS(0)/info.BatchSize), freed: make(chan struct{}, 1)}
}

// enter waits for a place, unless ctx ends first. Only one goroutine may call it.
func (r *room) enter(ctx context.Context) (leave func()) {
	for !r.admit() {
		select {
		case <-r.freed:
		case <-ctx.Done():
			return func() {}
		}
	}
	free := sync.OnceFunc(func() { r.change(&r.batches, -1) })
	timer := time.AfterFunc(overdue, free)
	return func() {
		timer.Stop()
		free()
	}
}

func (r *room) admit() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.batches > 0 && r.batches+r.shrinking*placesOfShrinking >= r.places {
		return false
	}
	r.batches++
	return true
}

func (r *room) shrink() (leave func()) {
	r.change(&r.shrinking, 1)
	return func() { r.change(&r.shrinking, -1) }
}

func (r *room) change(count *int, by int) {
	r.mu.Lock()
	*count += by
	r.mu.Unlock()
	select {
	case r.freed <- struct{}{}:
	default:
	}
}
