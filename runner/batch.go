package runner

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/shortage"
)

const (
	// mostParts bounds the batches that one is split into at a time.
	mostParts = 8
	// mostLoneTries is how often a scenario that is alone may ask for another batch.
	mostLoneTries = 3
)

// attempt is one playing of the scenario with that index.
type attempt struct {
	*target.Trial
	index     int
	recording *Recording
	elapsed   time.Duration
}

// death returns nil unless the server's death is a finding.
func (a attempt) death() *conformance.Death {
	death, _ := errors.AsType[*conformance.Death](a.Err)
	if a.Scenario.Protocol.StaysAlive == nil {
		return nil
	}
	return death
}

// playBatch gives done an outcome for each member, unless it returns an error.
func (r *round) playBatch(ctx context.Context, members []int, done func(int, Outcome)) error {
	for loneTries := 0; len(members) > 0; {
		attempts, lost := r.playOnce(ctx, members)
		if len(attempts) > 1 && lost == nil && slices.ContainsFunc(attempts, func(a attempt) bool { return a.death() != nil }) {
			return r.findCulprit(ctx, attempts, done)
		}
		if len(members) == 1 {
			loneTries++
		}
		var again []int
		for _, a := range attempts {
			switch cutShort := lost != nil || ctx.Err() != nil; {
			case len(attempts) == 1 && a.death() != nil:
				done(a.index, r.blame(a, 0))
			case cutShort && (a.Err != nil || !a.History.Finished() && !a.History.Failed()):
				a.recording.finish(a.Trial, false)
			case errors.Is(a.Err, target.ErrRegroup) && loneTries < mostLoneTries:
				a.recording.finish(a.Trial, false)
				again = append(again, a.index)
			default:
				done(a.index, r.conclude(a))
			}
		}
		switch {
		case lost != nil || ctx.Err() != nil:
			return cmp.Or(lost, context.Cause(ctx))
		case len(again) == len(members) && len(again) > 1:
			return r.playApart(ctx, members, done)
		}
		members = again
	}
	return nil
}

// playOnce returns no attempts if ctx ends before its turn.
func (r *round) playOnce(ctx context.Context, members []int) (attempts []attempt, lost error) {
	select {
	case r.slots <- struct{}{}:
		defer func() { <-r.slots }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return nil, nil
	}
	trials := make([]*target.Trial, len(members))
	for i, index := range members {
		trials[i] = r.newTrial(index)
		attempts = append(attempts, attempt{Trial: trials[i], index: index, recording: r.record(trials[i])})
		attempts[i].recording.takeRemains(trials[i], func() bool {
			// The death of a server is put down to a trial only once that is alone.
			return len(members) == 1 && trials[i].Err != nil || len(r.judge(trials[i], r.models[index]).Findings) > 0
		})
	}
	started := time.Now()
	lost = r.target.Play(ctx, trials)
	share := time.Since(started) / time.Duration(len(trials))
	for i := range attempts {
		attempts[i].elapsed = share
	}
	return attempts, lost
}

func (r *round) playApart(ctx context.Context, members []int, done func(int, Outcome)) error {
	parts := min(max(r.info.Parallel, 2), mostParts)
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(r.info.Parallel)
	for part := range slices.Chunk(members, (len(members)+parts-1)/parts) {
		all.Go(func() error { return r.playBatch(ctx, part, done) })
	}
	return all.Wait()
}

// findCulprit plays all again, since a scenario that has finished may have left
// what killed the server. If no part dies again, the first that was cut short
// answers for all, so that no panic goes unreported.
func (r *round) findCulprit(ctx context.Context, attempts []attempt, done func(int, Outcome)) error {
	first := slices.IndexFunc(attempts, func(a attempt) bool { return a.death() != nil && !a.History.Finished() })
	if first < 0 {
		first = slices.IndexFunc(attempts, func(a attempt) bool { return a.death() != nil })
	}
	suspect, members := attempts[first], make([]int, len(attempts))
	for i, a := range attempts {
		if members[i] = a.index; i != first {
			a.recording.finish(a.Trial, false)
		}
	}
	var mu sync.Mutex
	var own *Outcome
	found := false
	err := r.playApart(ctx, members, func(index int, outcome Outcome) {
		mu.Lock()
		defer mu.Unlock()
		if found = found || outcome.Breaks(suspect.Scenario.Protocol.StaysAlive.ID); index == suspect.index && own == nil {
			own = &outcome
		} else {
			done(index, outcome)
		}
	})
	if !found {
		done(suspect.index, r.blame(suspect, len(members)-1))
		return err
	}
	if suspect.recording.finish(suspect.Trial, false); own != nil {
		done(suspect.index, *own)
	}
	return err
}

func (r *round) blame(a attempt, others int) Outcome {
	a.History.Died(a.death(), others)
	outcome := r.conclude(a)
	outcome.Suspected = others > 0
	return outcome
}

func (r *round) conclude(a attempt) Outcome {
	if errors.As(a.Err, new(target.Hindrance)) || a.Err != nil && a.death() == nil && shortage.Named(a.Err.Error()) {
		a.recording.finish(a.Trial, false)
		return Outcome{Judgement: conformance.Judgement{Verdict: conformance.Error, Reason: a.Err.Error()}, Elapsed: a.elapsed, Hindered: true}
	}
	// A driver that asks for another try may have said why it could not decide.
	if errors.Is(a.Err, target.ErrRegroup) && a.History.Judge(nil).Verdict == conformance.Inconclusive && len(a.History.Judge(nil).Rules) > 0 {
		a.Err = nil
	}
	judgement := r.judge(a.Trial, r.models[a.index])
	return Outcome{Judgement: judgement, Elapsed: a.elapsed, Recording: a.recording.finish(a.Trial, len(judgement.Findings) > 0)}
}
