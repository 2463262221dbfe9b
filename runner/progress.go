package runner

import (
	"sync"

	"github.com/conform/conform/conformance"
)

// progress passes changes from many batches to one listener.
type progress struct {
	mu       sync.Mutex
	state    Progress
	listener func(Progress)
}

func (p *progress) start(target string, listener func(Progress)) {
	p.listener = listener
	p.update(func(state *Progress) { *state = Progress{Target: target, Doing: "starting"} })
}

func (p *progress) count(verdict conformance.Verdict) {
	p.update(func(state *Progress) {
		state.Done++
		if verdict == conformance.Fail {
			state.Failed++
		}
	})
}

func (p *progress) update(change func(*Progress)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.state)
	if p.listener != nil {
		p.listener(p.state)
	}
}
