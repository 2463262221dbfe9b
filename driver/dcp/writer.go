package dcp

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
)

const (
	defaultValueBytes = 16
	// Beyond 30 days an expiry would be read as a date.
	distantTTL = 20 * 24 * time.Hour
	maxTTLs    = 100_000
	// unknownID stands for a scope or collection that was never created.
	unknownID = 0xfffffe
)

// place is where a collection is.
type place struct {
	id    uint32
	scope string
}

// writer changes the vbucket and tells the judge.
type writer struct {
	*player
	client      *kv.Client
	scopes      map[string]uint32
	collections map[string]place

	writes, ttls int
	newest       dcp.Change
	value        []byte
	// returned ends the latest change in the record.
	returned func()
}

func newWriter(p *player, client *kv.Client) *writer {
	return &writer{
		player: p, client: client,
		scopes:      map[string]uint32{dcp.Default: 0},
		collections: map[string]place{dcp.Default: {scope: dcp.Default}},
	}
}

func (w *writer) step(step conformance.Step) (handled bool, err error) {
	switch step := step.(type) {
	case dcp.Set:
		for _, key := range step.Keys() {
			if err := w.store(w.client.Set, key, step, w.ttl(step.Expires)); err != nil {
				return true, err
			}
		}
		return true, nil
	case dcp.Add:
		return true, w.store(w.client.Add, step.Key, dcp.Set{}, 0)
	case dcp.Delete:
		at := w.address(step.Key)
		w.returned = w.history.Call(writerName)
		result, err := w.client.Delete(w.ctx, at)
		return true, w.record(step.Key, at, dcp.Change{Kind: dcp.Deleted}, result, err)
	case dcp.Touch:
		return true, w.touch(step, false)
	case dcp.Expire:
		return true, w.expire(step.Key)
	case dcp.CreateScope, dcp.DropScope, dcp.CreateCollection, dcp.DropCollection:
		return true, w.changeManifest(step)
	}
	return false, nil
}

// address gives a key the first suffix with which the SDKs would put it in the
// scenario's vbucket.
func (w *writer) address(key dcp.Key) kv.Address {
	collection, name := key.Split()
	at := kv.Address{VBucket: w.site.VBucket, Collection: w.collections[collection].id, Key: name}
	for suffix := 0; w.site.VBuckets > 1 && mcbp.VBucketOf([]byte(at.Key), w.site.VBuckets) != at.VBucket; suffix++ {
		at.Key = name + "-" + strconv.Itoa(suffix)
	}
	return at
}

// A touch that left the expiry as it was would be no change, so each differs.
func (w *writer) ttl(expires bool) time.Duration {
	if !expires {
		return 0
	}
	w.ttls++
	return distantTTL + time.Duration(w.ttls%maxTTLs)*2*time.Second
}

// nextValue differs from the values before it, as far as its size allows.
func (w *writer) nextValue(step dcp.Set) []byte {
	size := cmp.Or(step.Size, defaultValueBytes)
	value := append(strconv.AppendInt(w.value[:0], int64(w.writes), 10), '.')
	for len(value) < size {
		value = append(value, value[:min(len(value), size-len(value))]...)
	}
	w.value, value = value, value[:size]
	switch {
	case step.Binary:
		value[size-1] = 0xff
	case size > 1:
		copy(value[1:], value)
		value[0], value[size-1] = '"', '"'
	}
	return value
}

type storeFunc = func(ctx context.Context, at kv.Address, store mcbp.Store, value []byte) (kv.Result, error)

func (w *writer) store(operation storeFunc, key dcp.Key, step dcp.Set, ttl time.Duration) error {
	at, value := w.address(key), w.nextValue(step)
	w.returned = w.history.Call(writerName)
	result, err := operation(w.ctx, at, mcbp.Store{Flags: step.Flags, Expiry: uint32(ttl / time.Second)}, value)
	return w.record(key, at, dcp.Change{Kind: dcp.Written, Value: value, Flags: step.Flags, TTL: ttl}, result, err)
}

func (w *writer) touch(step dcp.Touch, filler bool) error {
	opcode := memd.CmdTouch
	if step.Get {
		opcode = memd.CmdGAT
	}
	at, ttl := w.address(step.Key), w.ttl(true)
	w.returned = w.history.Call(writerName)
	result, err := w.client.Touch(w.ctx, opcode, at, uint32(ttl/time.Second))
	return w.record(step.Key, at, dcp.Change{Kind: dcp.Touched, TTL: ttl, Filler: filler}, result, err)
}

