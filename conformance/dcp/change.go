package dcp

import "time"

// ChangeKind says what used a seqno.
type ChangeKind uint8

// The kinds of change. Touched is a write that keeps value and flags.
const (
	Written ChangeKind = iota
	Touched
	Deleted
	Expired
	CollectionCreated
	CollectionDropped
	ScopeCreated
	ScopeDropped
	CollectionModified
	// Prepared and Aborted are the parts of a durable write that only a replica is sent.
	Prepared
	Aborted
)

func (k ChangeKind) isDocument() bool  { return k <= Expired }
func (k ChangeKind) isTombstone() bool { return k == Deleted || k == Expired }

func (k ChangeKind) isPending() bool { return k == Prepared || k == Aborted }

func (k ChangeKind) leavesTombstone() bool {
	return k.isTombstone() || k.isPending() || k == CollectionDropped || k == ScopeDropped
}

func (k ChangeKind) String() string {
	return [...]string{"write", "touch", "deletion", "expiry", "creation of collection", "drop of collection", "creation of scope", "drop of scope",
		"modification of collection", "prepare", "abort"}[k]
}

// Change is something that the scenario did to its vbucket, as the writer saw it.
type Change struct {
	Kind  ChangeKind
	Seqno uint64
	// Name is the scenario's for the document, collection or scope, and Key the
	// document's on the wire.
	Name, Key         string
	Scope, Collection uint32
	Value             []byte
	Flags             uint32
	// TTL is a document's, or the most that a collection allows.
	TTL time.Duration
	// CAS is also the server's clock. An expiry has that of the write before it.
	CAS uint64
	// Filler marks a write that is no step of the scenario.
	Filler bool

	// Rev and Expiry are as the writer has set them or read them back, or 0. For a
	// deletion, Expiry is its time.
	Rev    uint64
	Expiry uint32
	// Xattrs is the section that a replicator's write has brought, with its Rev.
	Xattrs []byte
	// Manifest is the uid of the manifest that a change to one has made, or 0.
	Manifest uint64
}
