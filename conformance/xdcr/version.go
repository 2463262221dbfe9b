package xdcr

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/hlv"
)

const syncXattr = "_sync"

// Kind is the kind of a write.
type Kind uint8

// The kinds of write. The zero value is a plain mutation.
const (
	mutation Kind = iota
	Deletion
	// Doomed is a mutation whose expiry has already passed.
	Doomed
	expiration
)

// Write is a client's write that a bucket has acknowledged.
type Write struct {
	Place
	Kind Kind
	CAS  uint64
	// Body is unique to the write unless it is empty, and Label is its name in the scenario.
	Body, Label string
	Binary      bool
	// Tagged is what an expression can ask of the body. NoFields says that it is
	// empty, or JSON but no object.
	Tagged, NoFields bool
	// Node and VBucket are where it went.
	Node    string
	VBucket uint16
	// Across is the key's vbucket on the other side.
	Across uint16
	// Versioned says that cross-cluster versioning covers it.
	Versioned bool
}

// Document is what a reading found. The zero value is an absent key.
type Document struct {
	CAS, Rev      uint64
	Flags, Expiry uint32
	Deleted       bool
	Body          string
	JSON          bool
	// User, Txn, Vector and Sync are the values of the xattrs user, txn, _vv and _sync.
	User, Txn, Vector, Sync string
	// Others has a line for each other xattr, in order of name.
	Others string
}

// AddXattr takes in one of the document's xattrs.
func (d *Document) AddXattr(name, value string) {
	switch name {
	case "user":
		d.User = value
	case "txn":
		d.Txn = value
	case hlv.Xattr:
		d.Vector = value
	case syncXattr:
		d.Sync = value
	default:
		lines := append(slices.Collect(strings.Lines(d.Others)), name+"="+value+"\n")
		slices.Sort(lines)
		d.Others = strings.Join(lines, "")
	}
}

func (d Document) exists() bool { return d.CAS != 0 }

// version is a write and what has become of it.
type version struct {
	Write
	record *record
	window int
	// early says that it was written before the replication began.
	early bool
	// pause is the pause during which it was written, if any.
	pause int
	// original is its first reading on the side that wrote it. A copy of another
	// version can get there first, and then there is none.
	original Document
	// filterable says that some policy may have dropped it.
	filterable bool
	// delivered is where a settle last found it, or a version that beats it.
	delivered route

	// The rest is known only from frames.
	held, answered, landed bool
	// abandoned says that a made-up reply has allowed the replicator to give it up.
	abandoned bool
	// sends is by the side that sent it, since a copy may be offered back.
	sends   [2]sends
	setback setback
	// awaitsLookup says that a lock of its write failed since the last lookup.
	awaitsLookup bool
	// rejection has the frames up to the EEXISTS that ended a non-locking write.
	rejection []glimpse
}

func (v *version) isTombstone() bool { return v.Kind == Deletion || v.Kind == expiration }

func (v *version) String() string {
	switch {
	case v.Kind == Deletion:
		return fmt.Sprintf("the %s's deletion of %s", v.Side, v.name())
	case v.Kind == expiration:
		return fmt.Sprintf("the %s's expiration of %s", v.Side, v.name())
	case v.Label != "":
		return fmt.Sprintf("the %s's version %q of %s", v.Side, v.Label, v.name())
	}
	return fmt.Sprintf("the %s's write of %s", v.Side, v.name())
}

// record is all that concerns one key, in any collection on either side.
type record struct {
	versions []*version
	// mayExpire says that it had a doomed version. A copy of that expires by
	// itself, so either side may hold a tombstone that no step wrote.
	mayExpire bool
	// lockedIn is 1 more than the last window in which it was locked. Some
	// releases give a locked document a new CAS for good.
	lockedIn int
	// refused says that the scenario has made up replies about it.
	refused bool
	// lookups has what each side's replicator saw, and latest its latest request.
	lookups [2][]sighting
	latest  [2]*flight
	// offeredIn is 1 more than the last window in which it was sent with no write.
	offeredIn int
	trail     []glimpse
}

