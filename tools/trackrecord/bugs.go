package main

import "github.com/conform/conform/conformance"

var releases = []string{"2.8.4", "2.9.25", "2.10.7", "2.10.22", "2.11.0", "2.12.1", "2.14.0", "2.15.3"}

// realBug is a bug in nats-server that was known before the kit looked for it.
type realBug struct {
	title, upstream string
	// cases is a glob of the scenarios that show it, below jetstream/.
	cases string
	// rule is the one that it breaks. If another bug breaks that too in the same
	// cases, says is a part of the message that tells them apart.
	rule, says string
	// switchID is the reference's switch that re-enacts it, less "jetstream-".
	switchID string
	// orRule is one that it may break instead.
	orRule string
	// affected holds the releases that were known to have it. The page lists
	// every measurement that disagrees.
	affected conformance.Versions
}

func between(from, to string) conformance.Versions {
	return conformance.Versions{From: from, To: to}
}

var streamBugs = []realBug{
	{
		title: "A crashed replica replays a partial purge as a full one", upstream: "issue 4196, PRs 4212 and 4213", switchID: "purge-replayed-as-full",
		cases: "{purge/by-subject,crash/{subject,seq,subject-seq,keep,subject-keep}-purge-then-writes-*}", rule: "jetstream/no-over-purge", affected: between("", "2.9.17"),
	},
	{
		title: "A cleanly restarted replica replays a partial purge as a full one", upstream: "issue 4196", switchID: "purge-replayed-as-full",
		cases: "restart/{subject,seq,subject-seq,keep,subject-keep}-purge-then-writes-*", rule: "jetstream/no-over-purge", affected: between("", "2.8.4"),
	},
	{
		title: "A cleanly restarted replica does that with no write after the purge", upstream: "issue 4196", switchID: "purge-replayed-as-full",
		cases: "restart/{subject,seq,subject-seq,keep,subject-keep}-purge-last-*", rule: "jetstream/no-over-purge", affected: between("", "2.8.4"),
	},
	{
		title: "A crash undoes a partial purge or a rollup", upstream: "PR 6685", switchID: "purge-undone-by-crash",
		cases: "bugs/crash-undoes-{purge,rollup}", rule: "jetstream/no-resurrection", affected: between("2.10.7", "2.10.22"),
	},
	{
		title: "A crashed replica forgets a purge with keep", upstream: "PR 6685", switchID: "purge-undone-by-crash",
		cases: "crash/{keep,subject-keep}-purge-then-writes-*", rule: "jetstream/no-resurrection", affected: between("2.10.7", "2.10.22"),
	},
	{
		title: "With `sync_interval: always`, a crash undoes a purge with keep", upstream: "no report found",
		cases: "sync-always/*keep-purge", rule: "jetstream/no-resurrection", affected: between("2.15.3", ""),
	},
	{
		title: "A purge below sequence 1 removes everything, in files", upstream: "issue 4696, PR 8241", switchID: "purge-below-one-removes-all",
		cases: "bugs/purge{,-subject}-below-one", rule: "jetstream/no-over-purge", affected: between("", "2.12.1"),
	},
	{
		title: "A purge below sequence 1 removes everything, in memory", upstream: "issue 4696, PR 4698",
		cases: "bugs/purge-below-one-in-memory", rule: "jetstream/no-over-purge", affected: between("", "2.9.25"),
	},
	{
		title: "A crash undoes a delete", upstream: "probably PR 4450", switchID: "delete-undone-by-crash",
		cases: "{bugs/crash-undoes-delete,messages/duplicate-after-crash}", rule: "jetstream/no-resurrection", affected: between("", "2.9.25"),
	},
	{
		title: "A restart empties a stream with a first sequence", upstream: "PR 6753", switchID: "first-seq-empties-on-restart",
		cases: "bugs/restart-empties-first-seq", rule: "jetstream/no-lost-message", affected: between("2.10.7", "2.10.22"),
	},
	{
		title: "A purge up to a deleted sequence is refused", upstream: "PR 5264", switchID: "purge-to-hole-refused",
		cases: "bugs/purge-up-to-hole", rule: "jetstream/correct-reply", affected: between("", "2.10.7"),
	},
	{
		title: "A newly set limit per subject is not applied", upstream: "PR 8254", switchID: "new-subject-limit-ignored",
		cases: "bugs/new-subject-limit", rule: "jetstream/limits-hold", affected: between("", "2.14.0"),
	},
	{
		title: "A lowered limit evicts although the stream discards new messages", upstream: "PR 4802",
		cases: "limits/lowered-with-discard-new", rule: "jetstream/no-lost-message", affected: between("", "2.9.25"),
	},
	{
		title: "Subject counts outlive a purge", upstream: "PR 3860", switchID: "subject-counts-outlive-purge",
		cases: "bugs/subject-counts-outlive-purge", rule: "jetstream/counters-agree", affected: between("", "2.9.10"),
	},
	{
		title: "Subject counts outlive a purge past the end", upstream: "PR 6187",
		cases: "bugs/subject-counts-outlive-far-purge", rule: "jetstream/counters-agree", affected: between("", "2.10.22"),
	},
	{
		title: "A crash breaks the limit per subject", upstream: "PR 3579", switchID: "subject-limit-undone-by-crash",
		cases: "bugs/crash-breaks-subject-limit", rule: "jetstream/no-resurrection", affected: between("", "2.8.4"),
	},
	{
		title: "A delete past the end is never answered", upstream: "issue 7308, PR 7348", switchID: "delete-past-end-unanswered",
		cases: "bugs/delete-past-end", rule: "jetstream/requests-answered", affected: between("2.9.10", "2.11.4"),
	},
	{
		title: "A crash revives a message that a limit evicted", upstream: "issue 8505",
		cases: "bugs/crash-revives-evicted*", rule: "jetstream/no-resurrection", says: "removed by max-msgs", affected: between("2.10.7", ""),
	},
}

