package xdcr

import (
	"cmp"
	"context"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/tap"
)

func (p *player) trapFor(step conformance.Step) *trap {
	switch step := step.(type) {
	case xdcr.Refuse:
		t := &trap{key: step.Key, request: cmp.Or(step.Request, writes), verdict: tap.Refuse(memd.StatusTmpFail), left: max(step.Times, 1)}
		t.vbucket, _ = p.site.Bucket(xdcr.Source).Locate(step.Key)
		for status, name := range mcbp.StatusNames {
			if name == step.Status {
				t.verdict = tap.Refuse(status)
			}
		}
		return t
	case xdcr.Lose:
		t := &trap{key: step.Key, request: cmp.Or(step.Request, writes), verdict: tap.Drop, left: 1}
		switch step.What {
		case "reply":
			t.verdict, t.onReply = tap.Pass, true
		case "connection":
			t.verdict = tap.Cut
		}
		return t
	}
	return &trap{key: step.(xdcr.Hold).Key, request: writes, verdict: tap.Hold}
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
			p.history.Doubt("no " + trap.request + " of " + trap.key + " came to be refused or lost")
		}
	}
}

// readTap passes the replicators' latest frames to the history and the judge.
func (p *player) readTap() {
	if !p.tap.drain(p.record) {
		p.judge.MissedFrames()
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
	p.history.Carried(conformance.Frame{Client: client, Server: server, FromServer: seen.fromBucket, Bytes: raw, Connection: seen.link.Connection})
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
