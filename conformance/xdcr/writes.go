package xdcr

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

const (
	defaultThreshold = 256
	skipsResolution  = memd.SkipConflictResolution | memd.ForceMetaOp
)

// sends is what one side's replicator has done with a version.
type sends struct {
	lookedUp, sawAbsent, written bool
	// connection carried its latest write. Once that has answered with a bounce,
	// which calls for a new map or manifest, repeats counts further writes on it.
	connection, repeats int
	bounce              memd.StatusCode
	// finals counts the replies that settled it.
	finals int
}

func (x exchange) write() {
	from := x.link.From
	r, place := x.addressed()
	meta, err := mcbp.ParseWithMeta(x.frame.Extras)
	if err != nil {
		x.breaks(wellFormedExchange, "is malformed: "+err.Error(), "24 or 28 bytes of extras")
	}
	if r == nil || err != nil {
		return
	}
	f := &flight{record: r, opcode: x.frame.Opcode, lock: x.frame.CAS, stored: meta.CAS}
	f.version = r.withCAS(meta.CAS, f.opcode == memd.CmdDelMeta, from)
	fresh := x.launch(f)
	x.checkOptions(place.Key, f, meta)
	x.checkPayload(f, place, meta)
	v := f.version
	if v == nil {
		x.wire.tallies[from].untidy = true
		return
	}
	if !fresh {
		return
	}
	sent := &v.sends[from]
	if x.fate == Lost || sent.written && sent.connection != x.link.Connection {
		x.wire.tallies[from].untidy, sent.bounce, sent.repeats = true, 0, 0
	}
	if sent.bounce != 0 {
		if sent.repeats++; sent.repeats == mostRepeats+1 {
			x.fail(errorStatusObeyed, r, fmt.Sprintf("%s is sent again and again on a connection that has answered %s", v, mcbp.StatusName(sent.bounce)),
				"no write until there is a new map or manifest", fmt.Sprintf("%d more writes", sent.repeats))
		}
	}
	sent.written, sent.connection = true, x.link.Connection
	v.held, v.setback = v.held || x.fate == Held, setback{}
	if x.fate == Lost {
		v.setback = setback{transientFailureRetried, "its write was lost on the way"}
	}
}

func (x exchange) checkOptions(key string, f *flight, meta mcbp.WithMeta) {
	options := meta.Options
	write := func() string { return mcbp.OpcodeName(f.opcode) + " of " + key }
	shown := func() string { return fmt.Sprintf("options %#x, header CAS %d", uint32(options), f.lock) }
	allowed := skipsResolution | memd.UseLwwConflictResolution
	if f.opcode == memd.CmdDelMeta {
		allowed |= memd.IsExpiration
	}
	if options&^allowed != 0 || meta.TrailerBytes != 0 {
		x.breaks(wellFormedExchange, "has an option that a replicator has no use for", fmt.Sprintf("no options but %#x, and no trailer", uint32(allowed)))
	}
	x.history.Exercise(forceAcceptOnLWW)
	if forced := options&memd.UseLwwConflictResolution != 0; x.lww && !forced {
		x.fail(forceAcceptOnLWW, f.record, write()+" goes to an lww bucket without FORCE_ACCEPT", "option 0x02", shown())
	} else if !x.lww && forced {
		x.fail(forceAcceptOnLWW, f.record, write()+" goes to a seqno bucket with FORCE_ACCEPT", "no option 0x02", shown())
	}
	_, seen := f.record.sighting(x.link.From, f.lock)
	if options&skipsResolution != 0 {
		x.history.Exercise(winnerSurvives)
		stale := f.version != nil && !f.version.sends[x.link.From].sawAbsent
		if !seen || f.lock == 0 && (f.opcode == memd.CmdSetMeta || stale) {
			x.fail(winnerSurvives, f.record, write()+" skips conflict resolution without the lock from a lookup", "the CAS that a lookup saw in the header", shown())
		}
		x.checkResolved(f)
	} else if f.lock != 0 && !seen {
		x.breaks(wellFormedExchange, "is locked to a CAS that no lookup saw", "0, or the CAS from a lookup")
	}
	v := f.version
	if v == nil || v.Side != x.link.From || !v.isTombstone() {
		return
	}
	if marked := options&memd.IsExpiration != 0; v.Kind == expiration && !marked {
		x.fail(arrivesUnchanged, f.record, fmt.Sprintf("%s travels as a plain deletion", v), "option 0x10", shown())
	} else if marked && !f.record.mayExpire {
		x.fail(arrivesUnchanged, f.record, fmt.Sprintf("%s travels as an expiration", v), "no option 0x10", shown())
	}
}

