package jetstream

import (
	"fmt"
	"slices"

	"github.com/conform/conform/conformance"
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
		if fault, _ := faultOf(step); len(fault.names) > 0 && isRole(fault.names[0]) {
			return fault.names[0]
		}
	}
	return ""
}

func isRole(name string) bool { return name == js.Leader || name == js.Follower }

// resolve returns the nodes that a fault is for.
func (p *player) resolve(step conformance.Step, names []string) (nodes []int, err error) {
	outages := p.servers.outages
	if names == nil {
		switch step.(type) {
		case js.Start:
			names = outages.Stopped
		case js.Resume:
			names = outages.Paused
		default:
			names = slices.DeleteFunc(slices.Clone(nodeNames), func(name string) bool { return !outages.IsPartitioned(name) })
		}
	}
	for _, name := range names {
		node := nodeNamed(name)
		switch {
		case name == js.All || !p.clustered():
			return p.servers.everyNode(), nil
		case node < 0:
			if node, err = p.resolveRole(name); err != nil {
				return nil, err
			}
		}
		nodes = append(nodes, node)
	}
	return nodes, nil
}

// boundTo returns the node that a role goes on meaning while that is out, or -1.
func (s *Servers) boundTo(role string) int {
	if node, known := s.roles[role]; known && s.outages.Involves(nodeNames[node]) {
		return node
	}
	return -1
}

// nodeFor is for a step of one scenario alone. It returns -1 if no node has the role.
func (p *player) nodeFor(name string, info natswire.StreamInfo) int {
	switch bound := p.servers.boundTo(name); {
	case !p.clustered():
		return 0
	case !isRole(name):
		return nodeNamed(name)
	case bound >= 0:
		return bound
	}
	return append(p.holders(name, info), -1)[0]
}

// holders lists the nodes in service that have a role in the stream.
func (p *player) holders(role string, info natswire.StreamInfo) (nodes []int) {
	if info.Cluster == nil {
		return nil
	}
	for at, name := range peersOf(info) {
		if node := p.servers.nodeCalled(name); (at == 0) == (role == js.Leader) && node >= 0 && !p.servers.outages.Involves(nodeNames[node]) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// resolveRole lets the streams of a batch, which have different leaders, agree on the
// node that suits most. The others move.
func (p *player) resolveRole(role string) (int, error) {
	if bound := p.servers.boundTo(role); bound >= 0 {
		return bound, nil
	}
	var info natswire.StreamInfo
	var err error
	hasLeader := p.hasQuorum()
	if hasLeader {
		if info, err = p.awaitLeader(!p.overlaps); err != nil {
			return 0, err
		}
	}
	p.servers.vote(p.holders(role, info))
	if err := p.member.Meet(p.ctx, func() error { p.servers.cast(role); return nil }); err != nil {
		return 0, err
	}
	victim := p.servers.roles[role]
	for tries := 0; hasLeader && !slices.Contains(p.holders(role, info), victim); tries++ {
		preferred := victim
		if role == js.Follower {
			preferred = append(p.holders(role, info), victim)[0]
		}
		if tries == steeringTries || p.stream.settings.Replicas == 1 || !slices.Contains(peersOf(info), p.servers.serverNames()[victim]) {
			return 0, target.ErrRegroup
		}
		if info, err = p.passLead(p.servers.serverNames()[preferred]); err != nil {
			return 0, err
		}
	}
	return victim, nil
}

func (s *Servers) vote(nodes []int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, node := range nodes {
		s.votes[node]++
	}
}

// cast gives a role to a node in service, and takes the other role from it.
func (s *Servers) cast(role string) {
	score := func(node int) int {
		if s.outages.Involves(nodeNames[node]) {
			return -1
		}
		return s.votes[node]
	}
	victim := slices.MaxFunc(s.everyNode(), func(a, b int) int { return score(a) - score(b) })
	roles := map[string]int{role: victim}
	for other, node := range s.roles {
		if other != role && node != victim {
			roles[other] = node
		}
	}
	s.roles, s.votes = roles, [mostNodes]int{}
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
