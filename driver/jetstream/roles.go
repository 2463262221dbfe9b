package jetstream

import (
	"fmt"
	"slices"

	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/natswire"
)

const (
	// Old releases ignore the preferred node, and may never elect it.
	steeringTries = 4
	placingTries  = 20
	// Creating streams is most of the cost of a batch larger than this.
	largestPlacedBatch = 64
)

// placeLeader makes the stream anew until its leader suits the first fault on a
// role. Steering would be quicker, but a new leader takes a snapshot, which
// hides bugs in log replay.
func (p *player) placeLeader() error {
	role := p.firstRole()
	if role == "" || p.servers.members < 2 || p.servers.members > largestPlacedBatch {
		return nil
	}
	for range placingTries {
		leader, err := p.leader()
		if err != nil || (leader == 0) == (role == js.Leader) {
			return err
		}
		if err := p.remove(p.stream.name, recoveryLimit); err != nil {
			return err
		}
		if err := p.replaceStream(); err != nil {
			return err
		}
	}
	return nil
}

func (p *player) firstRole() string {
	for _, step := range p.scenario.Steps {
		if fault, ok := outageOf(step); ok && (fault.node == js.Leader || fault.node == js.Follower) {
			return fault.node
		}
	}
	return ""
}

// resolve turns a role into a node. The streams of a batch have different
// leaders, so they agree on the node that suits most, and the others move.
func (p *player) resolve(name string) ([]int, error) {
	switch {
	case !p.clustered():
		return []int{0}, nil
	case name == js.All:
		return p.servers.everyNode(), nil
	case nodeNamed(name) >= 0:
		return []int{nodeNamed(name)}, nil
	}
	leader, err := p.leader()
	if err != nil {
		return nil, err
	}
	p.servers.vote(leader)
	if err := p.member.Meet(p.ctx, func() error { p.servers.chooseVictim(name); return nil }); err != nil {
		return nil, err
	}
	victim := p.servers.victim
	preferred := victim
	if name == js.Follower {
		preferred = (victim + 1) % p.servers.Nodes
	}
	for tries := 0; (leader == victim) != (name == js.Leader); tries++ {
		if tries == steeringTries || p.stream.settings.Replicas == 1 {
			return nil, target.ErrRegroup
		}
		if _, err = p.passLead(p.servers.serverNames()[preferred]); err == nil {
			leader, err = p.leader()
		}
		if err != nil {
			return nil, err
		}
	}
	return []int{victim}, nil
}

func (s *Servers) vote(leader int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leaders[leader]++
}

func (s *Servers) chooseVictim(role string) {
	best := slices.Max(s.leaders[:s.Nodes])
	if role == js.Follower {
		best = slices.Min(s.leaders[:s.Nodes])
	}
	s.victim, s.leaders = slices.Index(s.leaders[:], best), [mostNodes]int{}
}

func (p *player) leader() (int, error) {
	info, err := p.awaitLeader(true)
	node := p.servers.nodeCalled(leaderOf(info))
	if err == nil && node < 0 {
		err = fmt.Errorf("the leader calls itself %.40q, as none of the nodes does", leaderOf(info))
	}
	return node, err
}

// passLead asks for a new leader, and returns the info from the one elected.
func (p *player) passLead(preferred string) (natswire.StreamInfo, error) {
	subject := natswire.APIStepDown + p.stream.name
	request := natswire.StepDownRequest{Placement: natswire.Placement{Preferred: preferred}}
	_, err := call[natswire.SuccessReply](&p.session, subject, encode(request), replyLimit)
	if hasCode(err, natswire.CodeBadRequest) {
		_, err = call[natswire.SuccessReply](&p.session, subject, nil, replyLimit)
	}
	if err != nil && !passing(err) && !turnedAway(err) {
		return natswire.StreamInfo{}, err
	}
	return p.awaitLeader(true)
}
