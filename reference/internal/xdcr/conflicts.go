package xdcr

import (
	"slices"

	"github.com/conform/conform/internal/hlv"
)

// conflictsKept bounds the conflict log.
const conflictsKept = 1024

// Conflict is the meeting of two versions, each written without sight of the
// other. Only vectors can tell that, so plain mode logs none.
type Conflict struct {
	Node    int
	VBucket uint16
	// Collection is the source's id.
	Collection     uint32
	Key            string
	SourceWon      bool
	Source, Target Side
}

// Side is one of the versions in a conflict.
type Side struct {
	CAS, Rev      uint64
	Flags, Expiry uint32
	Deleted       bool
	Vector        hlv.Vector
}

// Conflicts returns the latest entries of the conflict log, oldest first.
func (r *Replication) Conflicts() []Conflict { return slices.Clone(r.conflicts) }

func (v *version) side() Side {
	return Side{CAS: v.cas, Rev: v.rev, Flags: v.flags, Expiry: v.expiry, Deleted: v.deleted, Vector: v.vector}
}

func (p *pipeline) logIfConflict(c *change, target *version, sourceWon bool) {
	r, theirs := p.r, target.vector
	if r.Knobs.Has(equalVersionUnseen) {
		theirs.Current.CAS++
	}
	if !c.usesVectors || c.loggedAgainst == target.vector.Current || !concurrent(c.version.vector, theirs) {
		return
	}
	r.Knobs.Reach("xdcr/conflict")
	c.loggedAgainst = target.vector.Current
	if len(r.conflicts) == conflictsKept {
		r.conflicts = r.conflicts[1:]
	}
	r.conflicts = append(r.conflicts, Conflict{
		Node: p.node.id, VBucket: c.stream.vbucket, Collection: c.doc.collection, Key: c.doc.key,
		SourceWon: sourceWon, Source: c.version.side(), Target: target.side(),
	})
}
