package main

import "slices"

var (
	realBugs     = slices.Concat(streamBugs, consumerBugs)
	explanations = slices.Concat(streamExplanations, consumerExplanations)
)

// consumerBugs are in consumers, retention, lifetimes, copies and scaling.
var consumerBugs = []realBug{
	{
		title: "The ack floor stalls after a redelivery", upstream: "PR 5008", switchID: "floor-stalls-after-redelivery",
		cases: "bugs/floor-stalls-after-redelivery", rule: "jetstream/consumer-counters-agree", affected: between("2.10.7", "2.10.7"),
	},
	{
		title: "Purged messages stay outstanding", upstream: "PR 5075", switchID: "hole-stays-outstanding",
		cases: "bugs/purged-stays-outstanding", rule: "jetstream/consumer-counters-agree", affected: between("2.10.7", "2.10.7"),
	},
	{
		title: "With one delivery, a message stays outstanding for ever", upstream: "PR 5995", switchID: "only-delivery-never-exhausts",
		cases: "bugs/only-delivery-never-exhausts", rule: "jetstream/consumer-counters-agree", affected: between("2.10.7", "2.10.7"),
	},
	{
		title: "A consumer cannot start beyond the end", upstream: "PRs 5785 and 6253", switchID: "start-pulled-back-to-end",
		cases: "bugs/start-beyond-the-end", rule: "jetstream/deliveries-right", affected: between("2.10.7", "2.10.22"),
	},
	{
		title: "One message's backoff holds up another's", upstream: "PR 6104", switchID: "backoff-timer-not-reset",
		cases: "bugs/backoff-timer-not-reset", rule: "jetstream/deliveries-arrive", affected: between("2.10.7", "2.10.22"),
	},
	{
		title: "A filtered consumer's position runs ahead", upstream: "PR 6835", switchID: "delivered-counts-skipped",
		cases: "bugs/position-counts-skipped", rule: "jetstream/consumer-counters-agree", affected: between("2.10.7", "2.11.0"),
	},
	{
		title: "A start time misses messages before a hole", upstream: "PR 7751", switchID: "time-search-jumps-holes",
		cases: "bugs/start-time-after-holes", rule: "jetstream/deliveries-arrive", affected: between("2.12.1", "2.12.1"),
	},
	{
		title: "A restart forgets an id before a hole", upstream: "PR 7751",
		cases: "bugs/restart-forgets-id-before-hole", rule: "jetstream/sequences-advance", affected: between("2.12.1", "2.12.1"),
	},
	{
		title: "A pull that does not wait ends with a timeout", upstream: "PR 7466",
		cases: "bugs/no-wait-ends-with-timeout", rule: "jetstream/correct-reply", affected: between("2.10.7", "2.12.1"),
	},
	{
		title: "Filters that overlap in part are refused", upstream: "PR 7810",
		cases: "bugs/filters-overlap-in-part", rule: "jetstream/correct-reply", affected: between("2.10.22", "2.12.1"),
	},
	{
		title: "Deleted messages still count as redelivered", upstream: "PR 8102", switchID: "exhausted-outlives-removal",
		cases: "bugs/exhausted-outlives-removal", rule: "jetstream/consumer-counters-agree", affected: between("2.10.7", "2.14.0"),
	},
	{
		title: "A work queue accepts filters that overlap in part", upstream: "PR 5224", switchID: "workers-overlap-in-part",
		cases: "bugs/workers-overlap-in-part", rule: "jetstream/correct-reply", affected: between("2.10.7", "2.10.7"),
	},
	{
		title: "Several filters make an interest stream keep everything", upstream: "PR 5384", switchID: "several-filters-want-all",
		cases: "bugs/several-filters-want-all", rule: "jetstream/removals-happen", affected: between("2.10.7", "2.10.7"),
	},
	{
		title: "An unwanted message's duplicate has sequence 0", upstream: "PR 5818",
		cases: "bugs/unwanted-duplicate", rule: "jetstream/correct-reply", affected: between("2.10.7", "2.10.7"),
	},
	{
		title: "An interest stream drops a message that ran out of deliveries", upstream: "PR 6575", switchID: "exhausted-counts-as-acked",
		cases: "bugs/exhausted-counts-as-acked", rule: "jetstream/no-early-removal", affected: between("2.10.7", "2.10.22"),
	},
	{
		title: "Followers of an interest stream keep an old filter", upstream: "PR 7773", switchID: "followers-keep-old-filter",
		cases: "bugs/followers-keep-old-filter", rule: "jetstream/no-early-removal", affected: between("2.10.22", "2.12.1"),
	},
	{
		title: "A message that fits exactly is refused", upstream: "PR 7608",
		cases: "bugs/exact-fit-refused", rule: "jetstream/correct-reply", affected: between("2.10.7", "2.12.1"),
	},
	{
		title: "A TTL leaves no marker", upstream: "PR 6741", switchID: "ttl-leaves-no-marker",
		cases: "bugs/ttl-leaves-no-marker", rule: "jetstream/markers-placed", affected: between("2.11.0", "2.11.0"),
	},
	{
		title: "A raised TTL is not rewritten", upstream: "PR 7177",
		cases: "bugs/raised-ttl-not-rewritten", rule: "jetstream/no-lost-message", affected: between("2.11.0", "2.11.0"),
	},
	{
		title: "A refused TTL blocks its message id", upstream: "PR 6717",
		cases: "bugs/refused-ttl-keeps-id", rule: "jetstream/correct-reply", affected: between("2.11.0", "2.11.0"),
	},
	{
		title: "A marker cannot be read directly", upstream: "PR 6826",
		cases: "bugs/marker-read-directly", rule: "jetstream/well-formed", affected: between("2.11.0", "2.11.0"),
	},
	{
		title: "A mirror refuses a message that names its origin", upstream: "PR 6961", switchID: "mirror-checks-expected-stream",
		cases: "bugs/mirror-checks-expected-stream", rule: "jetstream/copies-catch-up", orRule: "jetstream/copies-match", affected: between("2.10.7", "2.11.0"),
	},
	{
		title: "A mirror without rollups refuses one", upstream: "PR 8040",
		cases: "bugs/mirror-stops-at-rollup", rule: "jetstream/copies-catch-up", orRule: "jetstream/copies-match", affected: between("2.10.7", "2.12.1"),
	},
	{
		title: "A repeated id stops a source", upstream: "issue 4459, PRs 7651 and 7896", switchID: "duplicate-stalls-source",
		cases: "bugs/duplicate-stalls-source", rule: "jetstream/copies-catch-up", affected: between("2.10.7", "2.12.1"),
	},
	{
		title: "A source copies a purged message again", upstream: "probably PR 8282", switchID: "source-resumes-from-copies",
		cases: "bugs/purged-copy-returns", rule: "jetstream/copies-match", affected: between("2.10.22", "2.14.0"),
	},
	{
		title: "A source misses a recreated origin", upstream: "PR 8384", switchID: "recreated-origin-unnoticed",
		cases: "bugs/recreated-origin", rule: "jetstream/copies-catch-up", affected: between("2.10.7", "2.14.0"),
	},
	{
		title: "A lone server accepts three replicas", upstream: "PR 8464", switchID: "lone-server-scales",
		cases: "bugs/lone-server-scales", rule: "jetstream/correct-reply", affected: between("2.10.7", "2.14.0"),
	},
	{
		title: "A kill during a purge resets the sequence", upstream: "PR 7676",
		cases: "found/kill-during-purge", rule: "jetstream/sequences-advance", affected: between("2.12.1", "2.12.1"),
	},
}

