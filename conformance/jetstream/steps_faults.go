package jetstream

// Nodes, as faults name them. A role goes on meaning the same node while that is
// stopped, paused or cut off.
const (
	Leader   = "leader"
	Follower = "follower"
	All      = "all"
)

// Crash kills a node with no clean shutdown, and starts it again. Like every
// fault it first waits for the replicas to catch up. With Inflight it does not,
// and strikes while the request of the step before it is unanswered.
type Crash struct {
	Node     string `scn:"node,positional,required,oneof=n1|n2|n3|n4|n5|leader|follower|all"`
	Inflight bool   `scn:"inflight"`
}

// Restart shuts a node down cleanly, and starts it again.
type Restart Crash

// PowerLoss is a Crash in which the node also loses what it had not synced.
type PowerLoss Crash

// Stop shuts a node down until Start. Kill leaves out the clean shutdown, and
// PowerLoss also drops what it had not synced.
type Stop struct {
	Node      string `scn:"node,positional,required,oneof=n1|n2|n3|n4|n5|leader|follower|all"`
	Kill      bool   `scn:"kill"`
	Inflight  bool   `scn:"inflight"`
	PowerLoss bool   `scn:"power-loss"`
}

// Start starts a stopped node, or every stopped node.
type Start struct {
	Node string `scn:"node,positional,oneof=n1|n2|n3|n4|n5|leader|follower|all"`
	// Hasty lets the pulls that follow go ahead before the replicas have caught up.
	Hasty bool `scn:"hasty"`
}

// Sync makes all that the nodes have written outlast a power loss, as their systems
// would within half a minute.
type Sync struct{}

// Partition cuts a node off from the others, or only From one. Clients still reach it.
type Partition struct {
	Node string `scn:"node,positional,required,oneof=n1|n2|n3|n4|n5|leader|follower"`
	From string `scn:"from,oneof=n1|n2|n3|n4|n5|leader|follower"`
}

// Heal mends the partitions of a node, or all.
type Heal struct {
	Node string `scn:"node,positional,oneof=n1|n2|n3|n4|n5|leader|follower|all"`
}

// Pause freezes a node until Resume.
type Pause struct {
	Node string `scn:"node,positional,required,oneof=n1|n2|n3|n4|n5|leader|follower|all"`
}

// Resume lets a paused node go on, or every paused node.
type Resume Heal

// Damage changes the files of a stopped node. By default it flips one bit in the
// middle of each block of messages. Removing all wipes the node.
type Damage struct {
	Node string `scn:"node,positional,required,oneof=n1|n2|n3|n4|n5|leader|follower"`
	File string `scn:"file,oneof=block|snapshot|log|all"`
	How  string `scn:"how,oneof=flip|truncate|remove"`
}

// Upgrade is a Restart on the target's second release. All go one after another.
type Upgrade Pause

// Downgrade is Upgrade for the way back.
type Downgrade Pause

// Replace takes a stream's replica off a node, so that a spare node gets one.
type Replace struct {
	Node   string `scn:"node,positional,required,oneof=n1|n2|n3|n4|n5|leader|follower"`
	Stream string `scn:"stream"`
}

// Verb implements conformance.Step.
func (Crash) Verb() string { return "crash" }

// Verb implements conformance.Step.
func (Restart) Verb() string { return "restart" }

// Verb implements conformance.Step.
func (PowerLoss) Verb() string { return "power-loss" }

// Verb implements conformance.Step.
func (Stop) Verb() string { return "stop" }

// Verb implements conformance.Step.
func (Start) Verb() string { return "start" }

// Verb implements conformance.Step.
func (Sync) Verb() string { return "sync" }

// Verb implements conformance.Step.
func (Partition) Verb() string { return "partition" }

// Verb implements conformance.Step.
func (Heal) Verb() string { return "heal" }

// Verb implements conformance.Step.
func (Pause) Verb() string { return "pause" }

// Verb implements conformance.Step.
func (Resume) Verb() string { return "resume" }

// Verb implements conformance.Step.
func (Damage) Verb() string { return "damage" }

// Verb implements conformance.Step.
func (Upgrade) Verb() string { return "upgrade" }

// Verb implements conformance.Step.
func (Downgrade) Verb() string { return "downgrade" }

// Verb implements conformance.Step.
func (Replace) Verb() string { return "replace" }
