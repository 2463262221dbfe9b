package dcp

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/internal/refuse"
	"github.com/conform/conform/internal/mcbp"
)

const (
	maxBytesWritten = 64 << 20
	maxWrites       = 200_000
	longestListen   = 10 * time.Minute
	maxListens      = 100
	// firstID follows the ids that a server keeps for itself.
	firstID = 8
)

// vetter knows what a scenario has named and set up so far.
type vetter struct {
	started, ephemeral, inactive, held bool
	bytes, writes, listens             int

	// The ids that the next scope and collection get.
	nextScope, nextCollection uint64

	written map[Key]bool
	shapes  map[Key]keyShape
	streams map[string]bool
	// scopes says of each name whether it still exists. collections holds the
	// scope of each, or "" once it is dropped.
	scopes      map[string]bool
	collections map[string]string
}

func newVetter() func(conformance.Step) error {
	v := &vetter{
		nextScope: firstID, nextCollection: firstID,
		written:     map[Key]bool{},
		shapes:      map[Key]keyShape{},
		streams:     map[string]bool{},
		scopes:      map[string]bool{Default: true},
		collections: map[string]string{Default: Default},
	}
	return func(step conformance.Step) error {
		err := v.vet(step)
		v.started = v.started || err == nil
		return err
	}
}

func (v *vetter) vet(step conformance.Step) error {
	switch step := step.(type) {
	case Bucket:
		v.ephemeral = v.ephemeral || !v.started && step.Ephemeral()
		return refuse.If(v.started, "must be the first step")
	case Query:
		return refuse.If(step.What != "seqnos" && step.State+step.Collection != "", "only seqnos have a state or a collection")
	case State:
		v.inactive = step.To != "active"
	case HoldBackfills:
		return v.hold(true)
	case ReleaseBackfills:
		return v.hold(false)
	case Connect:
		return vetConnect(step)
	case Stream:
		return v.stream(step)
	case Resume:
		return v.knownStream(step.Name)
	case Close:
		return v.knownStream(step.Name)
	case Listen:
		return v.listen(step)
	case Expect:
		return v.expect(step)
	case Disconnect, Read, Stall, Ack:
	default:
		if v.inactive {
			return errors.New(`the vbucket is not active; "state active" must come first`)
		}
		return v.change(step)
	}
	return nil
}

// change vets the steps that need an active vbucket.
func (v *vetter) change(step conformance.Step) error {
	switch step := step.(type) {
	case Set:
		return v.write(step)
	case Add:
		return v.write(Set{Key: step.Key})
	case Expire:
		return v.write(Set{Key: step.Key})
	case Delete:
		if step.Xattrs != "" {
			return v.write(Set{Key: step.Key, Xattrs: step.Xattrs, Durable: step.Durable})
		}
		return v.key(step.Key)
	case Lock:
		return v.key(step.Key)
	case Eject:
		return cmp.Or(refuse.If(v.ephemeral, "an ephemeral bucket has no disk to read the value from"), v.key(step.Key))
	case Touch:
		return v.key(step.Key)
	case CreateScope:
		return v.createScope(step)
	case DropScope:
		return v.dropScope(step.Name)
	case CreateCollection:
		return v.createCollection(step)
	case ModifyCollection:
		if step.Name == Default || v.collections[step.Name] == "" {
			return fmt.Errorf("there is no collection %.40q that can be modified", step.Name)
		}
	case DropCollection:
		if v.collections[step.Name] == "" {
			return fmt.Errorf("there is no collection %.40q that can be dropped", step.Name)
		}
		v.collections[step.Name] = ""
	}
	return nil
}

func (v *vetter) key(key Key) error {
	collection, name := key.Split()
	switch {
	case isLandmark(key):
		return fmt.Errorf("%q names a seqno, and cannot be a key", key)
	case collection == Default && name != string(key):
		return fmt.Errorf("write a key of the default collection as %.40q", name)
	case v.collections[collection] == "":
		return fmt.Errorf("there is no collection %.40q", collection)
	}
	return checkName("key", name)
}

func (v *vetter) write(step Set) error {
	if err := cmp.Or(v.key(step.Key), v.shape(step),
		refuse.If(step.Empty && (step.Size > 0 || step.Binary), "an empty value has no size, and is not binary"),
		refuse.If(step.Empty && step.Compressed && step.Xattrs == "", "no client compresses an empty value"),
		refuse.If(step.Xattrs != "" && step.Durable != "", "a write with xattrs is a replicator's, which cannot be durable"),
	); err != nil {
		return err
	}
	count := max(1, step.Count)
	if v.writes+count > maxWrites || step.Size > (maxBytesWritten-v.bytes)/count {
		return fmt.Errorf("a scenario writes at most %d documents and %d MiB", maxWrites, maxBytesWritten>>20)
	}
	v.writes, v.bytes = v.writes+count, v.bytes+count*step.Size
	for _, key := range step.Keys() {
		if v.written[key] = true; step.shapesKey() {
			v.shapes[key] = step.keyShape()
		}
	}
	return nil
}

