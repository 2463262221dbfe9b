package jetstream

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/internal/wire"
)

const (
	// A request sent during an election is dropped, so a short wait for it finds
	// the new leader sooner.
	firstProbeLimit = 500 * time.Millisecond
	retryPause      = 50 * time.Millisecond
	// divergenceLimit is how long a cluster may show the same wrong contents. A
	// follower hears of a commit with the next heartbeat, once a second.
	divergenceLimit = 6 * time.Second
	// trailingLimit is how long a removal that is due may take.
	trailingLimit = 10 * time.Second
	// absenceLimit is how long a recovering cluster may deny having a stream.
	absenceLimit = 30 * time.Second
	// undisturbedLimit is several times what an election takes.
	undisturbedLimit = 30 * time.Second
)

var errNotCurrent = errors.New("a replica is not current")

// lagError is errNotCurrent in a group that is otherwise whole.
type lagError struct{ error }

func (e lagError) Unwrap() error { return e.error }

func isCurrent(peer natswire.PeerInfo) bool { return peer.Current && peer.Lag == 0 }

func (p *player) info(limit time.Duration) (natswire.StreamInfo, error) {
	request := natswire.StreamInfoRequest{SubjectsFilter: ">", DeletedDetails: true}
	info, err := call[natswire.StreamInfo](&p.session, natswire.APIStreamInfo+p.stream.name, encode(request), limit)
	if err != nil {
		return info, err
	}
	return info, checkType(info.Reply, "stream_info")
}

func leaderOf(info natswire.StreamInfo) string {
	if info.Cluster == nil {
		return ""
	}
	return info.Cluster.Leader
}

// followers leaves out those that the scenario stopped. A node that has started
// since does not know their names.
func (p *player) followers(group *natswire.ClusterInfo) (running []natswire.PeerInfo) {
	if group == nil {
		return nil
	}
	for _, peer := range group.Replicas {
		if node := p.servers.nodeCalled(peer.Name); p.servers.isRunning(node) && (node >= 0 || p.servers.out() == 0) {
			running = append(running, peer)
		}
	}
	return running
}

func (p *player) checkLeadership(group *natswire.ClusterInfo, size int, current bool) error {
	if !p.clustered() {
		return nil
	}
	// One that has just been cut off or resumed may not know yet that it no longer leads.
	if group == nil || group.Leader == "" || !p.servers.isRunning(p.servers.nodeCalled(group.Leader)) {
		return fmt.Errorf("%w: there is no leader", errNotCurrent)
	}
	if !current {
		return nil
	}
	if group.Desired != nil && p.servers.out() == 0 {
		return fmt.Errorf("%w: it is still moving to other nodes", errNotCurrent)
	}
	// Old releases leave out a stopped node whose name they do not know.
	if replicas := len(group.Replicas) + 1; replicas > size || replicas+p.servers.out() < size {
		return fmt.Errorf("%w: the leader knows of %d, not %d", errNotCurrent, replicas, size)
	}
	followers := p.followers(group)
	if len(followers)+1+p.servers.out() < size {
		return fmt.Errorf("%w: the leader does not know every running node by name", errNotCurrent)
	}
	for _, peer := range followers {
		if !isCurrent(peer) {
			return lagError{fmt.Errorf("%w: %s lags by %d", errNotCurrent, peer.Name, peer.Lag)}
		}
	}
	return nil
}

// patience is shorter for a stream that has worked, and has had nothing to recover
// from, unless a large batch keeps its servers busy.
func (p *player) patience() time.Duration {
	disturbed := p.hasFaults() || p.scenario.Has(conformance.Shape{"stepdown|update|replace"})
	if disturbed || len(p.balance) == 0 || p.servers.members > largestPlacedBatch {
		return recoveryLimit
	}
	return undisturbedLimit
}

func (p *player) hasFaults() bool {
	return p.servers.upgradesUnasked || target.Faults(p.scenario) != "" || p.scenario.Has(conformance.Shape{"recreate"})
}

// awaitGroup repeats a probe of a stream or consumer for as long as it may be
// recovering. Absent is the code by which the server denies having it.
func (p *player) awaitGroup(absent natswire.ErrCode, patience time.Duration, probe func(limit time.Duration) error) error {
	limit, denied := firstProbeLimit, stopwatch{longestLap: replyLimit}
	recovering := func(err error) bool {
		mayReturn := (hasCode(err, absent) || hasCode(err, natswire.CodeStreamNotFound)) && p.clustered()
		return mayReturn && denied.lap(p.servers.Clock.Now()) < absenceLimit || errors.Is(err, errNotCurrent)
	}
	return p.retry(patience, recovering, func() error {
		err := probe(limit)
		if err != nil && !errors.Is(err, errNotCurrent) {
			limit = min(limit+firstProbeLimit/2, replyLimit)
		}
		return err
	})
}

