package jetstream

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/internal/wire"
)

// replace proves itself by the stream's list of replicas.
func (p *player) replace(step js.Replace) error {
	if err := p.settleWithConsumers(); err != nil {
		return err
	}
	info, err := p.awaitLeader(true)
	if err != nil {
		return err
	}
	node, peers := p.nodeFor(step.Node, info), peersOf(info)
	name := p.servers.serverNames()[max(node, 0)]
	if node < 0 || !slices.Contains(peers, name) {
		return p.disturbed(step.Node + " holds no replica of the stream")
	}
	refusal := p.retry(deafLimit, nil, func() error {
		_, err := call[natswire.SuccessReply](&p.session, natswire.APIPeerRemove+p.stream.name, encode(natswire.PeerRemoveRequest{Peer: name}), replyLimit)
		return err
	})
	if refusal != nil && !passing(refusal) && !turnedAway(refusal) {
		return refusal
	}
	p.noteFault([]int{node}, "had its replica taken away")
	replaced, err := wire.Poll(p.ctx, p.servers.Clock, undisturbedLimit, func() (bool, error) {
		info, err := p.awaitLeader(false)
		return err == nil && info.Cluster.Desired == nil && len(peersOf(info)) == len(peers) && !slices.Contains(peersOf(info), name), err
	})
	if err == nil && !replaced {
		p.history.Doubt(fmt.Sprintf("no other node took over the replica on %s: %v", name, cmp.Or(refusal, errors.New("the request was accepted"))))
		return errOver
	}
	return cmp.Or(err, p.verifyWithConsumers())
}

func peersOf(info natswire.StreamInfo) []string {
	peers := []string{leaderOf(info)}
	for _, peer := range info.Cluster.Replicas {
		peers = append(peers, peer.Name)
	}
	return peers
}
