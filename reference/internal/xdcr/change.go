package xdcr

import (
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/hlv"
	"github.com/conform/conform/internal/mcbp"
)

// AbsentKey is how a document is written after a lookup of its vector has found
// nothing. Both ways are legal.
type AbsentKey int

// A locking add is looked up again if it fails. A plain set leaves the conflict
// to the target.
const (
	AnyWrite AbsentKey = iota
	LockingAdd
	PlainSet
)

type phase int

const (
	lookingUp phase = iota
	writing
	// explaining follows a loss at the target, which is settled already. It
	// looks up the winner for the conflict log.
	explaining
)

// change is a document on its way to the target.
type change struct {
	stream *stream
	seqno  uint64
	// doc is the outgoing copy, and key carries the target's collection id.
	doc     document
	key     []byte
	version version
	// versioned is HLV mode. That, or mobile, has each write follow a lookup
	// of the target's vector.
	versioned, usesVectors bool
	loggedAgainst          hlv.Version

	phase phase
	// locking is a property of the latest write, never of the settings.
	locking bool
	// retried says that an earlier write's lock has failed.
	retried bool
	opcode  memd.CmdCode
	opaque  uint32
	request []byte
	// sentOn is nil while the request waits to be sent at dueAt. Otherwise dueAt
	// is when patience with its reply runs out.
	sentOn             *link
	dueAt              time.Time
	silences, setbacks int
}

// prepare makes the outgoing copy of a document.
func (r *Replication) prepare(s *stream, doc *document, to route) *change {
	c := &change{stream: s, doc: *doc, key: r.target.joinKey(to.to, doc.key)}
	doc = &c.doc
	c.versioned = r.source.versions(s.vbucket, doc.cas)
	c.usesVectors = c.versioned || r.settings.Mobile
	if r.settings.FilterBypassExpiry && (!doc.deleted || r.Knobs.Has(bypassZeroesDeleteTime)) || doc.expired && r.Knobs.Has(expirationTimeLost) {
		doc.expiry = 0
	}
	doc.setXattr(transactionXattr, "")
	if r.settings.Mobile {
		doc.setXattr(syncXattr, "")
	}
	stored := doc.xattr(hlv.Xattr)
	c.version = versionOf(doc.metadata, r.source.ID, stored, decodeOptional[importNote]([]byte(doc.xattr(importXattr))))
	if c.version.stale && (c.versioned || stored != "") {
		doc.setXattr(hlv.Xattr, string(r.stamped(c.version.vector).Encode()))
	}
	if !c.usesVectors {
		c.version.metadata = doc.metadata
	}
	c.version.hasXattrs = len(doc.xattrs) > 0
	return c
}

func (r *Replication) stamped(vector hlv.Vector) hlv.Vector {
	if len(vector.Previous) == 0 {
		return vector
	}
	r.Knobs.Reach("xdcr/vector-with-history")
	switch {
	case r.Knobs.Has(historyDropped):
		vector.Previous = nil
	case r.Knobs.Choose(2) == 1:
		vector = pruned(vector)
	}
	return vector
}

// begin sends a change's first request.
func (p *pipeline) begin(c *change) {
	size := mcbp.HeaderBytes + len(c.key) + len(c.doc.body)
	for _, xattr := range c.doc.xattrs {
		size += len(xattr.Key) + len(xattr.Value)
	}
	if c.usesVectors || size >= p.r.settings.OptimisticThreshold || p.r.Knobs.Choose(8) == 1 {
		p.lookUp(c, lookingUp)
	} else {
		p.write(c, unconditional)
	}
}

// guard is what protects the target from a write that should not win.
type guard struct {
	// add needs there to be no live document, and cas, unless 0, that version.
	add bool
	cas uint64
	// resolved tells the target not to resolve the conflict again.
	resolved bool
}

var unconditional guard

