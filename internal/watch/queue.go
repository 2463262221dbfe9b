package watch

import (
	"bytes"
	"sync"
	"time"

	"github.com/conform/conform/internal/flow"
)

const (
	maxQueuedBytes = 32 << 20
	// eventBytes stands for what an event takes beside its data.
	eventBytes = 128
	tickEvery  = 200 * time.Millisecond
)

// queue stands between the traffic and the observer. What it has no room for
// becomes a loss, which the observer is told of.
type queue struct {
	observer flow.Observer
	wake     chan struct{}
	stop     chan struct{}
	stopped  chan struct{}

	mu     sync.Mutex
	events []func()
	bytes  int
	// behind has the connections with a loss to be told.
	behind []*shown
}

// shown is one connection. Only the queue's goroutine touches its stream.
type shown struct {
	queue   *queue
	stream  flow.Stream
	dropped [2]int
	queued  bool
}

func startQueue(observer flow.Observer, tick func(time.Time)) *queue {
	q := &queue{observer: observer, wake: make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{})}
	go func() {
		defer close(q.stopped)
		ticker := time.NewTicker(tickEvery)
		defer ticker.Stop()
		for {
			select {
			case <-q.wake:
				q.drain()
			case <-ticker.C:
				// Time must not pass before what came earlier has been shown.
				now := time.Now()
				q.drain()
				safely(func() { tick(now) })
			case <-q.stop:
				q.drain()
				return
			}
		}
	}()
	return q
}

func safely(f func()) {
	defer func() { _ = recover() }()
	f()
}

func (q *queue) drain() {
	q.mu.Lock()
	q.tellLosses()
	events, taken := q.events, q.bytes
	q.events = nil
	q.mu.Unlock()
	for _, event := range events {
		safely(event)
	}
	q.mu.Lock()
	q.bytes -= taken
	q.mu.Unlock()
}

func (q *queue) close() {
	close(q.stop)
	<-q.stopped
}

func (q *queue) add(bytes int, event func()) {
	q.events, q.bytes = append(q.events, event), q.bytes+eventBytes+bytes
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// tellLosses comes before any later event, since one connection's may explain another's.
func (q *queue) tellLosses() {
	for _, s := range q.behind {
		dropped, at := s.dropped, flow.Moment{Time: time.Now()}
		s.dropped = [2]int{}
		q.add(0, func() {
			for side, bytes := range dropped {
				if bytes > 0 {
					s.stream.Lost(flow.Side(side), flow.Loss{Bytes: bytes}, at)
				}
			}
		})
	}
	q.behind = nil
}

// open passes over a connection that comes while the queue is twice full.
func (q *queue) open(addresses [2]string) *shown {
	q.mu.Lock()
	defer q.mu.Unlock()
	s := &shown{queue: q, queued: q.bytes < 2*maxQueuedBytes}
	if s.queued {
		q.add(0, func() { s.stream = q.observer.Open(addresses, true) })
	}
	return s
}

func (s *shown) data(from flow.Side, p []byte) {
	q, at := s.queue, flow.Moment{Time: time.Now()}
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case !s.queued:
	case q.bytes+len(p) > maxQueuedBytes:
		if s.dropped == [2]int{} {
			q.behind = append(q.behind, s)
		}
		s.dropped[from] += len(p)
	default:
		kept := bytes.Clone(p)
		q.tellLosses()
		q.add(len(p), func() { s.stream.Data(from, kept, at) })
	}
}

func (s *shown) close() {
	q, at := s.queue, flow.Moment{Time: time.Now()}
	q.mu.Lock()
	defer q.mu.Unlock()
	if s.queued {
		q.tellLosses()
		q.add(0, func() { s.stream.Close(at) })
	}
}
