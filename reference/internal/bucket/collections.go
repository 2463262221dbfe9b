package bucket

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// SystemScope holds the collections of Couchbase's own services.
const SystemScope = "_system"

// firstID is the lowest scope or collection id that is not reserved.
const firstID = 8

// ID is a manifest's, scope's or collection's number. In JSON it is hex text.
type ID uint32

// MarshalText implements encoding.TextMarshaler.
func (id ID) MarshalText() ([]byte, error) { return strconv.AppendUint(nil, uint64(id), 16), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *ID) UnmarshalText(digits []byte) error {
	n, err := strconv.ParseUint(string(digits), 16, 32)
	*id = ID(n)
	return err
}

// Manifest lists a bucket's scopes and collections. A change makes a new one.
type Manifest struct {
	UID    ID      `json:"uid"`
	Scopes []Scope `json:"scopes"`
}

// Scope is a named set of collections.
type Scope struct {
	Name        string       `json:"name"`
	ID          ID           `json:"uid"`
	Collections []Collection `json:"collections"`
}

// Collection is a named set of documents.
type Collection struct {
	Name string `json:"name"`
	ID   ID     `json:"uid"`
	// MaxTTL, in seconds, caps the life of its documents unless it is 0.
	MaxTTL uint32 `json:"maxTTL,omitempty"`
}

// Scope finds a scope by name.
func (m Manifest) Scope(name string) (Scope, error) {
	for _, scope := range m.Scopes {
		if scope.Name == name {
			return scope, nil
		}
	}
	return Scope{}, fmt.Errorf("scope with name %q %w", name, ErrNotFound)
}

// Collection finds a collection by name.
func (s Scope) Collection(name string) (Collection, error) {
	for _, collection := range s.Collections {
		if collection.Name == name {
			return collection, nil
		}
	}
	return Collection{}, fmt.Errorf("collection with name %q in scope %q %w", name, s.Name, ErrNotFound)
}

func (m Manifest) find(scopeName, name string) (scope Scope, collection Collection, err error) {
	if scope, err = m.Scope(scopeName); err == nil {
		collection, err = scope.Collection(name)
	}
	return scope, collection, err
}

func (m Manifest) scopeByID(id uint32) (Scope, bool) {
	at := slices.IndexFunc(m.Scopes, func(s Scope) bool { return s.ID == ID(id) })
	if at < 0 {
		return Scope{}, false
	}
	return m.Scopes[at], true
}

// event is a system event as every vbucket records it.
type event struct {
	mcbp.SystemEvent
	name string
}

func (e *event) aboutScope() bool {
	return e.Event == memd.StreamEventScopeCreate || e.Event == memd.StreamEventScopeDelete
}

// catalogue is a bucket's manifest and its history.
type catalogue struct {
	manifest Manifest
	// collections also remembers the dropped ones.
	collections               map[uint32]placement
	nextScope, nextCollection ID
	// events is replayed into a vbucket when it is first used.
	events []*event
}

type placement struct {
	scope, maxTTL uint32
	live          bool
}

func newCatalogue() catalogue {
	return catalogue{
		manifest:    Manifest{Scopes: []Scope{{Name: mcbp.DefaultName, Collections: []Collection{{Name: mcbp.DefaultName}}}}},
		collections: map[uint32]placement{0: {live: true}},
		nextScope:   firstID, nextCollection: firstID,
	}
}

// addSystemScope gives a new bucket its first manifest, all in one change.
func (b *Bucket) addSystemScope() {
	// A new bucket has no name to clash with.
	_, _ = b.CreateScope(SystemScope)
	_, _ = b.CreateCollection(SystemScope, "_mobile", 0)
	_, _ = b.CreateCollection(SystemScope, "_query", 0)
	b.events[0].ManifestUID, b.events[1].ManifestUID, b.events[2].ManifestUID = 0, 0, 1
	b.manifest.UID = 1
}

// Manifest returns the current manifest, which the caller must not change.
func (b *Bucket) Manifest() Manifest { return b.manifest }

// SkipScopeIDs has the next scope get an id, unless that has been passed.
func (b *Bucket) SkipScopeIDs(next uint32) { b.nextScope = max(b.nextScope, ID(next)) }

// SkipCollectionIDs does so for the next collection.
func (b *Bucket) SkipCollectionIDs(next uint32) { b.nextCollection = max(b.nextCollection, ID(next)) }

// newestEvent returns a collection's high seqno in a vbucket that has only events.
func (b *Bucket) newestEvent(collection uint32) uint64 {
	for at, e := range slices.Backward(b.events) {
		if !e.aboutScope() && e.Collection == collection {
			return uint64(at + 1)
		}
	}
	return 0
}

