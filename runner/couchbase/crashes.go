package couchbase

import (
	"regexp"
	"sync"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
)

// crashes keeps the first of each kind, so that one with a culprit hides no other.
type crashes struct {
	mu    sync.Mutex
	kinds []*crashKind
}

type crashKind struct {
	target.Crash
	words string
	// in is the process that died so first, if it was shared.
	in      *engineRun
	claimed bool
}

// numbers include the id in a bucket's name, which each process has its own of.
var numbers = regexp.MustCompile(`0x[[:xdigit:]]+|[[:xdigit:]]{12}|\d+`)

// consumerName is a bucket and a vbucket, as in dcpSite.
var consumerName = regexp.MustCompile(`conform-[[:xdigit:]]+-dcp-\d+:\d+`)

func (c *crashes) kindOf(death *conformance.Death) *crashKind {
	words := numbers.ReplaceAllString(death.Gist, "")
	for _, kind := range c.kinds {
		if kind.words == words {
			return kind
		}
	}
	kind := &crashKind{words: words}
	c.kinds = append(c.kinds, kind)
	return kind
}

// note is called for each scenario that the death of a shared process cut short.
// The one that its words name stands for them, or else the first.
func (c *crashes) note(in *engineRun, death *conformance.Death, scenario *conformance.Scenario, named bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch kind := c.kindOf(death); kind.in {
	case nil:
		kind.in, kind.Crash = in, target.Crash{Death: death, Scenario: scenario}
	case in:
		if kind.Others++; named {
			kind.Scenario = scenario
		}
	}
}

// claim says that a death has become a scenario's finding.
func (c *crashes) claim(death *conformance.Death) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.kindOf(death).claimed = true
}

func (c *crashes) take() (unclaimed []target.Crash) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, kind := range c.kinds {
		if !kind.claimed {
			unclaimed = append(unclaimed, kind.Crash)
		}
	}
	c.kinds = nil
	return unclaimed
}
