package dcp

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// A server takes its times and its CAS from different clocks, and notices an
// expiry only when it next looks.
const (
	slackSeconds     = 60
	maxExpirySeconds = 10 * slackSeconds
)

func (f *Feed) mutation(frame *mcbp.Frame) error {
	mutation, err := mcbp.ParseMutation(frame.Extras)
	if err != nil {
		return err
	}
	value, err := f.unpack(frame)
	switch {
	case err != nil:
		return err
	case mutation.MetaBytes != 0 || mutation.LockTime != 0:
		return errors.New("it has extended metadata or a lock time")
	}
	e, err := f.document(frame, mutation.Seqno, mutation.Rev, sawMutation)
	if e == nil {
		return err
	}
	f.compareContents(e, frame.Datatype, value)
	if f.keysOnly() && frame.CAS == 0 && mutation.Flags == 0 && mutation.Expiry == 0 {
		return nil
	}
	f.compare(e, "CAS", e.cas, frame.CAS)
	f.compare(e, "flags", uint64(e.flags), uint64(mutation.Flags))
	f.compareTime(e, "expiry", e.expiry, mutation.Expiry)
	return nil
}

func (f *Feed) deletion(frame *mcbp.Frame) error {
	deletion, err := mcbp.ParseDeletion(frame.Opcode, frame.Extras)
	if err != nil {
		return err
	}
	value, err := f.unpack(frame)
	err = cmp.Or(err, f.terms.CheckDeletion(deletion.Layout))
	kind := sawDeletion
	switch {
	case err != nil:
		return err
	case deletion.Spare != 0:
		return errors.New("it has extended metadata")
	case deletion.Layout == mcbp.Expiration:
		kind = sawExpiration
	}
	e, err := f.document(frame, deletion.Seqno, deletion.Rev, kind)
	if e == nil {
		return err
	}
	f.compareContents(e, frame.Datatype, value)
	if f.keysOnly() && frame.CAS == 0 {
		return nil
	}
	switch {
	case e.kind == Deleted:
		f.compare(e, "CAS", e.cas, frame.CAS)
	case frame.CAS <= e.cas || secondsOf(frame.CAS-e.cas) > maxExpirySeconds:
		f.differs(e, "CAS", fmt.Sprintf("a new one, soon after %d", e.cas), fmt.Sprint(frame.CAS))
	}
	if deletion.Layout != mcbp.DeletionV1 {
		f.compareTime(e, "delete time", cmp.Or(e.expiry, secondsOf(e.cas)), deletion.DeleteTime)
	}
	return nil
}

// keysOnly reports whether the producer may be reading keys alone from disk.
func (f *Feed) keysOnly() bool {
	return f.snapshot.Disk && f.terms.Opened(memd.DcpOpenFlagNoValue) && !f.terms.Opened(memd.DcpOpenFlagIncludeXattrs)
}

// document judges what mutations and deletions have in common, and returns the
// change whose remaining fields are to be compared, if any.
func (f *Feed) document(frame *mcbp.Frame, seqno, rev uint64, kind sighting) (*entry, error) {
	collection, key := uint32(0), frame.Key
	if f.terms.Collections {
		var err error
		if collection, key, err = mcbp.SplitKey(key); err != nil {
			return nil, err
		}
	}
	e := f.advance(seqno, kind)
	if e == nil || !f.inFilter(e) {
		return nil, nil
	}
	if kind != f.messageFor(e.kind) || string(key) != e.subject.key || collection != e.subject.collection.id {
		f.failMismatch(e, frame)
		return nil, nil
	}
	if in := e.subject.collection; in.created > f.request.Start && f.holding(in.creation).seqno == 0 {
		f.fail(collectionFilter, fmt.Sprintf("carried %v, but never the event that created its collection", e),
			fmt.Sprintf("the creation of collection %s at seqno %d first, or none of its documents", in.name, in.created), mcbp.Describe(frame.Raw))
	}
	f.hold(e)
	switch {
	case f.keysOnly() && frame.CAS == 0:
	case rev < e.leastRev:
		f.differs(e, "revision", fmt.Sprintf("at least %d", e.leastRev), fmt.Sprint(rev))
	case e.rev == 0:
		e.rev = rev
	case rev != e.rev:
		f.failRevision(e, rev)
	}
	return e, nil
}

