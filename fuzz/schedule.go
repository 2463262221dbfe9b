package fuzz

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
)

const (
	// After a failure that is shrunk and brings no news, the next with its symptom
	// must wait for this many times more. The wait grows slowly under known failures.
	findingBackoff, knownBackoff = 4, 2
	// On a real server, shrinking that brings no news may take one part in so many
	// of the time, beyond the first failure with each symptom.
	idleShare = 5
	// sideBySide findings are shrunk at once on a real server, where a round
	// mostly waits, and one race could use up the time of all the others.
	sideBySide = 4
	// mostPending bounds how far the search may run ahead of the triage.
	mostPending = 4096
)

// schedule is the work that a triage has before it. Shrinking and second looks
// are jobs, which play on the target and change nothing of the triage's. Each
// returns a function that does.
type schedule struct {
	pending []failure
	// turns counts for each symptom the pending failures that have been taken up.
	turns    map[symptom]int
	backlogs map[symptom]*backlog
	// parked counts the failures that wait in the backlogs.
	parked   int
	looksDue bool
	jobs     int
	finished chan func()
	// idle is the time spent on shrinking that brought no new finding.
	idle time.Duration
	// lost says why the target can no longer be used.
	lost error
}

// arrival is what some scenarios of the search came to.
type arrival struct {
	failures []failure
	lost     error
}

// backlog counts a symptom's unexplained failures, up to the one to shrink next.
type backlog struct {
	failures, due int
	// latest is where the last one that was shrunk belongs.
	latest *group
	// busy says that one is being shrunk, which may explain those that wait.
	busy    bool
	waiting []failure
}

// deadlines end the search and the second looks, and later the shrinking.
type deadlines struct{ searching, shrinking context.Context }

// take is work for a single arrival.
func (t *triage) take(until deadlines, only arrival) {
	arrivals := make(chan arrival, 1)
	arrivals <- only
	close(arrivals)
	t.work(until, arrivals)
}

// work returns once the channel is closed and every failure has been dealt with.
// If the target is lost, or shrinking has ended, failures are kept as they are.
func (t *triage) work(until deadlines, arrivals <-chan arrival) {
	for {
		intake := func() <-chan arrival {
			if len(t.pending)+t.parked > mostPending {
				return nil
			}
			return arrivals
		}
		if t.dispatch(until, func() bool { return len(intake())+len(t.finished) > 0 }); t.lost != nil || t.full() {
			t.endSearch()
		}
		if arrivals == nil && t.jobs == 0 {
			return
		}
		select {
		case next, open := <-intake():
			if !open {
				arrivals = nil
			}
			t.lost, t.looksDue = cmp.Or(t.lost, next.lost), t.looksDue || open
			t.enqueue(next.failures)
		case conclude := <-t.finished:
			t.jobs--
			conclude()
		}
	}
}

func (t *triage) enqueue(failures []failure) {
	t.pending = append(t.pending, slices.DeleteFunc(failures, func(f failure) bool {
		return f.rule != unplayable && len(t.options.Rules) > 0 && !slices.Contains(t.options.Rules, f.rule)
	})...)
	slices.SortStableFunc(t.pending, func(a, b failure) int { return cmp.Compare(len(a.scenario.Steps), len(b.scenario.Steps)) })
}

// next takes the shortest failure of the symptom that has had the fewest turns, since
// re-enacting a flood of one kind could keep another waiting for minutes.
func (t *triage) next() failure {
	at, fewest := 0, t.turns[t.pending[0].symptom()]
	for i := 1; i < len(t.pending) && !t.session.Info().Deterministic; i++ {
		if turns := t.turns[t.pending[i].symptom()]; turns < fewest {
			at, fewest = i, turns
		}
	}
	f := t.pending[at]
	t.pending = slices.Delete(t.pending, at, at+1)
	t.turns[f.symptom()]++
	return f
}

func (t *triage) width() int {
	if info := t.session.Info(); info.BatchSize > 1 || info.Parallel > 1 && !info.Deterministic {
		return sideBySide
	}
	return 1
}

func (t *triage) start(job func() (conclude func())) {
	t.jobs++
	go func() { t.finished <- job() }()
}

