package dcp

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
)

const (
	// maxReadBack is the most documents of one step whose metadata are read back.
	maxReadBack = 100
	// abortMillis is how long a durable write waits for a replica that is not there.
	abortMillis = 20
	lockSeconds = 30
	// pastCAS is from 1972, so a write that brings it moves no server's clock.
	pastCAS = 1 << 56
)

var writerFeatures = []memd.HelloFeature{
	memd.FeatureSeqNo, memd.FeatureJSON, memd.FeatureXattr, memd.FeatureSnappy, memd.FeatureAltRequests, memd.FeatureSyncReplication,
}

// writer changes the vbucket and tells the judge.
type writer struct {
	*player
	client      *kv.Client
	scopes      map[string]uint32
	collections map[string]place
	manifest    uint64
	shapes      map[dcp.Key]keyShape
	// locks has the CAS that undoes each.
	locks map[dcp.Key]uint64

	writes, ttls int
	newest       dcp.Change
	// visible is the seqno of the newest change that is no prepare or abort.
	visible uint64
	value   []byte
	// returned ends the latest change in the record.
	returned func()
}

func newWriter(p *player, client *kv.Client) *writer {
	return &writer{
		player: p, client: client,
		scopes:      map[string]uint32{dcp.Default: 0},
		collections: map[string]place{dcp.Default: {scope: dcp.Default}},
		shapes:      map[dcp.Key]keyShape{}, locks: map[dcp.Key]uint64{},
	}
}

func (w *writer) step(step conformance.Step) (handled bool, err error) {
	switch step := step.(type) {
	case dcp.Set:
		for _, key := range step.Keys() {
			if err := w.store(memd.CmdSet, key, step, w.ttl(step.Expires)); err != nil {
				return true, err
			}
		}
		return true, nil
	case dcp.Add:
		return true, w.store(memd.CmdAdd, step.Key, dcp.Set{}, 0)
	case dcp.Delete:
		return true, w.delete(step)
	case dcp.Touch:
		return true, w.touch(step, false)
	case dcp.Expire:
		return true, w.expire(step.Key)
	case dcp.Lock:
		return true, w.lock(step.Key)
	case dcp.Eject:
		return true, w.eject(step.Key)
	case dcp.CreateScope, dcp.DropScope, dcp.CreateCollection, dcp.ModifyCollection, dcp.DropCollection:
		return true, w.changeManifest(step)
	}
	return false, nil
}

// write is a request, and the change that it makes if it succeeds.
type write struct {
	request  mcbp.Frame
	change   dcp.Change
	durable  string
	readBack bool
}

func (w *writer) newWrite(opcode memd.CmdCode, key dcp.Key, kind dcp.ChangeKind) write {
	at := w.address(key)
	return write{request: w.client.Request(opcode, at), change: dcp.Change{Kind: kind, Name: string(key), Key: at.Key, Collection: at.Collection}}
}

func (w *writer) store(opcode memd.CmdCode, key dcp.Key, step dcp.Set, ttl time.Duration) error {
	w.shapeKey(key, step)
	collection, _ := key.Split()
	op := w.newWrite(opcode, key, dcp.Written)
	op.change.Value, op.change.Flags, op.change.TTL = w.nextValue(step), step.Flags, cmp.Or(ttl, w.collections[collection].maxTTL)
	op.request.Extras, op.request.Value = mcbp.Store{Flags: step.Flags, Expiry: uint32(ttl / time.Second)}.Append(nil), op.change.Value
	op.durable, op.readBack = step.Durable, step.Count <= maxReadBack
	if step.Xattrs != "" {
		w.replicate(&op, memd.CmdSetMeta, step.Xattrs, ttl)
	}
	if step.Compressed {
		op.request.Value = mcbp.Compress(op.request.Value)
		op.request.Datatype |= mcbp.Snappy
	}
	return w.send(op)
}

func (w *writer) delete(step dcp.Delete) error {
	op := w.newWrite(memd.CmdDelete, step.Key, dcp.Deleted)
	if op.durable = step.Durable; step.Xattrs != "" {
		w.replicate(&op, memd.CmdDelMeta, step.Xattrs, -time.Hour)
	}
	return w.send(op)
}

// replicate turns a write into a replicator's, which can bring any xattrs and any
// delete time. The server believes what it says of JSON.
func (w *writer) replicate(op *write, opcode memd.CmdCode, xattrs string, untilExpiry time.Duration) {
	change := &op.change
	change.Xattrs, change.Rev = w.nextXattrs(xattrs), 1<<32+uint64(w.writes)<<16
	meta := mcbp.WithMeta{Flags: change.Flags, Rev: change.Rev, CAS: pastCAS + uint64(w.writes), Options: memd.SkipConflictResolution}
	if untilExpiry != 0 {
		meta.Expiry = uint32(w.site.Clock.Now().Add(untilExpiry).Unix())
		change.Expiry = meta.Expiry
	}
	op.request.Opcode, op.request.Datatype, op.readBack = opcode, mcbp.Xattrs, change.Kind == dcp.Written
	op.request.Extras, op.request.Value = meta.Append(nil), slices.Concat(change.Xattrs, change.Value)
	if json.Valid(change.Value) {
		op.request.Datatype |= mcbp.JSON
	}
}

func (w *writer) touch(step dcp.Touch, filler bool) error {
	op := w.newWrite(memd.CmdTouch, step.Key, dcp.Touched)
	if step.Get {
		op.request.Opcode = memd.CmdGAT
	}
	op.change.TTL, op.change.Filler, op.readBack = w.ttl(true), filler, true
	op.request.Extras = mcbp.Uint32(uint32(op.change.TTL / time.Second))
	return w.send(op)
}