func (v *vetter) shape(step Set) error {
	if !step.shapesKey() {
		return nil
	}
	if collection, _ := step.Key.Split(); collection != Default && step.KeySize > mcbp.MaxCollectionKeyBytes {
		return fmt.Errorf("a key outside the default collection has at most %d bytes", mcbp.MaxCollectionKeyBytes)
	}
	for _, key := range step.Keys() {
		if v.written[key] && v.shapes[key] != step.keyShape() {
			return fmt.Errorf("%q has been written with another key-size or key-byte", key)
		}
	}
	return nil
}

// takeID gives out the id that was asked for, or else the next.
func takeID(next *uint64, asked uint32) error {
	id := cmp.Or(uint64(asked), *next)
	if id < *next || id > math.MaxUint32 {
		return fmt.Errorf("ids only rise, and have 32 bits; the next is %d", *next)
	}
	*next = id + 1
	return nil
}

func (v *vetter) createScope(step CreateScope) error {
	name := step.Name
	if _, used := v.scopes[name]; used {
		return fmt.Errorf("the scope name %q has been used", name)
	}
	if err := checkName("scope", name); err != nil {
		return err
	}
	if err := takeID(&v.nextScope, step.ID); err != nil {
		return err
	}
	v.scopes[name] = true
	return nil
}

func (v *vetter) dropScope(name string) error {
	if name == Default || !v.scopes[name] {
		return fmt.Errorf("there is no scope %.40q that can be dropped", name)
	}
	for _, scope := range v.collections {
		if scope == name {
			return fmt.Errorf("scope %q still has a collection", name)
		}
	}
	v.scopes[name] = false
	return nil
}

func (v *vetter) createCollection(step CreateCollection) error {
	name, scope := step.Name, cmp.Or(step.Scope, Default)
	if _, used := v.collections[name]; used {
		return fmt.Errorf("the collection name %q has been used", name)
	}
	if !v.scopes[scope] {
		return fmt.Errorf("there is no scope %.40q", scope)
	}
	if err := checkName("collection", name); err != nil {
		return err
	}
	if err := takeID(&v.nextCollection, step.ID); err != nil {
		return err
	}
	v.collections[name] = scope
	return nil
}

func (v *vetter) hold(held bool) error {
	if v.held == held {
		return errors.New("hold-backfills and release-backfills must alternate")
	}
	v.held = held
	return nil
}

func vetConnect(step Connect) error {
	return cmp.Or(
		refuse.If(step.Legacy && (step.StreamIDs || step.OSO != "" || step.PurgeMarkers || step.FlatBuffers),
			"stream-ids, oso, purge-markers and flatbuffers need collections, which legacy turns off"),
		refuse.If(step.NoValue && step.DatatypeOnly, "no-value and datatype-only rule each other out"),
		refuse.If(step.BareExpirations && (step.DeleteTimes || step.Expirations), "bare-expirations means without delete times"),
	)
}

// A filter may name what does not exist: the server has to refuse that.
func (v *vetter) stream(step Stream) error {
	err := cmp.Or(
		refuse.If(step.Filter != nil && len(step.Filter) == 0, "a filter names at least one collection"),
		v.points(step.From, step.To, step.SnapshotStart, step.SnapshotEnd, step.PurgeSeqno),
	)
	if step.Name != "" {
		err = cmp.Or(err, checkName("stream", step.Name))
	}
	if err == nil {
		v.streams[step.Name] = true
	}
	return err
}

func (v *vetter) knownStream(name string) error {
	switch {
	case v.streams[name]:
		return nil
	case name == "":
		return errors.New("no stream step without a name comes before it")
	}
	return fmt.Errorf("no stream step named %.40q comes before it", name)
}

func (v *vetter) listen(step Listen) error {
	if step.For <= 0 || step.For > longestListen || v.listens == maxListens {
		return fmt.Errorf("a scenario listens at most %d times, each for more than 0s and at most %v", maxListens, longestListen)
	}
	v.listens++
	return nil
}

func (v *vetter) expect(step Expect) error {
	if step.Status == "" && step.Rollback == "" && step.End == "" && step.Holds == nil &&
		step.Count == nil && len(step.Saw) == 0 && step.Connection == "" {
		return errors.New("states nothing")
	}
	for _, key := range step.Holds {
		if !v.written[key] {
			return fmt.Errorf("holds: %.40q has not been written", key)
		}
	}
	return cmp.Or(v.knownStream(step.Name), v.points(step.Rollback))
}

func (v *vetter) points(points ...Point) error {
	for _, point := range points {
		if point == "" {
			continue
		}
		parsed, ok := point.parse()
		collection, name := parsed.key.Split()
		_, created := v.collections[collection]
		namesNoDocument := isLandmark(parsed.key) || name == wholeCollection && created
		if !ok || !v.written[parsed.key] && (!namesNoDocument || parsed.write > 0) {
			return fmt.Errorf("%.40q names no seqno; use a key that has been written, KEY@N, COLLECTION/*, high, purge, 0 or max", point)
		}
	}
	return nil
}
