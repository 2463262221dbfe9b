package jetstream

import "github.com/conform/conform/reference/internal/knobs"

// FrameBugs lists the switches that only hostile traffic brings out.
var FrameBugs = []*knobs.Bug{negativeOffsetTrusted, subscriptionIDsShared, refusedPurgeRuns}

var (
	negativeOffsetTrusted = &knobs.Bug{
		ID:      "nats-frames-negative-offset-trusted",
		Rule:    "nats-frames/stays-alive",
		Summary: "A request for a stream's subjects has its offset checked against the end of the list, but not against zero.",
	}
	subscriptionIDsShared = &knobs.Bug{
		ID:      "nats-frames-subscription-ids-shared",
		Rule:    "nats-frames/keeps-serving",
		Summary: "A client that is dropped for a protocol error has its subscriptions removed by id alone, from every connection.",
	}
	refusedPurgeRuns = &knobs.Bug{
		ID:      "nats-frames-refused-purge-runs",
		Rule:    "nats-frames/refusal-changes-nothing",
		Summary: "A purge with invalid JSON is refused, and then carried out with the fields that could be read.",
	}
)