func (w *writer) expire(key dcp.Key) error {
	if err := w.store(memd.CmdSet, key, dcp.Set{}, time.Second); err != nil {
		return err
	}
	gone, err := w.await("the document did not expire", func() (bool, error) {
		response, err := w.client.Get(w.ctx, w.address(key))
		return err == nil && response.Status == memd.StatusKeyNotFound, err
	})
	if err != nil || !gone {
		return cmp.Or(err, errAbandoned)
	}
	// A document whose expiry was lost would expire again, at a moment of the
	// server's choosing.
	w.settled = w.vbucket.High + 1
	written := w.newest
	w.writes++
	return w.commit(dcp.Change{Kind: dcp.Expired, Name: written.Name, Key: written.Key, Collection: written.Collection, CAS: written.CAS})
}

func (w *writer) lock(key dcp.Key) error {
	if err := w.unlock(key); err != nil {
		return err
	}
	request := w.client.Request(memd.CmdGetLocked, w.address(key))
	request.Extras = mcbp.Uint32(uint32(lockSeconds))
	result, err := w.client.Write(w.ctx, request)
	if err == nil && result.Status == memd.StatusSuccess {
		w.locks[key] = result.CAS
	}
	return err
}

// unlock takes any answer, since the lock may have lapsed or been lost.
func (w *writer) unlock(key dcp.Key) error {
	if w.locks[key] == 0 {
		return nil
	}
	request := w.client.Request(memd.CmdUnlockKey, w.address(key))
	request.CAS = w.locks[key]
	delete(w.locks, key)
	_, err := w.client.Call(w.ctx, request)
	return err
}

func (w *writer) eject(key dcp.Key) error {
	_, err := w.await("the document's value stayed in the cache", func() (bool, error) {
		// A value that is not on disk yet is refused as existing.
		result, err := w.client.Write(w.ctx, w.client.Request(mcbp.CmdEvictKey, w.address(key)))
		return result.Status != memd.StatusKeyExists, err
	})
	return err
}

// send makes a write and tells the judge, unless it is refused.
func (w *writer) send(op write) error {
	if err := cmp.Or(w.unlock(dcp.Key(op.change.Name)), w.makeDurable(&op)); err != nil {
		return err
	}
	w.returned = w.history.Call(writerName)
	result, err := w.client.Write(w.ctx, op.request)
	if err != nil || result.Status == memd.StatusKeyNotFound || result.Status == memd.StatusKeyExists {
		return err
	}
	change := op.change
	change.Seqno, change.CAS = result.Seqno, result.CAS
	if op.durable != "" && result.Status == memd.StatusSuccess {
		now, err := w.readSeqnos()
		if err != nil {
			return err
		}
		if !w.judge.WasPrepared(change, now.high) {
			op.durable = ""
		}
	}
	if aborted := result.Status == memd.StatusSyncWriteAmbiguous; aborted != (op.durable == "abort") {
		return w.abandon("a write that was to %s was answered with %s", cmp.Or(op.durable, "succeed"), mcbp.StatusName(result.Status))
	}
	if op.durable != "" {
		if change, err = w.prepared(change, op.durable); err != nil {
			return err
		}
	}
	if op.readBack && change.Kind != dcp.Aborted {
		if err := w.readBack(&change, op.request); err != nil {
			return err
		}
	}
	if !change.Filler {
		w.writes++
	}
	return w.commit(change)
}

func (w *writer) makeDurable(op *write) error {
	switch op.durable {
	case "":
		return nil
	case "abort":
		op.request.Framing = mcbp.AppendDurability(nil, abortMillis)
	default:
		op.request.Framing = mcbp.AppendDurability(nil, 0)
	}
	return w.site.Hooks.AwaitReplica(w.ctx, op.durable == "abort")
}

// prepared tells the judge of a durable write's prepare, and returns what follows it.
func (w *writer) prepared(change dcp.Change, outcome string) (dcp.Change, error) {
	pending := dcp.Change{Kind: dcp.Prepared, Seqno: w.vbucket.High + 1, Name: change.Name, Collection: change.Collection}
	// A failover must not part the two.
	w.settled = pending.Seqno + 1
	err := w.commit(pending)
	if outcome == "abort" {
		change = pending
		change.Kind = dcp.Aborted
	}
	change.Seqno = 0
	return change, err
}

// readBack asks for what only the server knows of a write. A tombstone is left
// alone, since asking for one can bring it back into the cache.
func (w *writer) readBack(change *dcp.Change, written mcbp.Frame) error {
	request := mcbp.Frame{Opcode: memd.CmdGetMeta, VBucket: written.VBucket, Key: written.Key}
	response, err := w.client.Do(w.ctx, request, memd.StatusKeyNotFound)
	if err != nil || response.Status != memd.StatusSuccess || response.CAS != change.CAS {
		return err
	}
	meta, err := mcbp.ParseMeta(response.Extras)
	change.Rev, change.Expiry = cmp.Or(change.Rev, meta.Rev), meta.Expiry
	return err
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
	if change.Kind != dcp.Prepared && change.Kind != dcp.Aborted {
		w.visible = change.Seqno
	}
	w.returned()
	w.judge.Changed(change)
	if w.site.Hooks == nil {
		return nil
	}
	return w.site.Hooks.Changed(w.ctx, change.Seqno)
}

// ping tells a server that has died from a producer that misbehaves.
func (w *writer) ping() error {
	_, err := w.client.Do(w.ctx, mcbp.Frame{Opcode: memd.CmdNoop})
	return err
}