var consumerExplanations = []explanation{
	{
		cases: "bugs/{floor-*,purged-stays-*,only-*,start-beyond-*,backoff-*,position-*,no-wait-*,exhausted-*,workers-*,unwanted-*,exact-*,mirror-*,duplicate-*,recreated-*,lone-*}", releases: between("", "2.9.25"),
		why: "These bugs were known from 2.10.7 on, and had not been tried on earlier releases.",
	},
	{
		cases: "consumers/{across-*,push*}", rule: "jetstream/consumer-counters-agree", releases: between("", "2.11.0"),
		why: "These cases ack a redelivery or skip messages, and meet the wrong floor or position of PRs 5008 and 6835. On 2.8.4 a restart also loses `num_redelivered`.",
	},
	{
		cases: "{bugs/exhausted-counts-as-acked,bugs/filters-overlap-in-part,retention/exhausted-stays}", rule: "jetstream/consumer-counters-agree", releases: between("", "2.10.7"),
		why: "An older bug in the counters comes first (PRs 5995 and 6835).",
	},
	{
		cases: "bugs/exhausted-counts-as-acked", rule: "jetstream/no-early-removal", releases: between("2.10.7", "2.10.7"),
		why: "An older bug in the counters comes first (PRs 5995 and 6835).",
	},
	{
		cases: "consumers/deliver-policies*", releases: between("2.12.1", "2.12.1"),
		switchID: "time-search-jumps-holes",
		why:      "These cases start a consumer by time on a stream with holes (PR 7751).",
	},
	{
		cases: "copies/sources*", rule: "jetstream/copies-catch-up", releases: between("", "2.12.1"),
		switchID: "duplicate-stalls-source",
		why:      "These cases repeat a message id, at which a source stops (issue 4459).",
	},
	{
		cases: "scaling/one-to-three-and-back", rule: "jetstream/correct-reply", releases: between("", "2.14.0"),
		switchID: "lone-server-scales",
		why:      "The case is also played on a lone server, which accepts three replicas (PR 8464).",
	},
	{
		cases: "time/markers*", releases: between("2.11.0", "2.11.0"),
		switchID: "ttl-leaves-no-marker",
		why:      "The first release with markers places none for a TTL, and ends their headers wrongly (PRs 6741 and 6826).",
	},
	{
		cases: "{bugs/purged-copy-returns,copies/mirror-{crash,restart},consumers/several-filters-over-blocks}", rule: "jetstream/no-resurrection", releases: between("2.10.7", "2.10.7"),
		switchID: "purge-undone-by-crash",
		why:      "A purged message comes back when the server starts again, as in PR 6685.",
	},
	{
		cases: "found/kill-during-purge", rule: "jetstream/sequences-advance", releases: between("", "2.12.1"),
		ofTheRange: true,
		why:        "A race of about a millisecond, which was known only on 2.12.1, and which one playing may miss.",
	},
}
