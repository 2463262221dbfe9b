package jetstream

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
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
	// absenceLimit is how long a recovering cluster may deny having a stream.
	absenceLimit = 30 * time.Second
	// undisturbedLimit is several times what an election takes.
	undisturbedLimit = 30 * time.Second
)

var errNotCurrent = errors.New("a replica is not current")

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
func (p *player) followers(info natswire.StreamInfo) (running []natswire.PeerInfo) {
	if info.Cluster == nil {
		return nil
	}
	for _, peer := range info.Cluster.Replicas {
		if node := p.servers.nodeCalled(peer.Name); p.servers.isRunning(node) && (node >= 0 || len(p.servers.stopped) == 0) {
			running = append(running, peer)
		}
	}
	return running
}

func (p *player) checkLeadership(info natswire.StreamInfo, current bool) error {
	if !p.clustered() {
		return nil
	}
	if leaderOf(info) == "" {
		return fmt.Errorf("%w: the stream has no leader", errNotCurrent)
	}
	if !current {
		return nil
	}
	// Old releases leave out a stopped node whose name they do not know.
	if replicas := len(info.Cluster.Replicas) + 1; replicas > p.stream.settings.Replicas || replicas+len(p.servers.stopped) < p.stream.settings.Replicas {
		return fmt.Errorf("%w: the leader knows of %d, not %d", errNotCurrent, replicas, p.stream.settings.Replicas)
	}
	followers := p.followers(info)
	if len(followers)+1+len(p.servers.stopped) < p.stream.settings.Replicas {
		return fmt.Errorf("%w: the leader does not know every running node by name", errNotCurrent)
	}
	for _, peer := range followers {
		if !peer.Current || peer.Lag > 0 {
			return fmt.Errorf("%w: %s lags by %d", errNotCurrent, peer.Name, peer.Lag)
		}
	}
	return nil
}

// patience is shorter for a stream that has worked, and has had nothing to recover
// from, unless a large batch keeps its servers busy.
func (p *player) patience() time.Duration {
	disturbed := p.scenario.Has(conformance.Shape{"crash|restart|stop|stepdown|update"})
	if disturbed || len(p.balance) == 0 || p.servers.members > largestPlacedBatch {
		return recoveryLimit
	}
	return undisturbedLimit
}

// awaitLeader returns the stream's info once it has a leader and, if asked,
// once that leader calls every running follower current.
func (p *player) awaitLeader(current bool) (info natswire.StreamInfo, err error) {
	started, limit := p.servers.Clock.Now(), firstProbeLimit
	recovering := func(err error) bool {
		absent := hasCode(err, natswire.CodeStreamNotFound) && p.clustered() && p.servers.Clock.Now().Sub(started) < absenceLimit
		return absent || errors.Is(err, errNotCurrent)
	}
	patience := p.patience()
	err = p.retry(patience, recovering, func() (err error) {
		if info, err = p.info(limit); err != nil {
			limit = min(limit+firstProbeLimit/2, replyLimit)
			return err
		}
		return p.checkLeadership(info, current)
	})
	switch {
	case err == nil:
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
	if p.reading != nil {
		return nil
	}
	info, err := p.awaitLeader(true)
	if err != nil || (p.judge.Plausible(p.counters(info, nil)) && !p.suspected) {
		return err
	}
	return p.verify()
}

// verify reads every running replica until the reading is right or has stayed
// wrong for long enough, and has it judged.
func (p *player) verify() error {
	if p.reading != nil {
		return nil
	}
	var reading, previous js.Reading
	var previousStanding js.Standing
	var unchangedSince time.Time
	clock, readings := p.servers.Clock, 0
	_, err := wire.Poll(p.ctx, clock, recoveryLimit, func() (done bool, err error) {
		readings++
		returned := p.history.Call(clientName)
		if reading, err = p.read(readings > 1); err != nil {
			return false, err
		}
		returned()
		standing := p.judge.Assess(reading)
		if standing == js.Right || standing != previousStanding || !sameContents(reading, previous) {
			previous, previousStanding, unchangedSince = reading, standing, clock.Now()
			return standing == js.Right, nil
		}
		unchanged := clock.Now().Sub(unchangedSince)
		if standing == js.Wrong && (!p.clustered() || unchanged >= divergenceLimit) {
			return true, nil
		}
		// A reading is costly, and most of a shrinker's batch may be waiting here.
		return false, p.member.Idle(func() error { return clock.Sleep(p.ctx, min(2*unchanged, divergenceLimit/3)) })
	})
	if err != nil {
		return err
	}
	if p.judge.Conclude(reading); p.judge.Done() {
		return errOver
	}
	p.reading = &reading
	return nil
}

func sameContents(a, b js.Reading) bool {
	sameMessages := func(a, b js.Replica) bool { return a.Node == b.Node && slices.Equal(a.Messages, b.Messages) }
	return reflect.DeepEqual(a.Counters, b.Counters) && slices.EqualFunc(a.Replicas, b.Replicas, sameMessages)
}
