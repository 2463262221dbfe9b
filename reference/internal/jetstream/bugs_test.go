package jetstream

import (
	"strings"
	"testing"

	"github.com/conform/conform/reference/internal/knobs"
)

func TestEachSwitchChangesItsOutcome(t *testing.T) {
	lone, three := Config{}, Config{Nodes: 3}
	const overPurge = `create; pub a b; purge {"filter":"s.a"}; pub b a; crash 2; copies`
	const one, interest, source = `create; pub a; consumer c`, `create "retention":"interest"; consumer c`, `@T create "sources":[{"name":"S"}]`
	const latest = `create; pub a b b; consumer c "deliver_policy":"last_per_subject","filter_subject":`
	cases := map[*knobs.Bug]struct {
		config               Config
		script, right, wrong string
	}{
		purgeReplayedAsFull:    {three, overPurge, "[2 3 4]", "n1:[2 3 4] n2:[3 4] n3:[2 3 4]"},
		purgeReplayedUnbounded: {three, overPurge, "[2 3 4]", "n1:[2 3 4] n2:[2 3] n3:[2 3 4]"},
		keepPurgeSkippedOnReplay: {
			Config{Nodes: 3, SyncAlways: true}, `create; pub a a; purge {"keep":1}; pub a; crash 123; copies`, "[2 3]", "[1 2 3]",
		},
		purgeBelowOneRemovesAll:   {lone, `create; pub a b a; purge {"seq":1}`, "purged 0", "purged 3"},
		filteredPurgeOneTooFar:    {lone, `create; pub a a a; purge {"filter":"s.a","seq":2}; copies`, "[2 3]", "[3]"},
		purgeUndoneByCrash:        {lone, `create; pub a a a; purge {"keep":2}; crash 1; copies`, "[2 3]", "[1 2 3]"},
		deleteUndoneByCrash:       {lone, `create; pub a a a; delete {"seq":2}; crash 1; copies`, "[1 3]", "[1 2 3]"},
		firstSeqEmptiesOnRestart:  {lone, `create "first_seq":1000; pub a; restart 1; state`, "1/1000/1000", "0/1001/1000"},
		purgeToHoleRefused:        {lone, `create "storage":"memory"; pub a a a a; delete {"seq":3}; purge {"seq":3}`, "purged 2", "error 10051"},
		newSubjectLimitIgnored:    {lone, `create; pub a a a; update "max_msgs_per_subject":1; copies`, "[3]", "[1 2 3]"},
		subjectCountsOutlivePurge: {lone, `create "storage":"memory"; pub a b; purge {"seq":2}; subjects`, "map[s.b:1]", "map[s.a:1 s.b:1]"},
		subjectLimitUndoneByCrash: {lone, `create "max_msgs_per_subject":1; pub a b a; crash 1; copies`, "[2 3]", "[1 2 3]"},
		deletePastEndUnanswered:   {three, `create; pub a; delete {"seq":3}`, "error 10057", "silence"},
		evictionUndoneByCrash:     {lone, `create "max_msgs_per_subject":1; pub a b a; purge {"filter":"s.a"}; crash 1; copies`, "[2]", "[1 2]"},
		evictedCountedOnRecovery:  {lone, `create "max_msgs":2,"max_msgs_per_subject":1; pub a b b; crash 1; copies`, "[1 3]", "[3]"},
		raisedFirstSeqEmpties:     {lone, `create; pub a a a; update "first_seq":2; restart 1; state`, "3/1/3", "0/2/1"},
		emptiedBlockKeepsFirst:    {lone, `create; pub a a; delete {"seq":2}; purge {"seq":2}; pub b b; purge {"seq":4}; copies`, "[4]", "[]"},
		replacementRefused:        {three, `create "max_msgs":1,"max_msgs_per_subject":1,"discard":"new"; pub a a`, "seq 2", "error 10077"},
		purgeSeqTakenAsBound:      {three, `create; purge {"filter":"s.a","seq":3}; pub a b a; crash 1; copies`, "[1 2 3]", "n1:[2 3] n2:[1 2 3] n3:[1 2 3]"},
		refusedDeleteReplayed:     {three, `create; delete {"seq":1}; pub a b; crash 1; copies`, "[1 2]", "n1:[2] n2:[1 2] n3:[1 2]"},
		updateOvertakesLog: {
			three, `create; pub a a; shutdown 3; delete {"seq":2}; update "max_msgs_per_subject":1; start 3; copies`, "[1]", "n1:[1] n2:[1] n3:[]",
		},
		syncedRemovalCounted: {
			three, `create "max_msgs":3; pub a a a; shutdown 3; delete {"seq":2}; pub a; restart 12; start 3; wait 1s; crash 3; copies`, "[1 3 4]", "n1:[1 3 4] n2:[1 3 4] n3:[3 4]",
		},
		shortenedWindowIgnored: {
			three, `create; hpub a Msg-Id=x; update "duplicate_window":100000000; stepdown; wait 1m; hpub a Msg-Id=x`, "seq 2", "duplicate 1",
		},
		rollupCutShort:             {lone, `create "allow_rollup_hdrs":true; pub a a; send a Rollup=all; crash 1; copies`, "[1 2]", "[1 2 3]"},
		counterRebuiltFromMessages: {lone, `create; pub a a; delete {"seq":2}; crash 1; pub a`, "seq 3", "seq 2"},
		duplicatesStored:           {lone, `create; hpub a Msg-Id=x; hpub a Msg-Id=x`, "duplicate 1", "seq 2"},
		uncommittedEntryReplayed:   {three, `create; pub a; send a; crash 1; copies`, "[1]", "n1:[1 2] n2:[1] n3:[1]"},
		missedEntriesNeverSent:     {three, `create; kill 3; pub a; start 3; copies`, "[1]", "n1:[1] n2:[1] n3:[]"},
		replayedKeepPanics:         {three, `create; pub a a; purge {"keep":1}; purge; crash 2; copies`, "[]", "panic"},
		acknowledgedWithoutQuorum:  {three, `create; kill 23; pub a`, "silence", "seq 1"},
		bytesNeverFall:             {lone, `create "max_bytes":70; pub a b c; state`, "2/2/3", "0/4/3"},
		duplicateWindowNeverEnds:   {lone, `create; hpub a Msg-Id=x; wait 2m; hpub a Msg-Id=x`, "seq 2", "duplicate 1"},
		followerStampsAnew:         {three, `create; kill 2; pub a; wait 1h; start 2; wait 1s; stepdown; hour`, "0", "1"},
		updateUndoneByCrash:        {lone, `create; update "deny_purge":true; crash 1; purge`, "error 10110", "purged 0"},
		wrongLastIDHalts:           {three, `create; hpub a Expected-Last-Msg-Id=x; pub a`, "seq 1", "status 503"},
		errorReplyCutShort:         {lone, `create; get {"seq":1}`, "error 10037", "unreadable"},

		startPulledBackToEnd:       {lone, `create; pub a; consumer c "deliver_policy":"by_start_sequence","opt_start_seq":3; pub a a; pull c 1`, "3", "2"},
		timeSearchJumpsHoles:       {lone, `create; pub a a a; delete {"seq":2}; consumer c "deliver_policy":"by_start_time","opt_start_time":"1990-01-01T00:00:00Z"; pull c 1`, "1", "3"},
		backOffTimerNotReset:       {lone, `create; pub a; consumer c "backoff":[300000000,9000000000]; pull c 1; wait 400ms; pull c 1; pub a; pull c 1; wait 1s; pull c 1`, "2x2", "404"},
		termTakenAsNak:             {lone, one + `; pull c 1; term c 1; pull c 1`, "404", "1x2"},
		progressIgnored:            {lone, one + `; pull c 1; wait 20s; progress c 1; wait 20s; pull c 1`, "404", "1x2"},
		ackPendingOneOver:          {lone, one + ` "max_ack_pending":1; pub a; pull c 2`, "1 404", "1 2"},
		maxDeliverCountsRepeats:    {lone, one + ` "max_deliver":1; pull c 1; nak c 1; pull c 1`, "404", "1x2"},
		redeliveriesOutsideBatch:   {lone, one + `; pub a; pull c 1; nak c 1; pull c 1; counters c`, "{2 1} {0 0} 1 1 1", "{3 2} {0 0} 2 1 0"},
		floorStallsAfterRedelivery: {lone, one + `; pub a; pull c 2; nak c 1; pull c 1; ack c 1; counters c`, "{3 2} {1 1} 1 0 0", "{3 2} {0 0} 1 0 0"},
		holeStaysOutstanding:       {lone, one + `; pub b; pull c 2; purge {"filter":"s.b"}; counters c`, "{2 2} {0 0} 1 0 0", "{2 2} {0 0} 2 0 0"},
		onlyDeliveryNeverExhausts:  {lone, one + ` "max_deliver":1; pull c 1; wait 1m; counters c`, "{1 1} {0 0} 0 0 0", "{1 1} {0 0} 1 0 0"},
		deliveredCountsSkipped:     {lone, one + ` "filter_subject":"s.a"; pub b b; pull c 2; ack c 1; counters c`, "{1 1} {1 1} 0 0 0", "{1 3} {1 3} 0 0 0"},
		exhaustedOutlivesRemoval:   {lone, one + ` "max_deliver":2; pull c 1; nak c 1; pull c 1; nak c 1; delete {"seq":1}; counters c`, "{2 1} {0 0} 0 0 0", "{2 1} {0 0} 0 1 0"},
		workersOverlapInPart:       {lone, `create "retention":"workqueue"; consumer c "filter_subject":"s.*"; consumer d "filter_subject":"*.b"`, "error 10100", "ok"},
		severalFiltersWantAll:      {lone, interest + ` "filter_subjects":["s.a","s.b"]; pub a b c; held`, "[1 2]", "[1 2 3]"},
		exhaustedCountsAsAcked:     {lone, interest + ` "max_deliver":1; pub a; pull c 1; wait 1m; consumer d; pull d 1; ack d 1; held`, "[1]", "[]"},
		followersKeepOldFilter:     {three, interest + ` "filter_subject":"s.a"; consumer c "filter_subject":"s.b"; pub b; stepdown; held`, "[1]", "[]"},
		neverLosesToMaxAge:         {lone, `create "allow_msg_ttl":true,"max_age":1000000000; hpub a TTL=never; wait 2s; held`, "[1]", "[]"},
		ttlLeavesNoMarker:          {lone, `create "subject_delete_marker_ttl":1000000000; hpub a TTL=1s; wait 1500ms; held`, "[2]", "[]"},
		mirrorChecksExpectedStream: {lone, `create; pub a; hpub a Expected-Stream=S; @T create "mirror":{"name":"S"}; wait 1s; @T held`, "[1 2]", "[1]"},
		duplicateStallsSource:      {lone, `create; hpub a Msg-Id=x; wait 2m; hpub a Msg-Id=x; pub z; ` + source + `,"duplicate_window":60000000000; @T copies`, "[1 2]", "[1]"},
		sourceResumesFromCopies:    {lone, `create; pub a; ` + source + `; @T copies; @T purge; crash 1; @T copies`, "[]", "[2]"},
		recreatedOriginUnnoticed:   {lone, `create; pub a; ` + source + `; @T copies; drop; create; pub a; @T copies`, "[1 2]", "[1]"},
		loneServerScales:           {lone, `create; update "num_replicas":3; restart 1; state`, "0/0/0", "error 10059"},
		consumerStateFlushedLate:   {lone, one + `; pull c 1; wait 1s; ack c 1; crash 1; wait 1m; pull c 1`, "404", "1x2"},
		noWaitPullLingers:          {lone, one + ` "max_ack_pending":1; pub a; pull c 1; pull c 1`, "404", "silence"},
		nakDelayPlusBackOff:        {lone, one + ` "backoff":[200000000,3000000000]; pull c 1; wait 300ms; pull c 1; nak c 1 300ms; wait 1s; pull c 1`, "1x3", "404"},
		purgeCutShort:              {lone, `create; pub a a a; send-purge; crash 1; copies`, "[1 2 3]", "[1 2]"},
		loneConsumerReadsStaleCopy: {three, one + ` "num_replicas":1; shutdown 1; delete {"seq":1}; start 1; pull c 1`, "404", "1"},

		removalAcksEarlier:            {lone, one + ` "ack_policy":"all"; pub a; pull c 2; delete {"seq":2}; wait 1m; pull c 1`, "1x2", "404"},
		ackAllSparesExhausted:         {lone, interest + ` "ack_policy":"all","max_deliver":1; pub a a; pull c 1; nak c 1; pull c 1; ack c 2; held`, "[]", "[1]"},
		purgeForgetsNaks:              {lone, one + `; pub b; pull c 2; nak c 1; purge {"filter":"s.b"}; pull c 1`, "1x2", "404"},
		purgeForgetsExhausted:         {lone, interest + ` "max_deliver":1; consumer d; pub a; pull c 1; nak c 1; purge {"seq":1}; pull d 1; ack d 1; held`, "[1]", "[]"},
		purgeLeavesOutstanding:        {lone, one + `; pub b b; pull c 3; ack c 1; purge {"filter":"s.b"}; counters c`, "{3 3} {3 3} 0 0 0", "{3 3} {1 1} 2 0 0"},
		droppedFilterDeafens:          {lone, interest + ` "filter_subject":"s.a"; consumer c; pub a; held`, "[1]", "[]"},
		workerMayDropFilter:           {lone, `create "retention":"workqueue"; consumer c "filter_subject":"s.a"; consumer d "filter_subject":"s.b"; consumer d`, "error 10100", "ok"},
		latestListLost:                {lone, latest + `"s.*"; restart 1; pull c 2`, "1 3", "1 2"},
		latestListIgnoresFilter:       {lone, latest + `"s.*"; consumer c "deliver_policy":"last_per_subject","filter_subject":"s.b"; pull c 1`, "3", "1"},
		recoveredConsumerRepliesStale: {lone, one + `; restart 1; consumer c "max_deliver":3`, "ok", "stale"},
		lateInterestMissesDeliveries:  {lone, `create; consumer c "ack_policy":"none"; update "retention":"interest"; pub a; pull c 1; held`, "[]", "[1]"},
		recoveryAgesOutNever:          {lone, `create "allow_msg_ttl":true,"max_age":1000000000; hpub a TTL=never; wait 2s; restart 1; held`, "[1]", "[]"},
		fullStreamRefusesMarker:       {lone, `create "max_msgs":1,"discard":"new","subject_delete_marker_ttl":1000000000; hpub a TTL=1s; wait 1500ms; held`, "[2]", "[1]"},
		unmatchedRemovalUntold:        {lone, one + `; pull c 1; consumer c "filter_subject":"s.b"; delete {"seq":1}; counters c`, "{1 1} {1 1} 0 0 0", "{1 1} {0 0} 1 0 0"},
		recoveryPullsStartBack:        {lone, one + ` "deliver_policy":"by_start_sequence","opt_start_seq":3; restart 1; pub a a; pull c 1`, "3", "2"},
		emptyCopyResumesFromIndex:     {lone, `create; pub a; ` + source + `; @T copies; @T purge; pub a; @T copies; @T delete {"seq":2}; crash 1; @T copies`, "[]", "[3]"},
		newSourceSkipsHistory:         {lone, `create; pub a; @T create "subjects":["t"],"first_seq":5; @T update "sources":[{"name":"S"}]; @T copies`, "[5]", "[]"},
		singlePurgeUncounted:          {lone, one + ` "filter_subject":"s.a"; pub b; purge {"keep":1}; counters c`, "{0 1} {0 1} 0 0 0", "{0 1} {0 1} 0 0 1"},
		purgeRaisesFloor:              {lone, one + `; pub b b; pull c 3; purge {"filter":"s.b"}; nak c 1; pull c 1`, "1x2", "404"},
		latestCountedOnce:             {lone, latest + `"s.c"; pub c c; restart 1; counters c`, "{0 0} {0 0} 0 0 2", "{0 0} {0 0} 0 0 1"},
		longHeaderStallsSource:        {lone, `create; hpub a Long=` + strings.Repeat("x", 65500) + `; ` + source + `; @T copies`, "[1]", "[]"},
		recoveringOriginLooksNew:      {lone, `create; pub a; ` + source + `; @T copies; crash 1; @T copies`, "[1]", "[1 2]"},
		mirrorMovesUpAlone:            {three, `create; pub b; purge; pub b a; @T create "mirror":{"name":"S","filter_subject":"s.a"}; wait 1s; @T state`, "1/3/3", "error 10008"},
		replicatedWorkerUnchecked:     {three, `create "retention":"workqueue"; consumer c "filter_subject":"s.a"; consumer d "filter_subject":"s.b"; consumer d "filter_subject":"s.a"`, "error 10100", "ok"},
		interestJudgedOnReplay:        {three, `create "retention":"interest","storage":"memory"; kill 2; pub a; consumer c; start 2; wait 1s; stepdown {"placement":{"preferred":"n2"}}; held`, "[]", "[1]"},
		latestPickDropped:             {lone, latest + `"s.*"; pull c 1`, "1", "3"},
		latestPickUnrecorded:          {three, latest + `"s.a"; pull c 1; restart 1; restart 2; restart 3; wait 1s; counters c`, "{1 1} {0 0} 1 0 0", "{1 1} {1 1} 0 0 0"},
		floorTakenForAcks:             {three, `create "retention":"workqueue"; pub b a; consumer c "filter_subject":"s.a"; pull c 1; ack c 2; wait 1s; consumer c "filter_subject":"s.b"; restart 1; restart 2; restart 3; wait 1s; held`, "[1]", "[]"},
		latestPickRequeued:            {lone, latest + `"s.a"; pull c 1`, "1", "1x2"},
		refusedWorkerRemembered:       {three, `create "retention":"workqueue"; consumer c; consumer d "filter_subject":"s.a","deliver_subject":"p"; consumer c "filter_subject":"s.a"; consumer d "filter_subject":"s.b"`, "ok", "error 10012"},
		refusedStartRemembered:        {three, `create "retention":"workqueue"; consumer c "deliver_policy":"new"; consumer c`, "ok", "error 10012"},
		purgeTakesAllFilters:          {lone, `create; pub b a; consumer c "filter_subjects":["s.a","s.b"]; purge {"filter":"s.a"}; counters c`, "{0 0} {0 0} 0 0 1", "{0 2} {0 2} 0 0 0"},
		redeliveryShadowsAcks:         {lone, interest + ` "ack_policy":"all"; pub a a; pull c 2; nak c 1; pull c 1; ack c 1; ack c 2; wait 1s; held`, "[]", "[2]"},
		keepPurgeAppliedTwice:         {three, `create; pub a a; send-purge {"keep":1}; pub a; wait 1s; crash 123; copies`, "[2 3]", "[3]"},
		purgeAcksEarlier:              {three, interest + ` "ack_policy":"all"; pub a b b; pull c 2; purge {"filter":"s.b"}; wait 1s; held`, "[1]", "[]"},
		purgeBoundOnArrival:           {three, `create; pub a; send a Expected-Last-Subject-Sequence=1; purge`, "purged 2", "purged 1"},
		exhaustedAtFloorForgotten:     {lone, interest + ` "max_deliver":1; pub a a; pull c 2; nak c 2; pull c 1; ack c 1; restart 1; wait 1s; held`, "[2]", "[]"},
		snapshotLacksBookmarks:        {three, `create; pub a; ` + source + `; wait 1s; @T purge; @T update "sources":[{"name":"S"}],"num_replicas":1; @T update "sources":[{"name":"S"}],"num_replicas":3; @T stepdown; wait 1s; @T held`, "[]", "[2]"},

		cutBlockUnnoticed:           {Config{Nodes: 3, SyncAlways: true}, `create; pub a a a; wait 1s; shutdown 2; cut 2; start 2; copies`, "[1 2 3]", "n1:[1 2 3] n2:[1] n3:[1 2 3]"},
		forgetfulNodeVotes:          {three, `create; pub a; writeback; kill 3; pub a; kill 1; power 2; start 3; wait 1s; state`, "error 10008", "1/1/1"},
		damageUnnoticed:             {three, `create; pub a a a; wait 1s; shutdown 2; flip 2; start 2; copies`, "[1 2 3]", "n1:[1 2 3] n2:[1 3] n3:[1 2 3]"},
		compressedBlockReopened:     {lone, `create "compression":"s2"; pub a; power 1; pub a; shutdown 1; start 1; copies`, "[1]", "[]"},
		syncAlwaysIgnored:           {Config{SyncAlways: true}, `create; pub a; power 1; copies`, "[1]", "[]"},
		powerLossLeavesHole:         {lone, `create; pub a; writeback; pub a a; power 1; copies`, "[1]", "[1 3]"},
		deposedLeaderAcknowledges:   {three, `create; isolate 1; pub a`, "silence", "seq 1"},
		expectationCheckedOnArrival: {three, `create; send a Expected-Last-Sequence=0; send a Expected-Last-Sequence=0; held`, "[1]", "[1 2]"},
		waitingPullsShareMessage:    {lone, `create; consumer c; hang c; hang c; send a; deliveries c`, "1", "2"},
	}
	for _, bug := range Bugs {
		t.Run(bug.ID, func(t *testing.T) {
			c := cases[bug]
			if got := newRig(t, c.config, 0).play(c.script); got != c.right {
				t.Errorf("switched off: got %s, want %s", got, c.right)
			}
			if got := newRig(t, c.config, 0, bug).play(c.script); got != c.wrong {
				t.Errorf("switched on: got %s, want %s", got, c.wrong)
			}
		})
	}
}

