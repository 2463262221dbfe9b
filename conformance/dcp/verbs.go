package dcp

// Verb implements conformance.Step.
func (Bucket) Verb() string { return "bucket" }

// Verb implements conformance.Step.
func (Set) Verb() string { return "set" }

// Verb implements conformance.Step.
func (Add) Verb() string { return "add" }

// Verb implements conformance.Step.
func (Delete) Verb() string { return "delete" }

// Verb implements conformance.Step.
func (Touch) Verb() string { return "touch" }

// Verb implements conformance.Step.
func (Expire) Verb() string { return "expire" }

// Verb implements conformance.Step.
func (CreateScope) Verb() string { return "create-scope" }

// Verb implements conformance.Step.
func (DropScope) Verb() string { return "drop-scope" }

// Verb implements conformance.Step.
func (CreateCollection) Verb() string { return "create-collection" }

// Verb implements conformance.Step.
func (DropCollection) Verb() string { return "drop-collection" }

// Verb implements conformance.Step.
func (Checkpoint) Verb() string { return "checkpoint" }

// Verb implements conformance.Step.
func (Evict) Verb() string { return "evict" }

// Verb implements conformance.Step.
func (Purge) Verb() string { return "purge" }

// Verb implements conformance.Step.
func (DropCursors) Verb() string { return "drop-cursors" }

// Verb implements conformance.Step.
func (HoldBackfills) Verb() string { return "hold-backfills" }

// Verb implements conformance.Step.
func (ReleaseBackfills) Verb() string { return "release-backfills" }

// Verb implements conformance.Step.
func (State) Verb() string { return "state" }

// Verb implements conformance.Step.
func (Failover) Verb() string { return "failover" }

// Verb implements conformance.Step.
func (Connect) Verb() string { return "connect" }

// Verb implements conformance.Step.
func (Disconnect) Verb() string { return "disconnect" }

// Verb implements conformance.Step.
func (Stream) Verb() string { return "stream" }

// Verb implements conformance.Step.
func (Resume) Verb() string { return "resume" }

// Verb implements conformance.Step.
func (Close) Verb() string { return "close" }

// Verb implements conformance.Step.
func (Read) Verb() string { return "read" }

// Verb implements conformance.Step.
func (Stall) Verb() string { return "stall" }

// Verb implements conformance.Step.
func (Ack) Verb() string { return "ack" }

// Verb implements conformance.Step.
func (Listen) Verb() string { return "listen" }

// Verb implements conformance.Step.
func (Expect) Verb() string { return "expect" }

// Verb implements conformance.Step.
func (Lock) Verb() string { return "lock" }

// Verb implements conformance.Step.
func (Eject) Verb() string { return "eject" }

// Verb implements conformance.Step.
func (ModifyCollection) Verb() string { return "modify-collection" }

// Verb implements conformance.Step.
func (Query) Verb() string { return "query" }
