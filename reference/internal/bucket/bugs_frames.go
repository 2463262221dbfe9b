package bucket

import "github.com/conform/conform/reference/internal/knobs"

// FrameBugs lists the switches that only hostile traffic brings out.
var FrameBugs = []*knobs.Bug{bugTouchExtrasUnchecked, bugWorkerWaitsForFrame, bugReplaceRemovesFirst, bugUnfinishedRequestRuns}

var (
	bugTouchExtrasUnchecked = &knobs.Bug{
		ID: "memcached-frames-touch-extras-unchecked", Rule: "memcached-frames/stays-alive",
		Summary: "A touch takes four bytes from its extras without looking at their length.",
	}
	bugWorkerWaitsForFrame = &knobs.Bug{
		ID: "memcached-frames-worker-waits-for-frame", Rule: "memcached-frames/keeps-serving",
		Summary: "A node has one worker, which waits for the rest of a frame that has begun.",
	}
	bugReplaceRemovesFirst = &knobs.Bug{
		ID: "memcached-frames-replace-removes-first", Rule: "memcached-frames/refusal-changes-nothing",
		Summary: "A replace removes the old document before it has checked the new one.",
	}
	bugUnfinishedRequestRuns = &knobs.Bug{
		ID: "memcached-frames-unfinished-request-runs", Rule: "memcached-frames/refusal-changes-nothing",
		Summary: "The end of a connection counts as the end of its unfinished request, which is then run.",
	}
)
