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

	// Provocations are all that the reference can be made to do.
	Provocations = Hooks<<1 - Evicting
)

var capabilities = []struct {
	flag         Capabilities
	since, words string
}{
	{Collections, "7.0.0", "collections"},
	{expirationMessages, "6.5.0", "the expiration message"},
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
		noopsOff := step.Noop != nil && *step.Noop == 0
		return Collections.when(step.StreamIDs || step.OSO != "" || noopsOff && !step.Legacy) |
			expirationMessages.when(step.Expirations) | advanceAfterOSO.when(step.OSO == "advanced") | purgeSeqnos.when(step.PurgeMarkers)
	case Stream:
		return Collections.when(step.Filter != nil || step.Scope != "" || step.Flaw != "") |
			LaterFlags.when(slices.Contains(step.Flags, "ignore-purged") || slices.Contains(step.Flags, "undefined")) |
			latestFlags.when(slices.Contains(step.Flags, "from-latest")) | purgeSeqnos.when(step.PurgeSeqno != "")
	}
	return 0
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