// awaitLeader returns the stream's info once it has a leader and, if asked,
// once that leader calls every running follower current.
func (p *player) awaitLeader(current bool) (info natswire.StreamInfo, err error) {
	patience := p.patience()
	err = p.awaitGroup(natswire.CodeStreamNotFound, patience, func(limit time.Duration) (err error) {
		if info, err = p.info(limit); err != nil {
			return err
		}
		err = p.checkLeadership(info.Cluster, p.stream.settings.Replicas, current)
		// A follower may never catch up because the leader is wrong, which a reading of the others shows.
		if errors.As(err, new(lagError)) && p.lagging != nil && p.lagging.lap(p.servers.Clock.Now()) >= trailingLimit {
			return nil
		}
		return err
	})
	switch {
	case err == nil:
		p.judge.Tick(p.now())
		if p.suspected = !p.judge.Glimpsed(leaderOf(info), p.counters(info, nil)); p.suspected {
			p.reading = nil
		}
		return info, nil
	case hasCode(err, natswire.CodeStreamNotFound):
		p.judge.Vanished()
	case passing(err) || errors.Is(err, errNotCurrent):
		if _, err := p.connected(); err != nil {
			return info, err
		}
		p.judge.Stalled(fmt.Sprintf("the stream has not recovered after %s: %v", patience, err))
	default:
		return info, err
	}
	return info, errOver
}

// settle waits for the replicas, and reads them only if the counters are off.
// That keeps damage done before a fault from being blamed on the fault.
func (p *player) settle() error {
	if p.isRead() {
		return nil
	}
	info, err := p.awaitLeader(true)
	if err != nil || (p.judge.Plausible(p.counters(info, nil)) && !p.suspected) {
		return err
	}
	return p.verify()
}

func (p *player) isRead() bool { return p.reading != nil && !p.judge.Unsettled(p.now()) }

func (p *player) settleWithConsumers() error {
	if err := p.settle(); err != nil {
		return err
	}
	return p.auditAll()
}

func (p *player) verifyWithConsumers() error {
	if err := p.verify(); err != nil {
		return err
	}
	return p.auditAll()
}

// verifyEveryReplica does not spare a stream that can be read only by passing its
// lead around, which would hide bugs in log replay if it came before a fault.
func (p *player) verifyEveryReplica() error {
	if p.reading != nil && p.stream.hasRetention() && len(p.reading.Replicas) < p.stream.settings.Replicas-p.servers.out() {
		p.reading = nil
	}
	p.touring = true
	defer func() { p.touring = false }()
	return p.verify()
}

// verify reads the running replicas until the reading is right or has stayed wrong
// for long enough, and has it judged.
func (p *player) verify() error {
	if p.isRead() {
		return nil
	}
	if err := p.at(p.originsOf(p.stream.settings), p.verify); err != nil {
		return err
	}
	var reading, previous js.Reading
	var previousStanding js.Standing
	const longestRest = divergenceLimit / 3
	unchanged := stopwatch{longestLap: longestRest + time.Second}
	clock, readings := p.servers.Clock, 0
	p.lagging = &stopwatch{longestLap: longestAnswer}
	defer func() { p.lagging = nil }()
	_, err := wire.Poll(p.ctx, clock, 2*recoveryLimit, func() (done bool, err error) {
		readings++
		returned := p.history.Call(p.party())
		if reading, err = p.read(readings > 1); err != nil {
			return false, err
		}
		p.judge.Tick(p.now())
		returned()
		standing := p.judge.Assess(reading)
		if standing == js.Right || standing != previousStanding || !sameContents(reading, previous) {
			previous, previousStanding = reading, standing
			unchanged.reset()
			unchanged.lap(clock.Now())
			return standing == js.Right, nil
		}
		lasted := unchanged.lap(clock.Now())
		if lasted >= p.limitOf(standing) {
			return true, nil
		}
		// A reading is costly, and most of a shrinker's batch may be waiting here.
		return false, p.wait(min(lasted/2, longestRest))
	})
	if err != nil {
		return err
	}
	if p.judge.Conclude(reading); p.judge.Done() {
		return errOver
	}
	p.reading, p.behind = &reading, false
	return nil
}

// limitOf says how long a reading may stay the same before it is judged.
func (p *player) limitOf(standing js.Standing) time.Duration {
	switch {
	case standing == js.Trailing:
		return trailingLimit
	case standing == js.Behind && p.clustered():
		return recoveryLimit
	case standing == js.Behind && p.hasFaults():
		return recoveryLimit
	case standing == js.Behind:
		return undisturbedLimit
	case p.clustered():
		return divergenceLimit
	}
	return 0
}

// sameContents leaves out the counters of a tour, since each starts at another node.
func sameContents(a, b js.Reading) bool {
	sameMessages := func(a, b js.Replica) bool { return a.Node == b.Node && slices.Equal(a.Messages, b.Messages) }
	toured := len(a.Replicas) > 1 && a.Replicas[0].LookedUp
	return (toured || reflect.DeepEqual(a.Counters, b.Counters)) && slices.EqualFunc(a.Replicas, b.Replicas, sameMessages)
}
