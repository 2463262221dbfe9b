// Package gauntlet does to a DCP consumer all that a cluster may, one thing at a
// time. It judges nothing: whoever watches the connections does that.
package gauntlet

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/bucket"
)

const (
	pollPause = 10 * time.Millisecond
	// grace is how long a consumer that need not come back is waited for.
	grace = 1200 * time.Millisecond
)

type run struct {
	ctx      context.Context
	host     *wire.Host
	cluster  *bucket.Cluster
	deadline time.Duration

	bucket *bucket.Bucket
	id     uint16
	// Follower is the consumer as it was when it last caught up.
	bucket.Follower
	written int
}

// Run returns an error if the consumer was lost before the last step that it has to survive.
func Run(ctx context.Context, host *wire.Host, cluster *bucket.Cluster, deadline time.Duration, announce func(string)) error {
	r := &run{ctx: ctx, host: host, cluster: cluster, deadline: deadline}
	if !r.await(math.MaxInt64/2, r.choose) {
		return errors.New("no consumer opened a stream with no end seqno")
	}
	announce(fmt.Sprintf("following vbucket %d of the bucket %s", r.id, r.bucket.Spec().Name))
	if !r.settle(r.patience()) {
		return r.lost("its first stream", len(steps))
	}
	for done, s := range steps {
		if s.needs != nil && !s.needs(r.Follower) {
			announce("left out, as the consumer has not asked for it: " + s.name)
			continue
		}
		announce(s.name)
		if r.play(s) {
			continue
		}
		if s.mayEnd && ctx.Err() == nil {
			announce("the consumer has stopped, as it may")
			return nil
		}
		return r.lost(s.name, len(steps)-done-1)
	}
	return nil
}

// patience outlasts the deadline, so that what is overdue has been noticed.
func (r *run) patience() time.Duration { return 2*r.deadline + grace }

func (r *run) lost(after string, left int) error {
	if r.ctx.Err() != nil {
		return fmt.Errorf("the gauntlet was interrupted, with %d of %d steps to go", left, len(steps))
	}
	return fmt.Errorf("the consumer did not catch up after %q, so %d of %d steps were not played", after, left, len(steps))
}

func (r *run) choose() (found bool) {
	for _, r.bucket = range r.cluster.Buckets() {
		if r.id, found = r.bucket.Followed(); found {
			break
		}
	}
	return found
}

// await polls under the host's lock.
func (r *run) await(limit time.Duration, holds func() bool) bool {
	held, _ := wire.PollEvery(r.ctx, wire.RealTime{}, limit, pollPause, func() (held bool, _ error) {
		r.host.Peek(func() { held = holds() })
		return held, nil
	})
	return held
}

// settle waits until the consumer has been sent everything, and has shown by the
// answer to a noop that it has read it.
func (r *run) settle(limit time.Duration) bool {
	caughtUp := func() bool {
		now, found := r.bucket.Follower(r.id)
		if found {
			r.Follower = now
		}
		return found && now.CaughtUp && now.Prompt
	}
	if !r.await(limit, caughtUp) {
		return false
	}
	r.host.Do(func() { r.bucket.SendNoops(r.id) })
	return r.await(r.patience(), caughtUp)
}

// play reports whether the consumer is still there. One that is stuck gets a new
// connection, so that the other steps can be tried.
func (r *run) play(s step) bool {
	limit := r.patience()
	if s.mayEnd {
		limit = grace
	}
	// A stream's first marker is unlike the others, and a loop needs a consumer that gets nowhere.
	for _, act := range append([]func(*run){func(r *run) { r.write(1) }}, s.acts...) {
		r.host.Do(func() { act(r) })
		if s.shut {
			r.probeShut()
		}
		settled := r.settle(limit)
		r.host.Do(func() {
			if r.bucket.CutAfter(r.id, 0, 0, nil); !settled {
				r.disconnect()
			}
		})
		if !settled {
			return r.settle(limit)
		}
	}
	return true
}

// probeShut sends a noop past a window that holds one message.
func (r *run) probeShut() {
	r.host.Do(func() { r.bucket.SendNoops(r.id) })
	r.await(r.patience(), func() bool {
		now, found := r.bucket.Follower(r.id)
		return !found || now.Prompt
	})
	r.host.Do(func() { r.bucket.Pinch(r.id, false) })
}