// checkResolved repeats the conflict resolution that a write claims to have had.
func (x exchange) checkResolved(f *flight) {
	v, r := f.version, f.record
	if v == nil || !v.original.exists() || r.mayExpire || r.lockedIn != 0 {
		return
	}
	// Only a change of bypass-expiry, or a vector that the copy lacks, breaks this tie.
	if f.lock == v.CAS && v.Versioned && v.Side == x.link.From && !x.changed {
		x.fail(winnerSurvives, r, fmt.Sprintf("%s is written over its own copy", v), "no write, since a tie loses", "a write that skips conflict resolution")
	}
	for _, rival := range r.versions {
		if rival.CAS == f.lock && rival.original.exists() && x.compare(v.original, rival.original) < 0 {
			x.fail(winnerSurvives, r, fmt.Sprintf("%s is written over %s, which beats it", v, rival), "no write", "a write that skips conflict resolution")
		}
	}
}

// checkPayload judges a write as the copy that it would make.
func (x exchange) checkPayload(f *flight, place Place, meta mcbp.WithMeta) {
	if !x.wire.strict() {
		return
	}
	copied := Document{CAS: meta.CAS, Rev: meta.Rev, Flags: meta.Flags, Expiry: meta.Expiry, Deleted: f.opcode == memd.CmdDelMeta}
	if fault := readValue(x.frame, &copied); fault != "" {
		x.breaks(wellFormedExchange, fault, "a value as its datatype describes it")
		return
	}
	v, r, from := f.version, f.record, x.link.From
	switch {
	case v == nil && (r.mayExpire && copied.Deleted || r.lockedIn != 0 && from == Target):
	case v == nil:
		x.breaks(arrivesUnchanged, "carries a version of "+place.name()+" that nobody wrote", "the CAS and the kind of a client's write")
	case v.Kind == Doomed && copied.Deleted:
	case v.Side != from:
		x.checkUnedited(v, copied)
	default:
		x.checkAdmitted(v, place)
		x.checkCopy(v, copied)
		replaced, _ := r.sighting(from, f.lock)
		x.checkSyncKept(v, copied, replaced.sync)
		x.checkThrift(v)
	}
}

// readValue fills in a write's body and xattrs, or says what is wrong with them.
func readValue(write *mcbp.Frame, into *Document) (fault string) {
	value, datatype, err := write.Plain()
	xattrs, body, unparsed := mcbp.ParseValue(datatype, value)
	switch err = cmp.Or(err, unparsed); {
	case err != nil:
		return "has a value that cannot be read: " + err.Error()
	case datatype.Has(mcbp.Xattrs) && len(xattrs) == 0:
		return "has the xattr datatype and no xattr"
	case datatype.Has(mcbp.JSON) && !json.Valid(body):
		return "has the JSON datatype and a body that is not JSON"
	}
	into.Body = string(body)
	for i, xattr := range xattrs {
		if xattr.Value == "" || slices.ContainsFunc(xattrs[:i], func(earlier mcbp.Xattr) bool { return earlier.Key == xattr.Key }) {
			return fmt.Sprintf("has the xattr %.40q twice, or without a value", xattr.Key)
		}
		into.AddXattr(xattr.Key, xattr.Value)
	}
	return ""
}

// checkThrift holds a write against the settings that are meant to save bandwidth.
func (x exchange) checkThrift(v *version) {
	const leastJudged, goodRatio = 512, 4
	value := x.frame.Value
	if x.policy.Compression == "auto" && len(v.Body) >= leastJudged {
		x.history.Exercise(savesBandwidth)
		if !x.frame.Datatype.Has(mcbp.Snappy) && len(mcbp.Compress(value))*goodRatio <= len(value) {
			x.breaks(savesBandwidth, fmt.Sprintf("sends %s uncompressed", v), "snappy, since compression is on")
		}
	}
	sizeAt := func(p policy) int { return int(*cmp.Or(p.Threshold, new(uint32(defaultThreshold)))) }
	// A lookup can die with its connection before anything has seen it.
	if v.Kind != mutation || x.window.restarts > 0 || x.anyPolicy(func(p policy) bool { return len(value) <= sizeAt(p) }) {
		return
	}
	if x.history.Exercise(savesBandwidth); v.sends[x.link.From].lookedUp {
		return
	}
	// The replicator may have weighed it as it came, compressed.
	if size := len(mcbp.Compress([]byte(v.Body))); !x.anyPolicy(func(p policy) bool { return min(size, len(v.Body)) <= sizeAt(p) }) {
		x.breaks(savesBandwidth, fmt.Sprintf("sends %s with no lookup", v), "a lookup first, since it is above optimisticReplicationThreshold")
	}
}
