package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/internal/natswire"
)

const (
	longestWrite = 1500 * time.Microsecond
	// electionLimit is how long a majority that need not answer is given to.
	electionLimit = 20 * time.Second
)

// suffer takes the scenario through a fault. Every member of a batch must come to the
// same meetings, whatever its own streams and requests are doing.
func (p *player) suffer(step conformance.Step, f fault) error {
	if !f.mends && !f.inflight && !p.overlaps && p.hasQuorum() {
		if err := p.at(p.sites, p.settleWithConsumers); err != nil {
			return err
		}
	}
	nodes, err := p.resolve(step, f.names)
	if err == nil && f.abrupt && !p.overlaps {
		err = p.rest()
	}
	if err == nil && !f.mends && !f.inflight {
		err = p.hearOut()
	}
	if err == nil {
		// Meeting first puts the requests of all scenarios just before the fault.
		err = p.meet(func() error { return p.servers.arm(p.ctx, f, nodes) })
	}
	if err != nil {
		return err
	}
	p.member.Keep()
	collect, err := p.launchHeld()
	if err == nil {
		err = p.launch()
	}
	if err != nil {
		return err
	}
	down := len(p.servers.outages.Stopped) + len(nodes)
	if err := p.meet(func() error { return p.servers.strike(p.ctx, f, nodes) }); err != nil {
		return err
	}
	for _, s := range p.sites {
		s.forgotten = s.forgotten || f.endsProcess && s.stream.settings.Storage == natswire.StorageMemory && 2*down > s.stream.settings.Replicas
	}
	// The reply came first, so it is judged first; a reading must wait for the nodes.
	agreed, err := collect()
	if err != nil {
		return err
	}
	p.noteFault(nodes, f.what)
	if err := p.countHarm(step, f, nodes); err != nil {
		return err
	}
	started, _ := step.(js.Start)
	if p.hasty = started.Hasty && !p.overlaps && !slices.ContainsFunc(p.sites, func(s *site) bool { return s.forgotten }); p.hasty {
		return nil
	}
	_, stops := step.(js.Stop)
	_, damages := step.(js.Damage)
	return p.recover(!agreed || !stops && !damages)
}

// meet ends the scenario if the batch's fault has missed.
func (p *player) meet(action func() error) error {
	err := p.member.Meet(p.ctx, action)
	if missed, ok := errors.AsType[missedError](err); ok {
		p.history.Doubt(missed.Error())
		return errOver
	}
	return err
}

func (s *Servers) arm(ctx context.Context, f fault, nodes []int) (err error) {
	if s.proof = nil; f.arm != nil {
		if s.proof, err = f.arm(ctx, s, nodes); err != nil {
			s.disarm()
		}
	}
	return err
}

// disarm closes the witnesses of a fault that will not strike.
func (s *Servers) disarm() {
	if s.proof != nil {
		_, s.proof = s.proof(), nil
	}
}

func (s *Servers) strike(ctx context.Context, f fault, nodes []int) error {
	if f.inflight && s.fresh {
		// A kill that follows at once would nearly always come before the request is read.
		time.Sleep(rand.N(longestWrite))
	}
	if f.leaves != nil {
		for _, node := range nodes {
			s.outages = s.outages.After(f.leaves(nodeNames[node]))
		}
	} else if f.need == partitions {
		s.outages = s.outages.After(js.Partition{Node: nodeNames[nodes[0]], From: nodeNames[nodes[1]]})
	}
	// A role that is back in service may be another node's next time.
	maps.DeleteFunc(s.roles, func(role string, _ int) bool { return s.boundTo(role) < 0 })
	err := f.strike(ctx, s, nodes)
	switch prove := s.proof; {
	case err == nil && prove != nil:
		s.proof = nil
		return prove()
	case err != nil && !f.mends && !errors.As(err, new(missedError)):
		return fmt.Errorf("%w: %w", errUnreachable, err)
	}
	return err
}

// onEach acts on real nodes together, and on simulated ones in turn.
func (s *Servers) onEach(nodes []int, act func(node int) error) error {
	var all errgroup.Group
	for _, node := range nodes {
		if s.fresh {
			all.Go(func() error { return act(node) })
		} else if err := act(node); err != nil {
			return err
		}
	}
	return all.Wait()
}

// roll takes the nodes one after another, as an operator would.
func (p *player) roll(nodes []int, step func(node string) conformance.Step) error {
	for _, node := range nodes {
		if err := p.playFault(step(nodeNames[node])); err != nil {
			return err
		}
	}
	return nil
}