func (w *writer) expire(key dcp.Key) error {
	if err := w.store(w.client.Set, key, dcp.Set{}, time.Second); err != nil {
		return err
	}
	at := w.address(key)
	gone, err := w.await("the document did not expire", func() (bool, error) {
		response, err := w.client.Get(w.ctx, at)
		return err == nil && response.Status == memd.StatusKeyNotFound, err
	})
	if err == nil && !gone {
		err = errAbandoned
	}
	// A document whose expiry was lost would expire again, at a moment of the
	// server's choosing.
	w.settled = w.vbucket.High + 1
	return w.record(key, at, dcp.Change{Kind: dcp.Expired}, kv.Result{CAS: w.newest.CAS}, err)
}

// record tells the judge of an operation, unless it was refused.
func (w *writer) record(key dcp.Key, at kv.Address, change dcp.Change, result kv.Result, err error) error {
	if err != nil || result.Status != memd.StatusSuccess {
		return err
	}
	change.Name, change.Key, change.Collection = string(key), at.Key, at.Collection
	change.Seqno, change.CAS = result.Seqno, result.CAS
	if !change.Filler {
		w.writes++
	}
	return w.commit(change)
}

// commit takes the seqno from the stats if no response has named it.
func (w *writer) commit(change dcp.Change) error {
	before := w.vbucket.High
	if change.Seqno == 0 {
		if _, err := w.await("the high seqno did not rise", func() (bool, error) {
			now, err := w.readSeqnos()
			change.Seqno = now.high
			return now.high > before, err
		}); err != nil {
			return err
		}
	}
	if change.Seqno != before+1 {
		return w.abandon("one change took the vbucket from seqno %d to %d, so something else is writing to it", before, change.Seqno)
	}
	w.vbucket.High, w.newest = change.Seqno, change
	w.returned()
	w.judge.Changed(change)
	if w.site.Hooks == nil {
		return nil
	}
	return w.site.Hooks.Changed(w.ctx, change.Seqno)
}

func (w *writer) changeManifest(step conformance.Step) error {
	var change dcp.Change
	var err error
	w.returned = w.history.Call(writerName)
	switch target := w.site.Target; step := step.(type) {
	case dcp.CreateScope:
		change = dcp.Change{Kind: dcp.ScopeCreated, Name: step.Name}
		change.Scope, err = target.CreateScope(w.ctx, step.Name)
		w.scopes[step.Name] = change.Scope
	case dcp.DropScope:
		change = dcp.Change{Kind: dcp.ScopeDropped, Name: step.Name, Scope: w.scopes[step.Name]}
		err = target.DropScope(w.ctx, step.Name)
	case dcp.CreateCollection:
		scope := cmp.Or(step.Scope, dcp.Default)
		change = dcp.Change{Kind: dcp.CollectionCreated, Name: step.Name, Scope: w.scopes[scope]}
		change.Collection, err = target.CreateCollection(w.ctx, serverScope(scope), step.Name)
		w.collections[step.Name] = place{change.Collection, scope}
	case dcp.DropCollection:
		dropped := w.collections[step.Name]
		change = dcp.Change{Kind: dcp.CollectionDropped, Name: step.Name, Scope: w.scopes[dropped.scope], Collection: dropped.id}
		err = target.DropCollection(w.ctx, serverScope(dropped.scope), step.Name)
	}
	if err != nil {
		return err
	}
	w.settled = w.vbucket.High + 1
	return w.commit(change)
}

func serverScope(name string) string {
	if name == dcp.Default {
		return mcbp.DefaultName
	}
	return name
}

func (w *writer) collectionID(name string) uint32 {
	if found, ok := w.collections[name]; ok {
		return found.id
	}
	return unknownID
}

func (w *writer) scopeID(name string) uint32 {
	if id, ok := w.scopes[name]; ok {
		return id
	}
	return unknownID
}

// ping tells a server that has died from a producer that misbehaves.
func (w *writer) ping() error {
	_, err := w.client.Do(w.ctx, mcbp.Frame{Opcode: memd.CmdNoop})
	return err
}