// discovered holds globs of the scenarios whose bugs the kit found itself. Each
// has a write-up under results/findings.
var discovered = []string{"jetstream/found/*", "nats-frames/headers/ends-at-colon", "nats-frames/json/negative-offset"}

var streamExplanations = []explanation{
	{
		cases: "found/refused-delete-replayed", rule: "jetstream/requests-answered", releases: between("", "2.11.4"), switchID: "delete-past-end-unanswered",
		why: "The case ends early, since its delete is never answered (issue 7308).",
	},
	{
		cases: "content/compressed", rule: "jetstream/no-lost-message", releases: between("2.10.0", "2.11.0"),
		why: "[Erasing a message ruins a compressed block](findings/nats-fixed-upstream.md).",
	},
	{
		cases: "limits/discard-per-subject", rule: "jetstream/correct-reply", releases: between("2.9.1", "2.12.1"),
		why: "[A rollup to a full subject is refused](findings/nats-fixed-upstream.md).",
	},
	{
		cases: "limits/max-bytes-discard-new", rule: "jetstream/limits-hold", releases: between("", "2.9.25"),
		why: "[The check for room leaves out a message's subject and overhead](findings/nats-fixed-upstream.md).",
	},
	{
		cases: "content/many-blocks", rule: "jetstream/counters-agree", releases: between("", "2.8.4"),
		why: "[Holes at the ends of a block are not counted](findings/nats-fixed-upstream.md).",
	},
	{
		cases: "bugs/delete-past-end", rule: "jetstream/requests-answered", releases: between("", "2.8.4"),
		ofTheRange: true,
		why:        "The bug was known from 2.9.10 on, and had not been tried on 2.8.4.",
	},
	{
		cases: "{stores,election}/*", rule: "jetstream/no-over-purge", releases: between("", "2.9.17"),
		switchID: "purge-replayed-as-full",
		why:      "The over-purge of issue 4196. These cases too crash a replica after a partial purge, and the key-value and object stores purge by subject.",
	},
	{
		cases: "bugs/crash-revives-evicted*", rule: "jetstream/no-resurrection", releases: between("2.10.7", "2.10.7"),
		switchID: "purge-undone-by-crash",
		why:      "The cases fail as was known, but by another bug. The crash undoes the purge itself (PR 6685), so the purged message comes back and leaves no room for the evicted one.",
	},
	{
		cases: "{stores,election,sync-always}/*", rule: "jetstream/no-resurrection", releases: between("2.10.7", "2.11.0"),
		switchID: "purge-undone-by-crash",
		why:      "On these releases a crash undoes a partial purge or a rollup under any setting (PR 6685), and these cases have one before a crash. That says nothing about the later bug with `sync_interval: always`.",
	},
	{
		cases: "messages/duplicate-after-crash", rule: "jetstream/sequences-advance", releases: between("2.12.1", "2.12.1"),
		why: "A bug of this release: after a restart it forgets the ids of stored messages if a later one was deleted. Its binary search for the start of the duplicate window (`GetSeqFromTime` in `server/filestore.go`) takes a deleted message for an old one.",
	},
	{
		cases: "{bugs/{crash-undoes-*,restart-empties-first-seq},crash/*keep-purge-then-writes-*}", releases: between("2.11.0", "2.11.0"),
		why: "These bugs were known up to 2.10.22. The next release that had been tried was 2.11.4.",
	},
	{
		cases: "bugs/purge*-below-one", rule: "jetstream/no-over-purge", releases: between("2.14.0", "2.14.0"),
		ofTheRange: true,
		why:        "The bug was known up to 2.12.1, and had not been tried on 2.14.0.",
	},
	{
		cases: "*/*", rule: "jetstream/settings-hold", releases: between("", "2.14.0"),
		why: "[A repeated create dates the stream anew](findings/repeated-create-redates-stream.md). The kit repeats one whose reply is late, in any case.",
	},
	{
		cases: "purge/every-kind*-in-memory", rule: "jetstream/counters-agree", releases: between("", "2.10.22"),
		why: "These cases purge a memory stream by sequence and past its end, so they meet the subject counts that outlive a purge (PRs 3860 and 6187).",
	},
}