func (p *player) playFault(step conformance.Step) error {
	switch step {
	case js.Upgrade{Node: js.All}:
		return p.roll(p.servers.everyNode(), func(node string) conformance.Step { return js.Upgrade{Node: node} })
	case js.Downgrade{Node: js.All}:
		return p.roll(p.servers.everyNode(), func(node string) conformance.Step { return js.Downgrade{Node: node} })
	}
	f, _ := faultOf(step)
	return p.suffer(step, f)
}

// mendAll ends a scenario with every node in service.
func (p *player) mendAll() error {
	outages := p.servers.outages
	for _, mend := range []struct {
		needed bool
		step   conformance.Step
	}{{len(outages.Paused) > 0, js.Resume{}}, {len(outages.CutOff)+len(outages.Links) > 0, js.Heal{}}, {len(outages.Stopped) > 0, js.Start{}}} {
		if mend.needed {
			if err := p.playFault(mend.step); err != nil {
				return err
			}
		}
	}
	if err := p.makeUpForHaste(); err != nil {
		return err
	}
	return p.await()
}

// finishUpgrade follows the final reading on a target with two releases, and repeats it
// with every node on the second.
func (p *player) finishUpgrade() error {
	old := slices.DeleteFunc(p.servers.everyNode(), func(node int) bool { return p.servers.releaseOf[node] > 0 })
	if !p.servers.upgradesUnasked || len(old) == 0 {
		return nil
	}
	if err := p.roll(old, func(node string) conformance.Step { return js.Upgrade{Node: node} }); err != nil {
		return err
	}
	return p.at(p.sites, p.finalReading)
}

func (p *player) makeUpForHaste() error {
	if !p.hasty {
		return nil
	}
	p.hasty = false
	return p.recover(true)
}

func (p *player) noteFault(nodes []int, what string) {
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = nodeNames[node]
	}
	if releases := p.servers.releases; releases != nil && p.servers.isRunning(nodes[0]) && p.servers.releaseOf[nodes[0]] > 0 {
		what += ", on " + releases[1]
	}
	p.judge.Tick(p.now())
	p.judge.Fault(strings.Join(names, ", "), what)
	for _, s := range p.sites {
		s.reading = nil
	}
	p.hangUp()
}

// A stream that was lost can be made anew only once every node runs.
func (p *player) hasQuorum() bool {
	outages := p.servers.outages
	return !outages.Any() || !slices.ContainsFunc(p.sites, func(s *site) bool { return s.forgotten || !outages.MustServe(s.stream.settings.Replicas, p.harmed) })
}

// recover waits until the streams can be used again, if enough nodes run. Requests that
// are outstanding are left to run into whatever comes next.
func (p *player) recover(andRead bool) error {
	switch {
	case p.busy:
		return nil
	case !p.hasQuorum():
		return p.member.Idle(func() error { return p.at(p.sites, p.hopeForLeader) })
	}
	if err := p.land(); err != nil {
		return err
	}
	back := func(node string) bool { return !p.servers.outages.Involves(node) }
	err := p.at(p.sites, func() (err error) {
		if p.forgotten {
			err = p.replaceStream()
		}
		if err == nil && (andRead || len(p.consumers) > 0 || slices.ContainsFunc(p.harmed, back) || p.judge.AwaitsReading()) {
			return p.verifyWithConsumers()
		}
		if err == nil {
			_, err = p.awaitLeader(false)
		}
		return err
	})
	p.harmed = slices.DeleteFunc(p.harmed, back)
	p.damaged = p.damaged && len(p.harmed) > 0
	return err
}

// hopeForLeader gives a majority that is not bound to elect one the time to.
func (p *player) hopeForLeader() error {
	outages := p.servers.outages
	if !outages.MayServe(p.stream.settings.Replicas) || p.forgotten {
		return nil
	}
	err := p.retry(electionLimit, func(err error) bool { return turnedAway(err) || errors.Is(err, errNotCurrent) }, func() error {
		info, err := p.info(firstProbeLimit)
		// A leader that was cut off goes on calling itself one, until it hears from the others.
		heard := slices.DeleteFunc(p.followers(info.Cluster), func(peer natswire.PeerInfo) bool { return !peer.Current || peer.Active > time.Second })
		if err == nil && 2*(len(heard)+1) <= p.stream.settings.Replicas {
			return errNotCurrent
		}
		return cmp.Or(err, p.checkLeadership(info.Cluster, 0, false))
	})
	if passing(err) || turnedAway(err) || errors.Is(err, errNotCurrent) {
		return nil
	}
	return err
}
