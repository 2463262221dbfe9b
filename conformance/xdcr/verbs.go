package xdcr

// Verb implements conformance.Step.
func (Buckets) Verb() string { return "buckets" }

// Verb implements conformance.Step.
func (EnableVersioning) Verb() string { return "enable-versioning" }

// Verb implements conformance.Step.
func (Checkpoint) Verb() string { return "checkpoint" }

// Verb implements conformance.Step.
func (Replicate) Verb() string { return "replicate" }

// Verb implements conformance.Step.
func (Change) Verb() string { return "change" }

// Verb implements conformance.Step.
func (Pause) Verb() string { return "pause" }

// Verb implements conformance.Step.
func (Resume) Verb() string { return "resume" }

// Verb implements conformance.Step.
func (Set) Verb() string { return "set" }

// Verb implements conformance.Step.
func (Delete) Verb() string { return "delete" }

// Verb implements conformance.Step.
func (Expire) Verb() string { return "expire" }

// Verb implements conformance.Step.
func (Lock) Verb() string { return "lock" }

// Verb implements conformance.Step.
func (Unlock) Verb() string { return "unlock" }

// Verb implements conformance.Step.
func (DropCollection) Verb() string { return "drop-collection" }

// Verb implements conformance.Step.
func (CreateCollection) Verb() string { return "create-collection" }

// Verb implements conformance.Step.
func (RenewCollection) Verb() string { return "renew-collection" }

// Verb implements conformance.Step.
func (Hold) Verb() string { return "hold" }

// Verb implements conformance.Step.
func (Await) Verb() string { return "await" }

// Verb implements conformance.Step.
func (Release) Verb() string { return "release" }

// Verb implements conformance.Step.
func (Refuse) Verb() string { return "refuse" }

// Verb implements conformance.Step.
func (Lose) Verb() string { return "lose" }

// Verb implements conformance.Step.
func (Restart) Verb() string { return "restart" }

// Verb implements conformance.Step.
func (Failover) Verb() string { return "failover" }

// Verb implements conformance.Step.
func (Purge) Verb() string { return "purge" }

// Verb implements conformance.Step.
func (Promote) Verb() string { return "promote" }

// Verb implements conformance.Step.
func (Wait) Verb() string { return "wait" }

// Verb implements conformance.Step.
func (Settle) Verb() string { return "settle" }

// Verb implements conformance.Step.
func (Expect) Verb() string { return "expect" }

// Verb implements conformance.Step.
func (ExpectStats) Verb() string { return "expect-stats" }

// Verb implements conformance.Step.
func (ExpectConflict) Verb() string { return "expect-conflict" }
