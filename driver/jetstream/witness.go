package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/internal/wire"
)

// stillness is how long something that took a moment before a fault must not happen after it.
const stillness = 200 * time.Millisecond

// proof returns a missedError unless a fault has struck, and closes its connections.
type proof func() error

func (s *Servers) witness(ctx context.Context, node int) (*session, error) {
	aside := s.aside(ctx)
	aside.id += "_witness_" + nodeNames[node]
	_, err := aside.greet(node, deafLimit)
	return aside, err
}

// witnessSilence shows that a node which answered a ping no longer does.
func witnessSilence(ctx context.Context, s *Servers, nodes []int) (proof, error) {
	const tries = 5
	w, err := s.witness(ctx, nodes[0])
	return func() error {
		defer w.hangUp()
		// A signal takes a moment to reach every thread.
		for i := 0; i < tries && w.client != nil; i++ {
			if errors.Is(w.client.ping(s.Clock.Now().Add(stillness)), errSilence) {
				return nil
			}
			_ = s.Clock.Sleep(ctx, retryPause)
		}
		return missedError{fmt.Errorf("%s went on answering, although it was paused", nodeNames[nodes[0]])}
	}, err
}

// witnessSeparation shows that a message which crossed between two nodes no longer does.
// Nodes tell each other where they listen, and may have found a way around the kit.
func witnessSeparation(ctx context.Context, s *Servers, nodes []int) (proof, error) {
	var proofs []proof
	all := func() (err error) {
		for _, prove := range proofs {
			err = cmp.Or(err, prove())
		}
		return err
	}
	others := nodes[1:]
	if len(others) == 0 {
		others = s.everyNode()
	}
	for _, other := range others {
		a, b := nodeNames[nodes[0]], nodeNames[other]
		if a == b || s.outages.Parts(a, b) || !s.outages.Answers(a) || !s.outages.Answers(b) {
			continue
		}
		prove, err := s.witnessLink(ctx, nodes[0], other)
		if proofs = append(proofs, prove); err != nil {
			return all, err
		}
	}
	return all, nil
}

func (s *Servers) witnessLink(ctx context.Context, from, to int) (proof, error) {
	sender, unreachable := s.witness(ctx, from)
	listener, err := s.witness(ctx, to)
	crosses := func() bool {
		subject := listener.client.newSubject()
		if sender.client.send(natswire.Op{Kind: natswire.Pub, Subject: subject}) != nil || sender.client.ping(s.Clock.Now().Add(deafLimit)) != nil {
			return false
		}
		_, err := listener.client.await(subject, stillness, nil)
		return err == nil
	}
	if err = cmp.Or(unreachable, err); err == nil {
		if linked, _ := wire.Poll(ctx, s.Clock, deafLimit, func() (bool, error) { return crosses(), nil }); !linked {
			err = missedError{fmt.Errorf("%s and %s had no link to cut", nodeNames[from], nodeNames[to])}
		}
	}
	return func() error {
		defer sender.hangUp()
		defer listener.hangUp()
		if err == nil && crosses() {
			return missedError{fmt.Errorf("%s still reaches %s, although their link was cut", nodeNames[from], nodeNames[to])}
		}
		return nil
	}, err
}
