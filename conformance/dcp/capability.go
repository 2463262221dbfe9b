package dcp

import (
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/semver"

	"github.com/conform/conform/conformance"
)

// Capabilities is a set of things that a scenario needs or a target offers.
// What a target offers is also its rule profile: it says which features are
// absent, and never excuses a bug.
type Capabilities uint32

// Features of the protocol, which come with a server's version.
const (
	Collections Capabilities = 1 << iota
	expirationMessages
	// LaterFlags is the ignore-purged flag, and the refusal of undefined ones.
	LaterFlags
	purgeSeqnos

	// Evicting and the rest are what a target can be made to do.
	Evicting
	Purging
	DroppingCursors
	BackfillBuffer
	longSilence
	// Hooks are the steps that only the owner of a server can take: checkpoint,
	// state and failover.
	Hooks

	// More features follow here, since the values above have been released.
	advanceAfterOSO
	// latestFlags is the from-latest flag, and a to-latest that heeds the filter.
	latestFlags
	storedDatatypes
	durableWrites
	// laterControls are the user's xattrs on tombstones, and the order of backfills.
	laterControls
	flatEvents
	modifiedCollections

	// Provocations are all that the reference can be made to do.
	Provocations = Hooks<<1 - Evicting
)

var capabilities = []struct {
	flag         Capabilities
	since, words string
}{
	{Collections, "7.0.0", "collections"},
	{expirationMessages, "6.5.0", "the expiration message"},
	{storedDatatypes, "6.0.1", "datatypes without values"},
	{durableWrites, "6.5.0", "durable writes"},
	{laterControls, "6.6.0", "user xattrs on tombstones, or a choice of backfill order"},
	{flatEvents, "7.2.0", "system events in FlatBuffers"},
	{modifiedCollections, "7.6.0", "a change to a collection's time to live"},
	{advanceAfterOSO, "7.1.0", "seqno-advanced in out-of-order snapshots"},
	{LaterFlags, "7.2.0", "the ignore-purged-tombstones flag, or the refusal of undefined flags"},
	{latestFlags, "7.6.0", "the from-latest flag"},
	{purgeSeqnos, "8.0.0", "purge seqnos in markers and requests"},
	{Evicting, "", "a way to discard checkpoints"},
	{Purging, "", "a way to purge tombstones"},
	{DroppingCursors, "", "a way to drop cursors"},
	{BackfillBuffer, "", "a backfill buffer of a chosen size"},
	{longSilence, "", "minutes of waiting"},
	{Hooks, "", "control over checkpoints, vbucket states or failovers"},
}

// Profile returns the protocol features of a Couchbase Server release, such as
// "7.2.4". The oldest that the rules describe is 5.5.
func Profile(version string) Capabilities {
	var profile Capabilities
	for _, capability := range capabilities {
		if capability.since != "" && semver.Compare("v"+version, "v"+capability.since) >= 0 {
			profile |= capability.flag
		}
	}
	return profile
}

// Has reports whether the set holds all of another.
func (c Capabilities) Has(other Capabilities) bool { return c&other == other }

// String lists the set in words that can follow "needs".
func (c Capabilities) String() string {
	var list []string
	for _, capability := range capabilities {
		switch {
		case !c.Has(capability.flag):
		case capability.since == "":
			list = append(list, capability.words)
		default:
			list = append(list, capability.words+" (from "+capability.since+")")
		}
	}
	return strings.Join(list, "; ")
}

// Needs returns what a target must offer to run a scenario. One that does not
// need collections runs on a legacy connection where there are none.
func Needs(scenario *conformance.Scenario) Capabilities {
	var needs Capabilities
	for _, step := range scenario.Steps {
		needs |= stepNeeds(step)
	}
	return needs
}

func stepNeeds(step conformance.Step) Capabilities {
	switch step := step.(type) {
	case Bucket:
		return BackfillBuffer.when(step.BackfillBuffer > 0)
	case CreateScope, CreateCollection:
		return Collections
	case ModifyCollection:
		return modifiedCollections
	case DropCollection:
		return Collections
	case Set:
		return durableWrites.when(step.Durable != "")
	case Delete:
		return durableWrites.when(step.Durable != "") | laterControls.when(step.Xattrs != "" && step.Xattrs != "system")
	case Query:
		return Collections.when(step.Collection != "")
	case Evict:
		return Evicting
	case Purge:
		return Purging
	case DropCursors:
		return DroppingCursors
	case Checkpoint, State, Failover:
		return Hooks
	case Listen:
		return longSilence.when(step.For > time.Minute)
	case Connect:
		return connectNeeds(step)
	case Stream:
		return Collections.when(step.Filter != nil || step.Scope != "" || step.Flaw != "" || step.Manifest != "" || step.ExtraKey) |
			LaterFlags.when(slices.Contains(step.Flags, "ignore-purged") || slices.Contains(step.Flags, "undefined")) |
			latestFlags.when(slices.Contains(step.Flags, "from-latest")) | purgeSeqnos.when(step.PurgeSeqno != "")
	}
	return 0
}

func connectNeeds(step Connect) Capabilities {
	noopsOff := step.Noop != nil && *step.Noop == 0
	return Collections.when(step.StreamIDs || step.OSO != "" || noopsOff && !step.Legacy || step.V7Statuses || step.CursorDropping != "") |
		expirationMessages.when(step.Expirations || step.BareExpirations) | advanceAfterOSO.when(step.OSO == "advanced") |
		purgeSeqnos.when(step.PurgeMarkers) | storedDatatypes.when(step.DatatypeOnly) | flatEvents.when(step.FlatBuffers) |
		laterControls.when(step.DeletedXattrs || step.BackfillOrder != "")
}

func (c Capabilities) when(needed bool) Capabilities {
	if needed {
		return c
	}
	return 0
}

// BucketOf returns a scenario's bucket step, or the default one.
func BucketOf(scenario *conformance.Scenario) Bucket {
	var bucket Bucket
	if len(scenario.Steps) > 0 {
		bucket, _ = scenario.Steps[0].(Bucket)
	}
	return bucket
}