func TestAnEvictionFromAnEmptiedBlockHaltsOnlyAReplicatedStream(t *testing.T) {
	const script = `create; pub a a a; delete {"seq":3}; purge {"seq":3}; update "max_msgs":1; pub b b b b`
	for nodes, answered := range map[int]bool{1: true, 3: false} {
		if got := newRig(t, Config{Nodes: nodes}, 0, emptiedBlockKeepsFirst).play(script); (got == "seq 7") != answered {
			t.Errorf("%d nodes: got %s", nodes, got)
		}
	}
}

func TestASnapshotBringsBackNoLostMessage(t *testing.T) {
	const script = `create "max_msgs":2,"max_msgs_per_subject":1; pub a b b; kill 3; pub b; restart 12; start 3; copies`
	if got, want := newRig(t, Config{Nodes: 3}, 0, evictedCountedOnRecovery).play(script), "n1:[1 4] n2:[1 4] n3:[4]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAShortenedWindowIsIgnoredOnlyByFollowersUntilTheOldOneEnds(t *testing.T) {
	const shorten = `create; hpub a Msg-Id=x; update "duplicate_window":100000000; `
	for rest, want := range map[string]string{
		`wait 1s; hpub a Msg-Id=x`:                            "seq 2",
		`stepdown; wait 2m; hpub a Msg-Id=x`:                  "seq 2",
		`stepdown; hpub a Msg-Id=y; wait 1s; hpub a Msg-Id=y`: "duplicate 2",
	} {
		if got := newRig(t, Config{Nodes: 3}, 0, shortenedWindowIgnored).play(shorten + rest); got != want {
			t.Errorf("%s: got %s, want %s", rest, got, want)
		}
	}
}

func TestCleanStopHidesCrashFaults(t *testing.T) {
	const script = `create "max_msgs_per_subject":2; pub a b a a b; purge {"filter":"s.a","keep":1}; delete {"seq":2}; restart 123; copies`
	r := newRig(t, Config{Nodes: 3}, 0, purgeReplayedAsFull, purgeUndoneByCrash, deleteUndoneByCrash, evictionUndoneByCrash)
	if got := r.play(script); got != "[4 5]" {
		t.Errorf("got %s, want [4 5]", got)
	}
}
