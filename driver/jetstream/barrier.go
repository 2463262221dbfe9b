package jetstream

import (
	"errors"
	"time"

	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/internal/wire"
)

// awaitSettings returns once every node has applied the latest settings of streams and
// consumers. They travel outside a stream's log, where the next publish can overtake
// them, and only a leader answers for them. But a node applies them in order, so one
// that has joined a new stream has them all. A stream without retention needs none of
// this, since the consumers that read its replicas show the same.
func (p *player) awaitSettings() error {
	_, simulated := p.servers.Clock.(*wire.Sim)
	if simulated || !p.stream.hasRetention() || p.stream.settings.Replicas == 1 || p.servers.out() > 0 {
		return nil
	}
	// The streams of a scenario count from 1.
	barrier := newStream(p.id+"_0", js.Stream{Replicas: p.servers.Nodes, Storage: natswire.StorageMemory})
	if _, err := p.create(&barrier); errors.As(err, new(roomError)) {
		return nil
	} else if err != nil {
		return err
	}
	err := p.awaitGroup(natswire.CodeStreamNotFound, recoveryLimit, func(limit time.Duration) error {
		info, err := call[natswire.StreamInfo](&p.session, natswire.APIStreamInfo+barrier.name, nil, limit)
		if err != nil {
			return err
		}
		return p.checkLeadership(info.Cluster, p.servers.Nodes, true)
	})
	if errors.Is(err, errNotCurrent) || passing(err) || turnedAway(err) {
		p.history.Doubt("not every node was seen to apply the settings: " + err.Error())
		return errOver
	} else if err != nil {
		return err
	}
	return p.remove(barrier.name, recoveryLimit)
}