// failRevision says whose revision it is, if a backfill shares its items with the writer.
func (f *Feed) failRevision(e *entry, rev uint64) {
	next := f.judge.at(e.replacedAt)
	if f.snapshot.Disk && !f.judge.persistent && next != nil && next.kind != Written && next.rev == rev {
		f.fail(consistentSnapshot, fmt.Sprintf("sent %v in an ephemeral backfill with the revision of its later %v", e, next.kind), fmt.Sprint(e.rev), fmt.Sprint(rev))
	}
	f.compare(e, "revision", e.rev, rev)
}

func (f *Feed) messageFor(kind ChangeKind) sighting {
	switch {
	case !kind.isDocument():
		return sawSystemEvent
	case kind == Expired && f.terms.Expirations:
		return sawExpiration
	case kind.isTombstone():
		return sawDeletion
	}
	return sawMutation
}

var eventCodes = map[ChangeKind]memd.StreamEventCode{
	CollectionCreated: memd.StreamEventCollectionCreate, CollectionDropped: memd.StreamEventCollectionDelete,
	ScopeCreated: memd.StreamEventScopeCreate, ScopeDropped: memd.StreamEventScopeDelete,
	CollectionModified: memd.StreamEventCollectionChanged,
}

func (f *Feed) systemEvent(frame *mcbp.Frame) error {
	event, err := mcbp.ParseSystemEvent(frame.Extras, frame.Value)
	if err = cmp.Or(err, f.terms.CheckEvent(event.Version)); err != nil {
		return err
	}
	f.connection.exercise(collectionFilter)
	e := f.advance(event.Seqno, sawSystemEvent)
	if e == nil || !f.inFilter(e) {
		return nil
	}
	code, isEvent := eventCodes[e.kind]
	in := e.subject.collection
	if !isEvent || event.Event != code || event.Scope != e.subject.scope || in != nil && event.Collection != in.id {
		f.failMismatch(e, frame)
	}
	f.compareEvent(e, event, string(frame.Key))
	f.hold(e)
	return nil
}

func (f *Feed) compareEvent(e *entry, event mcbp.SystemEvent, key string) {
	name := e.subject.name
	if e.kind.leavesTombstone() {
		name = ""
	}
	if key != name || f.terms.FlatEvents && event.FlatName != name {
		f.differs(e, "name", fmt.Sprintf("%q", name), fmt.Sprintf("%.40q in the key and %.40q in the value", key, event.FlatName))
	}
	if e.cas != 0 {
		f.compare(e, "manifest uid", e.cas, event.ManifestUID)
	}
	f.compare(e, "maximum TTL", uint64(e.expiry), uint64(event.MaxTTL))
}

func (f *Feed) failMismatch(e *entry, frame *mcbp.Frame) {
	f.fail(consistentSnapshot, fmt.Sprintf("sent something else than what happened at seqno %d", e.seqno), e.String(), mcbp.Describe(frame.Raw))
}

func (f *Feed) inFilter(e *entry) bool {
	if f.filter.covers(e.subject) {
		return true
	}
	f.fail(collectionFilter, "carried a change from outside its filter", "only "+f.filter.label(&f.judge.ledger), e.String())
	return false
}

// hold notes that the consumer has a change.
func (f *Feed) hold(e *entry) {
	if missing := len(f.judge.subjects) - len(f.held); missing > 0 {
		f.held = append(f.held, make([]version, missing)...)
	}
	held := &f.held[e.subject.index]
	if held.seqno > f.snapshot.After {
		rule, message := keyOncePerSnapshot, "sent %s twice in one snapshot"
		if f.snapshot.Unordered {
			rule, message = consistentSnapshot, "came back to %s in its out-of-order snapshot, which may then never end"
		}
		f.fail(rule, fmt.Sprintf(message, e.subject.name), "once", fmt.Sprintf("at seqno %d, then at seqno %d", held.seqno, e.seqno))
	}
	*held = e.version()
}

func (f *Feed) compare(e *entry, field string, expected, actual uint64) {
	if expected != actual {
		f.differs(e, field, fmt.Sprint(expected), fmt.Sprint(actual))
	}
}

func (f *Feed) compareTime(e *entry, field string, expected, actual uint32) {
	switch {
	case expected == 0 || e.exactExpiry:
		f.compare(e, field, uint64(expected), uint64(actual))
	case max(expected, actual)-min(expected, actual) > slackSeconds:
		f.differs(e, field, fmt.Sprintf("%d, give or take %d seconds", expected, slackSeconds), fmt.Sprint(actual))
	}
}

func (f *Feed) differs(e *entry, field, expected, actual string) {
	f.fail(consistentSnapshot, fmt.Sprintf("sent %v with the wrong %s", e, field), expected, actual)
}
