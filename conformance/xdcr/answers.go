package xdcr

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

const lookupsKept = 256

// sighting is what a lookup found. Its CAS is 0 if the key was absent.
type sighting struct {
	cas  uint64
	sync string
}

// sighting returns the latest that offered a lock.
func (r *record) sighting(from Side, lock uint64) (sighting, bool) {
	for _, seen := range slices.Backward(r.lookups[from]) {
		if seen.cas == lock {
			return seen, true
		}
	}
	return sighting{}, false
}

func (x exchange) answered() {
	f := x.wire.flights[x.id]
	if f == nil || f.open == 0 || f.opcode != x.frame.Opcode {
		x.breaks(wellFormedExchange, "answers no request", "one reply for each request, with its opaque and opcode")
		return
	}
	x.checkBare()
	if f.open--; f.done {
		return
	}
	f.heard = true
	f.record.remember(x.glimpse())
	if x.frame.Status == memd.StatusNotMyVBucket {
		x.restarted()
	}
	if mcbp.IsMetaWrite(f.opcode) {
		x.writeAnswered(f)
	} else {
		x.lookupAnswered(f)
	}
}

// checkBare requires that a success has no parts but those of its layout. An
// error may explain itself.
func (x exchange) checkBare() {
	reply, granted := x.frame, x.wire.features[x.id.connectionID]
	isPaths := reply.Opcode == memd.CmdSubDocMultiLookup
	if reply.Status != memd.StatusSuccess && (!isPaths || !hasPaths(reply.Status)) {
		return
	}
	if len(reply.Key) > 0 || len(reply.Framing) > 0 && !slices.Contains(granted, memd.FeatureDurations) ||
		len(reply.Extras) > 0 && reply.Opcode != memd.CmdGetMeta && !slices.Contains(granted, memd.FeatureSeqNo) ||
		len(reply.Value) > 0 && !isPaths || reply.Datatype != 0 && (!isPaths || reply.Datatype != mcbp.Snappy) {
		x.breaks(wellFormedExchange, "has a part that its layout lacks", "no key, and no other part that was not asked for")
	}
}

// hasPaths reports whether a lookup with a status has found the document.
func hasPaths(status memd.StatusCode) bool {
	return status == memd.StatusSuccess || status == memd.StatusSubDocBadMulti ||
		status == memd.StatusSubDocSuccessDeleted || status == memd.StatusSubDocMultiPathFailureDeleted
}

func (x exchange) lookupAnswered(f *flight) {
	var found Document
	switch status := x.frame.Status; {
	case status == memd.StatusKeyNotFound:
		for _, v := range f.record.versions {
			v.sends[x.link.From].sawAbsent = true
		}
	case hasPaths(status):
		found = x.checkFound(f)
	case status == memd.StatusCollectionUnknown || status == memd.StatusLocked:
		return
	default:
		// A pipeline may give up on a lookup, and start again.
		x.restarted()
		return
	}
	if x.fate == Lost {
		x.restarted()
	}
	r, from, seen := f.record, x.link.From, sighting{found.CAS, found.Sync}
	if earlier, known := r.sighting(from, seen.cas); !known || earlier != seen {
		r.lookups[from] = append(r.lookups[from][max(0, len(r.lookups[from])-lookupsKept):], seen)
	}
}

// checkFound requires that a lookup shows a version which some client wrote.
func (x exchange) checkFound(f *flight) Document {
	r := f.record
	found, shown, err := readLookup(x.frame, f.paths)
	if err != nil {
		x.breaks(wellFormedExchange, "is malformed: "+err.Error(), "what was asked for")
		return found
	}
	if found.CAS == mcbp.LockedCAS || r.lockedIn != 0 || r.mayExpire {
		return found
	}
	v := r.withCAS(found.CAS, found.Deleted, x.link.From.Other())
	switch {
	case v == nil:
		x.breaks(arrivesUnchanged, "shows a version that nobody wrote", "the CAS and the kind of a client's write")
	case !shown || !v.original.exists():
	case found.Rev != v.original.Rev || !found.Deleted && (found.Flags != v.original.Flags || found.Expiry != v.original.Expiry && found.Expiry != 0):
		x.breaks(arrivesUnchanged, fmt.Sprintf("shows %s with other metadata", v),
			fmt.Sprintf("rev %d, flags %d, expiry %d", v.original.Rev, v.original.Flags, v.original.Expiry))
	}
	return found
}

