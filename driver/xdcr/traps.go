package xdcr

import (
	"context"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/tap"
)

func trapFor(step conformance.Step) *trap {
	switch step := step.(type) {
	case xdcr.Refuse:
		verdict := tap.Refuse(memd.StatusTmpFail)
		for status, name := range mcbp.StatusNames {
			if name == step.Status {
				verdict = tap.Refuse(status)
			}
		}
		return &trap{key: step.Key, verdict: verdict, left: max(step.Times, 1)}
	case xdcr.Lose:
		switch step.What {
		case "reply":
			return &trap{key: step.Key, onReply: true, left: 1}
		case "connection":
			return &trap{key: step.Key, verdict: tap.Cut, left: 1}
		}
		return &trap{key: step.Key, verdict: tap.Drop, left: 1}
	}
	return &trap{key: step.(xdcr.Hold).Key, verdict: tap.Hold}
}

// await waits for a hold to catch a write, then reads the stats that must show
// it.
func (p *player) await(ctx context.Context, key string) error {
	deadline := p.site.Now().Add(p.lag + p.timing.Patience)
	for pause := 10 * time.Millisecond; !p.tap.holding(key); pause *= 2 {
		left := deadline.Sub(p.site.Now())
		if left <= 0 {
			p.history.Doubt("no write of " + key + " came to be held")
			return nil
		}
		if err := p.site.Sleep(ctx, min(pause, left)); err != nil {
			return err
		}
	}
	stats, err := p.statsAfter(ctx, p.timing.Refresh)
	if err == nil {
		p.judge.Holding(key, stats)
	}
	return err
}

func (p *player) release() {
	if len(p.tap.remove(isHold)) > 0 {
		p.site.Release()
	}
}

// disarm removes the traps that a settle leaves behind.
func (p *player) disarm() {
	for _, trap := range p.tap.remove(func(*trap) bool { return true }) {
		if !trap.sprung {
			p.history.Doubt("no write of " + trap.key + " came to be refused or lost")
		}
	}
}

// readTap passes the replicators' latest frames to the history and the judge.
func (p *player) readTap() {
	if !p.tap.drain(p.record) {
		p.history.Doubt("the replicator sent more frames than could be recorded")
	}
}

func (p *player) record(seen sighting, raw []byte) {
	frame, err := mcbp.Decode(raw)
	if err != nil {
		return
	}
	client, server := seen.link.Parties()
	if seen.released {
		p.history.Note(client, "released: "+mcbp.Describe(raw))
		return
	}
	if seen.fromBucket {
		p.history.Received(client, server, raw)
	} else {
		p.history.Sent(client, server, raw)
	}
	fate := xdcr.Delivered
	switch seen.verdict {
	case tap.Hold:
		fate = xdcr.Held
		p.history.Note(client, "that frame is held")
	case tap.Drop, tap.Cut:
		fate = xdcr.Lost
		p.history.Note(client, "that frame is lost")
	}
	p.judge.Frame(seen.link, &frame, fate)
}
