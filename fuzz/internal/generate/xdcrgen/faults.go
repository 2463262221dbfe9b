package xdcrgen

import (
	"slices"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/fuzz/internal/generate"
)

// trap sets a trap for a document, and sends a change into it. A trap that
// catches nothing would leave the scenario inconclusive.
func (m *model) trap(d *generate.Draft, step func(key string) conformance.Step, large bool) (place xdcr.Place, baited bool) {
	place, found := m.passingPlace(d)
	if !found || !d.Add(step(place.Key)) {
		return place, false
	}
	bait := m.passing(d, place)
	if large {
		bait.Body, bait.Size, bait.Large = "", 0, true
	}
	// On a seqno bucket, this keeps it from losing before it is written.
	if !bait.Durable && slices.Contains(m.written, xdcr.Place{Side: xdcr.Target, Collection: place.Collection, Key: place.Key}) {
		bait.Rev = max(bait.Rev, uint64(len(m.written)))
	}
	m.add(d, bait)
	// A later change must not take its place before it is sent.
	if !m.paused {
		d.Add(xdcr.Wait{For: time.Millisecond})
	}
	if d.OneIn(3) && !m.settings.FilterDeletion {
		m.deleteAt(d, place)
	}
	return place, true
}

// passingPlace looks for a source document that the settings let through.
func (m *model) passingPlace(d *generate.Draft) (place xdcr.Place, found bool) {
	for range 6 {
		if place = m.place(d); m.passes(place) {
			place.Side = xdcr.Source
			return place, true
		}
	}
	return place, false
}

// passing draws a write that no filter drops.
func (m *model) passing(d *generate.Draft, place xdcr.Place) xdcr.Set {
	step := setAt(d, place)
	if m.settings.FilterBinary || m.settings.Having != "" {
		step.Binary, step.Body, step.Tagged = false, "", m.settings.Having == "tag"
	}
	if m.settings.Having == "xattr" && !slices.Contains(step.Xattrs, "user") {
		step.Xattrs, step.Durable = append(step.Xattrs, "user"), false
	}
	return step
}

// hold releases what is held, or holds a write and perhaps races it.
func (m *model) hold(d *generate.Draft) {
	if d.OneIn(2) && d.Add(xdcr.Release{}) {
		return
	}
	place, baited := m.trap(d, func(key string) conformance.Step { return xdcr.Hold{Key: key} }, false)
	switch {
	case !baited || !d.Add(xdcr.Await{Key: place.Key}):
	case d.OneIn(2):
		place.Side = xdcr.Target
		m.touch(d, place)
	// The held write then meets UNKNOWN_COLLECTION.
	case d.OneIn(3) && d.Add(xdcr.DropCollection{Name: place.Collection}):
		d.Add(xdcr.CreateCollection{Name: place.Collection})
	}
}

func (m *model) refuse(d *generate.Draft) {
	step := xdcr.Refuse{
		Status: generate.Pick(d, "", "temporary-failure", "no-memory", "busy", "no-access", "locked", "not-my-vbucket", "not-initialized", "invalid", "internal-error"),
		Times:  generate.Maybe(d, 2, d.Between(2, 4)),
	}
	switch {
	case d.OneIn(3):
		step.Status = generate.Pick(d, "sync-write-pending", "guardrail", "exists", "not-found", "cas-invalid")
	case d.OneIn(3) && m.looksUp():
		step.Request = "lookup"
	case d.OneIn(10):
		step.Request, step.Key = "stream", generate.Pick(d, plainKeys...)
		if m.pauseNow(d); d.Add(step) {
			m.resume(d)
		}
		return
	}
	m.trap(d, func(key string) conformance.Step { step.Key = key; return step }, step.Request != "")
}

func (m *model) lose(d *generate.Draft) {
	step := xdcr.Lose{What: generate.Pick(d, "", "request", "reply", "reply", "connection", "connection")}
	if d.OneIn(4) && m.looksUp() {
		// A real replicator waits two minutes for an answer, unless the connection goes.
		step.Request, step.What = "lookup", generate.Pick(d, step.What, "connection", "connection", "connection")
	}
	m.trap(d, func(key string) conformance.Step { step.Key = key; return step }, step.Request != "")
}

// looksUp reports whether a large document is looked up before it is sent.
func (m *model) looksUp() bool {
	return m.buckets.Versioning || m.settings.Threshold == nil || *m.settings.Threshold <= 256
}

func (m *model) restart(d *generate.Draft) { d.Add(xdcr.Restart{Owner: m.place(d).Key}) }

func (m *model) failover(d *generate.Draft) { d.Add(xdcr.Failover{Owner: m.place(d).Key}) }

// wait lasts part of an exchange, all of it, past a resend, or past a
// checkpoint and a push.
func (m *model) wait(d *generate.Draft) {
	if d.OneIn(60) {
		m.settle(d)
		d.Add(xdcr.Checkpoint{})
		return
	}
	partway := time.Duration(d.Between(1, 40)) * time.Microsecond
	d.Add(xdcr.Wait{For: generate.Pick(d, partway, partway, time.Millisecond, time.Millisecond, 2*time.Second, generate.Pick(d, 2*time.Second, 61*time.Second))})
}
