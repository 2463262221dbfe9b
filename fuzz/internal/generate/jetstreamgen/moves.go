package jetstreamgen

import (
	"slices"

	"github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/fuzz/internal/generate"
)

func (m *model) publish(d *generate.Draft) {
	if m.stream.Kind != "" {
		m.callClient(d)
		return
	}
	step := jetstream.Publish{Subject: m.subject(d)}
	if d.Uses("counts") && d.OneIn(3) {
		step.Count = d.Small(2, 8)
		if d.OneIn(16) {
			step.Count = d.Between(20, 70)
		}
	}
	if m.stream.MaxBytes == smallBlockBytes {
		step.Count, step.Size = min(step.Count, 8), new(generate.Pick[uint32](d, 3000, 7900, 7900, 15_900, 15_921, 32_000))
	}
	if m.add(d, step) {
		m.store(step.Subject, step.Count)
	}
}

// stock gives a replica's recovery something to lose on every subject.
func (m *model) stock(d *generate.Draft) {
	if !d.Cluster || m.stream.Kind != "" || !d.Uses("stock") {
		return
	}
	for _, subject := range m.subjects {
		if m.add(d, jetstream.Publish{Subject: subject}) {
			m.store(subject, 1)
		}
	}
}

func (m *model) callClient(d *generate.Draft) {
	name := m.subject(d)
	switch call := generate.Pick(d, "put", "put", "put", "delete", "delete", "purge", "purge-deletes", "create", "update", "history", "watch"); {
	case m.stream.Kind == "object":
		m.add(d, jetstream.Object{Call: generate.Pick(d, "put", "put", "delete"), Name: name})
	case call == "purge-deletes":
		m.add(d, jetstream.KV{Call: call, KeepMarkers: d.NextBool()})
	case call == "update":
		m.add(d, jetstream.KV{Call: call, Key: name, Revision: generate.Pick(d, m.seq(d), slices.Max(append(m.matching(name), 0)))})
	case call == "history":
		m.add(d, jetstream.KV{Call: call, Key: name})
		return
	default:
		m.add(d, jetstream.KV{Call: call, Key: name})
	}
	m.store(name, 1)
}

// publishAgain has so few ids that they repeat.
func (m *model) publishAgain(d *generate.Draft) {
	step := jetstream.Publish{Subject: m.subject(d), ID: generate.Pick(d, "x", "x", "y"), Count: generate.Maybe(d, 8, 2)}
	if m.add(d, step) && m.isNew(step.ID) {
		m.store(step.Subject, 1)
	}
}

func (m *model) publishIfLast(d *generate.Draft) {
	step := jetstream.Publish{Subject: m.subject(d), ID: generate.Maybe(d, 8, "x")}
	actual, claim := m.last, &step.ExpectLastSeq
	if !d.OneIn(3) {
		actual, claim = slices.Max(append(m.matching(step.Subject), 0)), &step.ExpectLastSubjectSeq
	}
	*claim = new(generate.Pick(d, actual, actual, m.seq(d)))
	if m.add(d, step) && **claim == actual {
		m.store(step.Subject, 1)
	}
}

func (m *model) rollUp(d *generate.Draft) {
	step := jetstream.Publish{Subject: m.subject(d), Rollup: generate.Pick(d, "sub", "sub", "all"), ID: generate.Maybe(d, 8, "y")}
	if !m.add(d, step) || m.stream.DenyRollup || m.stream.DenyPurge {
		return
	}
	m.store(step.Subject, 1)
	if step.Rollup == "sub" {
		m.trim(step.Subject, 1)
	} else {
		m.trim("", 1)
	}
}

func (m *model) purgeAll(d *generate.Draft) { m.purge(d, jetstream.Purge{EmptyJSON: d.OneIn(3)}) }

func (m *model) purgeSubject(d *generate.Draft) {
	if d.Uses("odd filters") && d.OneIn(8) {
		m.add(d, jetstream.Purge{Filter: m.subject(d), Outside: true})
		return
	}
	m.purge(d, jetstream.Purge{Filter: m.filter(d)})
}

func (m *model) purgeBelow(d *generate.Draft) {
	// With a keep as well, it must be refused.
	m.purge(d, jetstream.Purge{Filter: generate.Maybe(d, 2, m.filter(d)), Seq: m.seq(d), Keep: generate.Maybe[uint64](d, 24, 1)})
}

func (m *model) purgeKeeping(d *generate.Draft) {
	filter := generate.Maybe(d, 2, m.filter(d))
	m.purge(d, jetstream.Purge{Filter: filter, Keep: max(1, d.Edge(1, uint64(len(m.matching(filter)))))})
}

func (m *model) purge(d *generate.Draft, step jetstream.Purge) {
	switch {
	case !m.add(d, step) || m.stream.DenyPurge || step.Seq > 0 && step.Keep > 0:
	case step.Keep > 0:
		m.trim(step.Filter, int(step.Keep))
	default:
		m.remove(slices.DeleteFunc(m.matching(step.Filter), func(seq uint64) bool { return step.Seq > 0 && seq >= step.Seq })...)
		if step.Filter == "" {
			m.last = max(m.last+1, step.Seq) - 1
		}
	}
}

func (m *model) delete(d *generate.Draft) {
	step := jetstream.Delete{Seq: max(1, m.seq(d)), Erase: d.Uses("erase") && d.NextBool()}
	if m.add(d, step) && !m.stream.DenyDelete {
		m.remove(step.Seq)
	}
}

func (m *model) updateLimits(d *generate.Draft) {
	var step jetstream.Update
	updated := m.stream
	limit := func(count int) uint32 { return uint32(d.Edge(1, uint64(count))) }
	if d.NextBool() {
		updated.MaxMsgs = limit(len(m.stored))
		step.MaxMsgs = &updated.MaxMsgs
	}
	if step.MaxMsgs == nil || d.OneIn(4) {
		updated.MaxMsgsPerSubject = limit(len(m.matching(m.subject(d))))
		step.MaxMsgsPerSubject = &updated.MaxMsgsPerSubject
	}
	if !m.add(d, step) {
		return
	}
	m.stream = updated
	for _, subject := range m.subjects {
		m.trim(subject, int(m.stream.MaxMsgsPerSubject))
	}
	m.trim("", int(m.stream.MaxMsgs))
}

func (m *model) updateOther(d *generate.Draft) {
	switch roll := d.Below(8); {
	case roll == 0:
		m.add(d, jetstream.Update{Storage: generate.Pick(d, "file", "memory")})
	case roll == 1:
		m.add(d, jetstream.Update{FirstSeq: max(1, m.seq(d))})
	case roll < 5 && d.Cluster:
		m.add(d, jetstream.Update{Replicas: generate.Pick(d, []int{1, 3, 5}[:m.nodes/2+1]...)})
	default:
		if step := (jetstream.Update{Discard: generate.Pick(d, "old", "new")}); m.add(d, step) {
			m.stream.Discard = step.Discard
		}
	}
}

// A lone server only ever refuses it.
func (m *model) stepDown(d *generate.Draft) {
	if d.Cluster || d.OneIn(8) {
		m.add(d, jetstream.Stepdown{Inflight: d.OneIn(4)})
	}
}