// dispatch goes through the pending failures while there is room for a job, and no news.
func (t *triage) dispatch(until deadlines, hasNews func() bool) {
	if until.searching.Err() != nil && !t.full() && !errors.Is(until.shrinking.Err(), context.Canceled) {
		t.dropPlainlyKnown(until.shrinking)
	}
	for t.jobs < t.width() && len(t.pending) > 0 {
		if hasNews() {
			return
		}
		f := t.next()
		// After Ctrl-C, only a new symptom is worth the wait for its re-enactment.
		hurried := errors.Is(until.shrinking.Err(), context.Canceled) && t.backlogs[f.symptom()] != nil
		if t.full() || !hurried && t.explain(until.shrinking, &f) {
			continue
		}
		if b := t.backlogs[f.symptom()]; b != nil && b.busy {
			b.waiting, t.parked = append(b.waiting, f), t.parked+1
		} else if t.isDue(f, t.canPlay(until.shrinking)) {
			t.startShrinking(until.shrinking, &group{failure: f, after: time.Since(t.started)})
		}
	}
	if t.looksDue && t.jobs < t.width() && t.parked == 0 && t.canPlay(until.searching) && !t.full() {
		t.looksDue = false
		t.lookAgain(until.searching)
	}
}

// dropPlainlyKnown keeps a few hard failures from using up the last of the time, while many easy ones wait.
func (t *triage) dropPlainlyKnown(shrinking context.Context) {
	var left []failure
	for _, f := range t.pending {
		if !t.countIfPlainlyKnown(shrinking, &f) {
			left = append(left, f)
		}
	}
	t.pending = left
}

func (t *triage) canPlay(ctx context.Context) bool { return t.lost == nil && ctx.Err() == nil }

func (t *triage) startShrinking(ctx context.Context, found *group) {
	symptom := found.symptom()
	b, started, playable := t.backlogs[symptom], time.Now(), t.canPlay(ctx)
	b.busy = true
	leave := t.room.shrink()
	t.start(func() func() {
		defer leave()
		var lost error
		if playable {
			lost = t.investigate(ctx, found)
		}
		return func() {
			t.lost = cmp.Or(t.lost, lost)
			if t.parked -= len(b.waiting); found.provisional && found.known == nil && found.reproduced.Hits == 0 {
				delete(t.backlogs, symptom)
				t.enqueue(slices.DeleteFunc(b.waiting, func(f failure) bool { return f.provisional }))
				return
			}
			filedUnder := t.file(ctx, found)
			if filedUnder != found || found.known != nil {
				t.idle += time.Since(started)
			}
			t.enqueue(b.settle(found, filedUnder))
		}
	})
}

// settle returns the failures that have waited.
func (b *backlog) settle(found, filedUnder *group) (waiting []failure) {
	switch b.latest = filedUnder; {
	case filedUnder.known != nil:
		b.due = max(1, b.due*knownBackoff)
	case filedUnder == found && found.minimal:
		b.due = 1
	default:
		b.due = max(b.due, 1) * findingBackoff
	}
	waiting, b.waiting, b.busy = b.waiting, nil, false
	return waiting
}

func (t *triage) isDue(f failure, canShrink bool) bool {
	seen := f.symptom()
	b := t.backlogs[seen]
	if b == nil {
		t.backlogs[seen] = &backlog{}
		return true
	}
	affordable := t.session.Info().Deterministic || t.idle*idleShare < time.Since(t.started)
	if b.failures++; canShrink && (b.failures >= b.due && affordable || len(t.options.Given) > 0 && !f.variant) {
		b.failures = 0
		return true
	}
	if b.latest.suspect(f); !f.variant {
		b.latest.unexamined++
	}
	return false
}

// resume goes on with the findings whose shrinking ran out of time, now that they
// have the machine to themselves. Most prove to be known, or the same as another.
func (t *triage) resume(until deadlines) {
	for _, g := range slices.Clone(t.groups) {
		for t.jobs == t.width() {
			t.jobs--
			(<-t.finished)()
		}
		if !g.outOfTime || g.known != nil || !slices.Contains(t.groups, g) || !t.canPlay(until.shrinking) || t.full() {
			continue
		}
		again := &group{failure: g.failure, after: g.after}
		t.start(func() func() {
			lost := t.investigate(until.shrinking, again)
			return func() {
				t.lost = cmp.Or(t.lost, lost)
				t.refile(until.shrinking, g, again)
			}
		})
	}
	t.work(until, nil)
}
