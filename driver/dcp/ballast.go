package dcp

import (
	"errors"
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
)

// ballastOpaque marks the ballast's request, and so all that answers it.
const ballastOpaque = 0xba11a57

// addBallast decides a race inside the producer, between sending a backfill's
// last item and hearing that the backfill is over. It is called while backfills
// are held, and acts if one has lost its cursor.
//
// A connection's backfills take turns, and share one buffer. The ballast's
// document fits only into an empty buffer, and until it has gone in no backfill
// gets another turn, not even to say that it is over. So the item always wins.
func (p *player) addBallast() error {
	c := p.consumer
	// The ballast would use up a window, and need an id, behind the judge's back.
	if p.site.Ballast == nil || c == nil || p.options.Buffer > 0 || c.streamIDs {
		return nil
	}
	streams, err := p.readStreams()
	if err != nil || !slices.ContainsFunc(streams, streamStats.backfillsWithoutCursor) {
		return err
	}
	// A write that the first backfill does not find would bring a second.
	if err := p.awaitPersistence(); err != nil {
		return err
	}
	err = c.requestBallast(len(streams))
	if errors.Is(err, errOver) {
		p.disconnect()
		return nil
	}
	return err
}

func (c *consumer) requestBallast(others int) error {
	request := mcbp.Frame{Opcode: memd.CmdDcpStreamReq, VBucket: *c.site.Ballast, Opaque: ballastOpaque, Extras: mcbp.StreamRequest{End: 1}.Append(nil)}
	if err := c.client.Forward(&request); err != nil {
		return c.lost(err)
	}
	// Its answer comes before that to this.
	if _, err := c.call(mcbp.Frame{Opcode: memd.CmdNoop}); err != nil {
		return err
	}
	streams, err := c.readStreams()
	if err == nil && (len(streams) <= others || !slices.ContainsFunc(streams, func(s streamStats) bool { return s.backfilling && s.hasCursor })) {
		c.history.Doubt("the ballast, which fills the backfill buffer, did not come from disk")
	}
	return err
}

// besideBallast hides the ballast's frames from a judge, which knows one vbucket.
func (p *player) besideBallast(judge kv.Recorder) kv.Recorder {
	if p.site.Ballast == nil {
		return judge
	}
	return ballastFilter{judge}
}

type ballastFilter struct{ judge kv.Recorder }

func (f ballastFilter) Sent(client, server string, raw []byte) {
	if frame, err := mcbp.Decode(raw); err != nil || !isBallast(&frame) {
		f.judge.Sent(client, server, raw)
	}
}

func (f ballastFilter) Received(client, server string, raw []byte) {
	if frame, err := mcbp.Decode(raw); err != nil || !isBallast(&frame) {
		f.judge.Received(client, server, raw)
	}
}

// A producer numbers its noops as it likes.
func isBallast(frame *mcbp.Frame) bool {
	return frame.Opaque == ballastOpaque && frame.Opcode != memd.CmdDcpNoop
}
