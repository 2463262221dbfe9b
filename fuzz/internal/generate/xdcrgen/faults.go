package xdcrgen

import (
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/fuzz/internal/generate"
)

// trap sets a trap for a document, and mostly sends a change into it.
func (m *model) trap(d *generate.Draft, step func(key string) conformance.Step) (place xdcr.Place, baited bool) {
	place = m.place(d)
	for tries := 4; tries > 0 && !m.passes(place); tries-- {
		place = m.place(d)
	}
	place.Side = xdcr.Source
	if !d.Add(step(place.Key)) || d.OneIn(10) {
		return place, false
	}
	m.touch(d, place)
	return place, true
}

// hold releases what is held, or holds a write and perhaps races it.
func (m *model) hold(d *generate.Draft) {
	if d.OneIn(2) && d.Add(xdcr.Release{}) {
		return
	}
	place, baited := m.trap(d, func(key string) conformance.Step { return xdcr.Hold{Key: key} })
	if baited && d.Add(xdcr.Await{Key: place.Key}) && d.OneIn(2) {
		place.Side = xdcr.Target
		m.touch(d, place)
	}
}

func (m *model) refuse(d *generate.Draft) {
	status := generate.Pick(d, "", "no-memory", "busy", "no-access", "locked", "not-my-vbucket")
	times := generate.Maybe(d, 2, d.Between(2, 4))
	m.trap(d, func(key string) conformance.Step { return xdcr.Refuse{Key: key, Status: status, Times: times} })
}

func (m *model) lose(d *generate.Draft) {
	what := generate.Pick(d, "", "reply", "connection")
	m.trap(d, func(key string) conformance.Step { return xdcr.Lose{Key: key, What: what} })
}

func (m *model) restart(d *generate.Draft) { d.Add(xdcr.Restart{Owner: m.place(d).Key}) }

func (m *model) failover(d *generate.Draft) { d.Add(xdcr.Failover{Owner: m.place(d).Key}) }

// wait lasts part of an exchange, all of it, past a resend, or past a
// checkpoint and a push.
func (*model) wait(d *generate.Draft) {
	partway := time.Duration(d.Between(1, 40)) * time.Microsecond
	d.Add(xdcr.Wait{For: generate.Pick(d, partway, partway, time.Millisecond, time.Millisecond, 2*time.Second, 61*time.Second)})
}