// CreateScope adds an empty scope and returns its id.
func (b *Bucket) CreateScope(name string) (uint32, error) {
	if _, err := b.manifest.Scope(name); err == nil {
		return 0, fmt.Errorf("scope with name %q %w", name, errExists)
	}
	scope := Scope{Name: name, ID: b.nextScope, Collections: []Collection{}}
	b.nextScope++
	b.revise(append(slices.Clone(b.manifest.Scopes), scope))
	b.announce(name, mcbp.SystemEvent{Event: memd.StreamEventScopeCreate, Scope: uint32(scope.ID)})
	return uint32(scope.ID), nil
}

// DropScope removes a scope with its collections.
func (b *Bucket) DropScope(name string) error {
	scope, err := b.manifest.Scope(name)
	if err != nil {
		return err
	}
	if name == mcbp.DefaultName {
		return errors.New("deleting the _default scope is not allowed")
	}
	// Only the last event of a change carries the new manifest's uid.
	for _, collection := range scope.Collections {
		b.announceDrop(scope, collection)
	}
	b.revise(slices.DeleteFunc(slices.Clone(b.manifest.Scopes), func(s Scope) bool { return s.ID == scope.ID }))
	b.announce("", mcbp.SystemEvent{Event: memd.StreamEventScopeDelete, Scope: uint32(scope.ID)})
	return nil
}

// CreateCollection adds a collection and returns its id.
func (b *Bucket) CreateCollection(scopeName, name string, maxTTL uint32) (uint32, error) {
	scope, err := b.manifest.Scope(scopeName)
	if err != nil {
		return 0, err
	}
	if _, err := scope.Collection(name); err == nil {
		return 0, fmt.Errorf("collection with name %q in scope %q %w", name, scopeName, errExists)
	}
	id := uint32(b.nextCollection)
	b.nextCollection++
	b.collections[id] = placement{scope: uint32(scope.ID), maxTTL: maxTTL, live: true}
	b.reviseScope(scope.ID, append(slices.Clone(scope.Collections), Collection{name, ID(id), maxTTL}))
	created := mcbp.SystemEvent{Event: memd.StreamEventCollectionCreate, Scope: uint32(scope.ID), Collection: id, MaxTTL: maxTTL}
	if maxTTL != 0 {
		created.Version = 1
	}
	b.announce(name, created)
	return id, nil
}

// ModifyCollection gives a collection a new limit on the life of its documents.
func (b *Bucket) ModifyCollection(scopeName, name string, maxTTL uint32) error {
	scope, collection, err := b.manifest.find(scopeName, name)
	if err != nil {
		return err
	}
	id, collections := uint32(collection.ID), slices.Clone(scope.Collections)
	collections[slices.Index(collections, collection)].MaxTTL = maxTTL
	b.collections[id] = placement{scope: uint32(scope.ID), maxTTL: maxTTL, live: true}
	b.reviseScope(scope.ID, collections)
	b.announce(name, mcbp.SystemEvent{Event: memd.StreamEventCollectionChanged, Scope: uint32(scope.ID), Collection: id, MaxTTL: maxTTL})
	return nil
}

// DropCollection removes a collection with its documents.
func (b *Bucket) DropCollection(scopeName, name string) error {
	scope, collection, err := b.manifest.find(scopeName, name)
	if err != nil {
		return err
	}
	b.reviseScope(scope.ID, without(scope.Collections, collection))
	b.announceDrop(scope, collection)
	return nil
}

func (b *Bucket) revise(scopes []Scope) {
	b.manifest = Manifest{UID: b.manifest.UID + 1, Scopes: scopes}
	b.cluster.revision++
}

func (b *Bucket) reviseScope(id ID, collections []Collection) {
	scopes := slices.Clone(b.manifest.Scopes)
	scopes[slices.IndexFunc(scopes, func(s Scope) bool { return s.ID == id })].Collections = collections
	b.revise(scopes)
}

func (b *Bucket) announceDrop(scope Scope, collection Collection) {
	id := uint32(collection.ID)
	b.collections[id] = placement{scope: uint32(scope.ID)}
	b.announce("", mcbp.SystemEvent{Event: memd.StreamEventCollectionDelete, Scope: uint32(scope.ID), Collection: id})
}

func (b *Bucket) announce(name string, change mcbp.SystemEvent) {
	change.ManifestUID = uint64(b.manifest.UID)
	e := &event{change, name}
	b.events = append(b.events, e)
	for _, vb := range b.inUse {
		vb.record(e)
	}
}

func getManifest(s *session, request *mcbp.Frame) mcbp.Frame {
	return s.replyJSON(request, memd.StatusSuccess, s.bucket.manifest)
}

// replyJSON answers with a value of one of this package's own types, all of
// which can be marshalled.
func (s *session) replyJSON(request *mcbp.Frame, status memd.StatusCode, value any) mcbp.Frame {
	reply := request.Reply(status)
	reply.Value, _ = json.Marshal(value)
	reply.Datatype = s.datatypes() & mcbp.JSON
	return reply
}