// readLookup also reports whether the revision, flags and expiry were asked for.
func readLookup(reply *mcbp.Frame, paths []mcbp.LookupSpec) (found Document, whole bool, err error) {
	found.CAS = reply.CAS
	if reply.Opcode == memd.CmdGetMeta {
		meta, err := mcbp.ParseMeta(reply.Extras)
		found.Rev, found.Flags, found.Expiry, found.Deleted = meta.Rev, meta.Flags, meta.Expiry, meta.Deleted
		return found, true, err
	}
	found.Deleted = reply.Status == memd.StatusSubDocSuccessDeleted || reply.Status == memd.StatusSubDocMultiPathFailureDeleted
	value, _, err := reply.Plain()
	results, _ := mcbp.ParseLookupResults(value)
	if err != nil || len(results) != len(paths) {
		return found, false, fmt.Errorf("it has %d results for %d paths", len(results), len(paths))
	}
	failed := slices.ContainsFunc(results, func(result mcbp.LookupResult) bool { return result.Status != memd.StatusSuccess })
	if failed == (reply.Status == memd.StatusSuccess || reply.Status == memd.StatusSubDocSuccessDeleted) {
		return found, false, errors.New("its status does not go with those of its paths")
	}
	numbers := 0
	for i, result := range results {
		if result.Status != memd.StatusSuccess {
			continue
		}
		// What is no number shows as a wrong one.
		number, _ := strconv.ParseUint(strings.Trim(string(result.Value), `"`), 10, 64)
		switch paths[i].Path {
		case "$document.revid":
			found.Rev, numbers = number, numbers+1
		case "$document.flags":
			found.Flags, numbers = uint32(number), numbers+1
		case "$document.exptime":
			found.Expiry, numbers = uint32(number), numbers+1
		case syncXattr:
			found.Sync = string(result.Value)
		}
	}
	return found, numbers == 3, nil
}

// writeAnswered notes what the replicator owes after each status.
func (x exchange) writeAnswered(f *flight) {
	status, from := x.frame.Status, x.link.From
	if status == memd.StatusSuccess && x.frame.CAS != f.stored {
		x.breaks(arrivesUnchanged, "says that another CAS was stored", fmt.Sprint("CAS ", f.stored))
	}
	conflict := status == memd.StatusKeyExists || status == memd.StatusKeyNotFound
	final := status == memd.StatusSuccess || conflict && !f.locking()
	x.wire.tallies[from].count(f, from, status, x.fate, final)
	f.done = x.fate != Lost && (final || conflict)
	v := f.version
	if v == nil || v.Side != from {
		return
	}
	v.answered = true
	v.abandoned = v.abandoned || f.record.refused && (status == mcbp.StatusCASInvalid || conflict && final)
	switch {
	case x.fate == Lost:
		v.landed = v.landed || status == memd.StatusSuccess
		v.setback = setback{transientFailureRetried, "the reply to its write was lost"}
	case status == memd.StatusSuccess:
		v.landed, v.setback = true, setback{}
	case final:
		v.setback = setback{}
		if status == memd.StatusKeyExists && !v.landed && v.rejection == nil {
			v.rejection = slices.Clone(v.record.trail)
		}
	case conflict:
		x.history.Exercise(conflictReplyHandled)
		v.awaitsLookup = true
		v.setback = setback{conflictReplyHandled, "it was given up when the lock of its write failed"}
	case status == memd.StatusCollectionUnknown:
		// It is left to a backfill.
		f.record.latest[from] = nil
		x.bounced(v)
	default:
		x.history.Exercise(transientFailureRetried)
		v.setback = setback{transientFailureRetried, "its write was answered " + mcbp.StatusName(status)}
		if status == memd.StatusNotMyVBucket {
			x.bounced(v)
		}
	}
}

func (x exchange) bounced(v *version) {
	if sent := &v.sends[x.link.From]; sent.connection == x.link.Connection {
		x.history.Exercise(errorStatusObeyed)
		sent.bounce = x.frame.Status
	}
}

// checkFollowedUp catches a version that was settled by no final reply, even if
// the destination has no need of it.
func (j *Judge) checkFollowedUp(v *version) {
	f, sent := v.record.latest[v.Side], v.sends[v.Side]
	if f == nil || sent.finals > 0 || !j.wire.strict() || len(j.window.policies) > 1 {
		return
	}
	var cause string
	switch {
	case f.version == v && !f.done:
		cause = cmp.Or(v.setback.cause, "its write got no reply")
	case !mcbp.IsMetaWrite(f.opcode) && len(v.record.lookups[v.Side]) == 0:
		cause = "every lookup of it failed"
	default:
		return
	}
	j.fail(transientFailureRetried, v.record, fmt.Sprintf("%s was never sent again, although %s", v, cause), "another write or lookup", "changes_left 0")
}
