package jetstream

import (
	"cmp"
	"fmt"
	"slices"

	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/internal/natswire"
)

// A work queue refuses a throwaway consumer, and an interest stream would count it.
// Only the leader answers a lookup, so the lead is passed from node to node.

const tourTries = 40

// tour reads the leader's copy, and then those of the other nodes.
func (p *player) tour(info natswire.StreamInfo, others []string) (replicas []js.Replica, err error) {
	unseen := append([]string{cmp.Or(leaderOf(info), p.client.server)}, others...)
	for tries := 0; ; tries++ {
		if leader := cmp.Or(leaderOf(info), unseen[0]); slices.Contains(unseen, leader) {
			replica, err := p.lookUp(leader, info.State.LastSeq)
			if err != nil && !passing(err) {
				return nil, err
			}
			if p.clustered() {
				// The answers are one node's only if it still leads.
				after, lost := p.awaitLeader(false)
				if info = after; lost != nil {
					return nil, lost
				}
			}
			if err == nil && cmp.Or(leaderOf(info), leader) == leader {
				replica.Leader = len(replicas) == 0
				replicas, unseen = append(replicas, replica), slices.DeleteFunc(unseen, func(node string) bool { return node == leader })
			}
		}
		switch {
		case len(unseen) == 0:
			slices.SortFunc(replicas, func(a, b js.Replica) int { return cmp.Compare(a.Node, b.Node) })
			return replicas, nil
		case tries == tourTries:
			p.history.Doubt(fmt.Sprintf("replica %s could not be read, since it never took the lead", unseen[0]))
			return nil, errOver
		case p.clustered() && !slices.Contains(unseen, leaderOf(info)):
			if info, err = p.passLead(unseen[0]); err != nil {
				return nil, err
			}
		}
	}
}

func (p *player) lookUp(node string, lastSeq uint64) (js.Replica, error) {
	replica := js.Replica{Node: node, Current: true, Reached: lastSeq, LookedUp: true}
	for from := uint64(1); ; {
		request := encode(natswire.GetRequest{Seq: from, NextBySubject: ">"})
		reply, err := call[natswire.GetReply](&p.session, natswire.APIMessageGet+p.stream.name, request, replyLimit)
		switch m := reply.Message; {
		case hasCode(err, natswire.CodeMessageNotFound):
			replica.Frames = p.history.Latest(2*framesPerReplica, nil)
			return replica, nil
		case err != nil:
			return replica, err
		case m == nil || m.Seq < from || len(replica.Messages) == mostDeliveries:
			return replica, malformedError{fmt.Errorf("the first message from sequence %d on is none, an earlier one, or one of more than %d", from, mostDeliveries)}
		default:
			replica.Messages = append(replica.Messages, p.stream.message(m.Seq, m.Subject, m.Header, m.Data))
			replica.Deliveries, from = append(replica.Deliveries, js.Delivery{Time: nanos(m.Time)}), m.Seq+1
		}
	}
}
