package fuzz

import (
	"cmp"
	"sync"
	"sync/atomic"
)

// queuedWaves bounds how far the search may run ahead of the triage.
const queuedWaves = 64

// queue hands the failures of each wave to a triage that runs beside the search.
// On a real server a round of shrinking is small, and mostly waits.
type queue struct {
	waves   chan wavesEnd
	pending sync.WaitGroup
	lost    atomic.Pointer[error]
}

type wavesEnd struct {
	failures []failure
	lost     error
}

// startQueue calls take for one wave at a time, until the queue is closed.
func startQueue(take func(failures []failure, lost error) error) *queue {
	q := &queue{waves: make(chan wavesEnd, queuedWaves)}
	go func() {
		for wave := range q.waves {
			if lost := take(wave.failures, cmp.Or(q.err(), wave.lost)); lost != nil {
				q.lost.Store(&lost)
			}
			q.pending.Done()
		}
	}()
	return q
}

// add returns an error once the target is lost.
func (q *queue) add(failures []failure, lost error, wait bool) error {
	q.pending.Add(1)
	q.waves <- wavesEnd{failures, lost}
	if wait || lost != nil {
		q.pending.Wait()
	}
	return q.err()
}

func (q *queue) close() error {
	close(q.waves)
	q.pending.Wait()
	return q.err()
}

func (q *queue) err() error {
	if lost := q.lost.Load(); lost != nil {
		return *lost
	}
	return nil
}
