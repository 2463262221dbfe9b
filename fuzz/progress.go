package fuzz

import "sync"

// progress passes changes from many batches to one listener.
type progress struct {
	listener func(Progress)

	mu    sync.Mutex
	state Progress
}

func (p *progress) doing(what string) {
	p.update(func(state *Progress) { state.Doing = what })
}

func (p *progress) update(change func(*Progress)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.state)
	if p.listener != nil {
		p.listener(p.state)
	}
}
