// Package batch lets scenarios run side by side on one server and meet at the
// steps that hit all of them, so that they share the cost of each.
package batch

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// Member is one scenario's place in a batch.
type Member struct {
	party *party
	index int
}

type party struct {
	// busy bounds the members that work at once. Waiting members do not count.
	busy chan struct{}

	mu      sync.Mutex
	present int
	meeting *meeting
	// dismissals has those of the members who need not be waited for, by index.
	dismissals map[int]dismissal
}

type dismissal struct {
	patience time.Duration
	dismiss  func()
}

type meeting struct {
	arrived map[int]bool
	action  func() error
	err     error
	over    chan struct{}
}

// Run calls play for members 0 to size-1, at most width of them working at
// once, and returns their errors. A member that returns is no longer waited for.
func Run(size, width int, play func(index int, member Member) error) []error {
	if size == 1 {
		return []error{Guard(func() error { return play(0, Member{}) })}
	}
	p := &party{busy: make(chan struct{}, width), present: size, dismissals: map[int]dismissal{}}
	errs := make([]error, size)
	var members sync.WaitGroup
	for index := range size {
		members.Go(func() {
			p.busy <- struct{}{}
			errs[index] = Guard(func() error { return play(index, Member{p, index}) })
			<-p.busy
			p.mu.Lock()
			p.present--
			delete(p.dismissals, index)
			p.holdIfComplete()
		})
	}
	members.Wait()
	return errs
}

// Guard turns a panic into an error, so that a fault in the kit costs one case
// and still lets servers and streams be removed.
func Guard(f func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("internal error: %v", cause)
		}
	}()
	return f()
}

// Awaited reports whether others wait for this member at a meeting.
func (m Member) Awaited() bool {
	if m.party == nil {
		return false
	}
	m.party.mu.Lock()
	defer m.party.mu.Unlock()
	return m.party.meeting != nil
}

// MayBeDismissed has dismiss called if half of the batch waits for this member at a
// meeting, and nobody has come for so long. The member should then return. Keep ends that.
func (m Member) MayBeDismissed(patience time.Duration, dismiss func()) {
	if p := m.party; p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.dismissals[m.index] = dismissal{patience, dismiss}
		p.loseStragglers()
	}
}

// Keep has every later meeting wait for this member.
func (m Member) Keep() {
	if p := m.party; p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.dismissals, m.index)
	}
}

// loseStragglers needs the lock.
func (p *party) loseStragglers() {
	current := p.meeting
	if current == nil || 2*len(current.arrived) < p.present {
		return
	}
	count := len(current.arrived)
	for index, d := range p.dismissals {
		if current.arrived[index] {
			continue
		}
		time.AfterFunc(d.patience, func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			if _, still := p.dismissals[index]; still && p.meeting == current && len(current.arrived) == count {
				d.dismiss()
			}
		})
	}
}

// Idle lets another member work while this one waits.
func (m Member) Idle(wait func() error) error {
	if p := m.party; p != nil {
		<-p.busy
		defer func() { p.busy <- struct{}{} }()
	}
	return wait()
}

// Meet waits for every member still playing, runs one member's action, and
// gives its error to all. The zero Member is alone, and runs it at once.
func (m Member) Meet(ctx context.Context, action func() error) error {
	p := m.party
	if p == nil {
		return action()
	}
	<-p.busy
	defer func() { p.busy <- struct{}{} }()
	p.mu.Lock()
	if p.meeting == nil {
		p.meeting = &meeting{action: action, arrived: map[int]bool{}, over: make(chan struct{})}
	}
	current := p.meeting
	current.arrived[m.index] = true
	p.holdIfComplete()
	// Every other member is bound by ctx too, so this wait ends with it.
	<-current.over
	if current.err != nil {
		return current.err
	}
	return context.Cause(ctx)
}

// holdIfComplete releases the lock that its caller holds.
func (p *party) holdIfComplete() {
	current := p.meeting
	if current == nil || len(current.arrived) < p.present {
		p.loseStragglers()
		p.mu.Unlock()
		return
	}
	p.meeting = nil
	p.mu.Unlock()
	current.err = Guard(current.action)
	close(current.over)
}