// resolve decides what follows a lookup. A nil target is an absent key.
func (p *pipeline) resolve(c *change, target *targetCopy) {
	if target == nil {
		p.write(c, p.guardAbsent(c))
		return
	}
	won := beats(c.version.metadata, target.version.metadata, p.r.target.LWW)
	p.logIfConflict(c, &target.version, won)
	switch {
	case !won:
		p.loseAtSource(c)
	case !c.usesVectors:
		p.write(c, unconditional)
	default:
		if p.r.settings.Mobile {
			p.keepMobileState(c, target)
		}
		p.write(c, guard{cas: target.storedCAS, resolved: true})
	}
}

// guardAbsent leaves the target's conflict resolution on. There is no CAS to
// lock, and an add alone would replace a tombstone made since the lookup.
func (p *pipeline) guardAbsent(c *change) guard {
	k := p.r.Knobs
	if !c.usesVectors {
		return unconditional
	}
	if c.doc.deleted {
		k.Reach("xdcr/delete-of-absent-key")
		return guard{resolved: k.Has(unlockedDelete)}
	}
	if c.retried && k.Has(retriedAddUnguarded) {
		return guard{resolved: true}
	}
	if how := p.r.AbsentKey; how == PlainSet || how == AnyWrite && k.Choose(2) == 1 {
		return unconditional
	}
	return guard{add: true, resolved: k.Has(addOverTombstone)}
}

// keepMobileState has a write leave Sync Gateway's view of the target intact:
// its attribute stays, and the CAS does not fall below that of its import.
func (p *pipeline) keepMobileState(c *change, target *targetCopy) {
	if !p.r.Knobs.Has(syncXattrLost) {
		c.doc.setXattr(syncXattr, target.sync)
	}
	if target.version.imported && target.storedCAS >= c.doc.cas {
		p.r.Knobs.Reach("xdcr/write-over-import")
		vector := c.version.vector
		vector.CAS = target.storedCAS + 1
		c.doc.cas, c.doc.rev = vector.CAS, c.version.rev
		c.doc.setXattr(hlv.Xattr, string(vector.Encode()))
		c.doc.setXattr(importXattr, "")
	}
}

func (p *pipeline) loseAtSource(c *change) {
	p.r.Knobs.Reach("xdcr/lost-at-source")
	p.counters[DocsFailedCRSource]++
	s := c.stream
	s.lastSourceLoss = max(s.lastSourceLoss, c.seqno)
	if c.seqno == s.lastSourceLoss || !p.r.Knobs.Has(unsortedCRLosses) {
		p.settle(s, c.seqno)
	}
	p.forget(c)
}

func (p *pipeline) write(c *change, g guard) {
	k, doc := p.r.Knobs, &c.doc
	request := mcbp.Frame{Opcode: memd.CmdSetMeta, CAS: g.cas, Value: doc.body}
	meta := mcbp.WithMeta{Flags: doc.flags, Expiry: doc.expiry, Rev: doc.rev, CAS: doc.cas}
	switch {
	case doc.deleted:
		request.Opcode = memd.CmdDelMeta
	case g.add:
		request.Opcode = mcbp.CmdAddMeta
	}
	if len(doc.xattrs) > 0 || doc.hasXattrs && k.Has(emptyXattrFlag) {
		request.Datatype, request.Value = mcbp.Xattrs, append(mcbp.AppendXattrs(nil, doc.xattrs), doc.body...)
	}
	if doc.compressed && p.r.settings.compresses() && (len(doc.xattrs) == 0 || !k.Has(notRecompressed)) {
		if compressed := mcbp.Compress(request.Value); len(compressed) < len(request.Value) {
			request.Datatype, request.Value = request.Datatype|mcbp.Snappy, compressed
		}
	}
	if k.Has(flagsDropped) {
		meta.Flags = 0
	}
	if p.r.target.LWW && !k.Has(forceAcceptOmitted) {
		meta.Options |= memd.UseLwwConflictResolution
	}
	if doc.expired && !k.Has(expirySentAsDelete) {
		meta.Options |= memd.IsExpiration
	}
	if g.resolved {
		meta.Options |= memd.SkipConflictResolution
	}
	request.Extras = meta.Append(make([]byte, 0, 28))
	c.locking = g.add || g.cas != 0
	p.issue(c, writing, &request)
}