// holding is what a place was last seen to hold. The version is nil if the key
// is absent, or holds something that no step wrote.
type holding struct {
	Place
	document Document
	version  *version
	// written says that a client has written here.
	written bool
	// rewound says that the next reading may show an earlier version, or none.
	rewound bool
}

func (h *holding) String() string {
	switch {
	case !h.document.exists():
		return "nothing"
	case h.version == nil:
		return "a tombstone of its own" + h.document.stamp()
	}
	return h.version.String() + h.document.stamp()
}

func (d Document) stamp() string { return fmt.Sprintf(" (rev %d, CAS %d)", d.Rev, d.CAS) }

func (j *Judge) record(key string) *record {
	r := j.records[key]
	if r == nil {
		r = &record{}
		j.records[key] = r
	}
	return r
}

func (j *Judge) holding(place Place) *holding {
	held := j.holdings[place]
	if held == nil {
		held = &holding{Place: place}
		j.holdings[place] = held
		j.watched = append(j.watched, held)
	}
	return held
}

// Wrote takes in a client's write. A reading of its place should follow.
func (j *Judge) Wrote(write Write) {
	defer conformance.Log(j.history, wrote{write})()
	j.endRewind()
	r := j.record(write.Key)
	if slices.ContainsFunc(r.versions, func(v *version) bool { return v.Side != write.Side && v.Kind != expiration && v.CAS >= write.CAS }) {
		j.history.Doubt("the buckets' clocks disagree, so a later write of " + write.Key + " did not get a later CAS")
	}
	held := j.holding(write.Place)
	held.version, held.written = j.add(write), true
	// Until it is read, its revision is known only to have risen.
	held.document = Document{CAS: write.CAS, Rev: held.document.Rev + 1}
	j.holding(Place{write.Side.Other(), write.Collection, write.Key})
	j.follow(write.Place, j.window.policies...)
	r.remember(glimpse{wrote: held.version})
}

func (j *Judge) add(write Write) *version {
	r := j.record(write.Key)
	v := &version{Write: write, record: r, window: j.window.number, pause: j.pause, early: !j.replicating()}
	r.versions, j.versions = append(r.versions, v), append(j.versions, v)
	r.mayExpire = r.mayExpire || write.Kind == Doomed
	v.filterable = slices.ContainsFunc(j.window.policies, func(p policy) bool { return !p.passes(v) })
	return v
}

// vbucket is where a key that has been written lives on a side.
func (r *record) vbucket(side Side) uint16 {
	if first := r.versions[0]; first.Side != side {
		return first.Across
	}
	return r.versions[0].VBucket
}

// withCAS finds a version by its CAS, and prefers one written on a given side.
func (r *record) withCAS(cas uint64, deleted bool, side Side) (found *version) {
	for _, v := range r.versions {
		if v.CAS == cas && (v.isTombstone() == deleted || v.Kind == Doomed) && (found == nil || v.Side == side) {
			found = v
		}
	}
	return found
}

// compare orders two versions as conflict resolution does. Expiry and flags
// break only ties, and a tie satisfies every rule either way.
func (j *Judge) compare(a, b Document) int {
	if j.lww {
		return cmp.Or(cmp.Compare(a.CAS, b.CAS), cmp.Compare(a.Rev, b.Rev))
	}
	return cmp.Or(cmp.Compare(a.Rev, b.Rev), cmp.Compare(a.CAS, b.CAS))
}

// fail reports a broken rule with the frames of the key that broke it.
func (j *Judge) fail(rule *conformance.Rule, r *record, message, expected, actual string) {
	j.history.Fail(rule, conformance.Finding{Message: message, Expected: expected, Actual: actual, Frames: describe(r.trail)})
}
