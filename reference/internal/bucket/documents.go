package bucket

import (
	"bytes"
	"encoding/json"
	"math"
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

const (
	maxBodyBytes  = 20 << 20
	maxXattrBytes = 1 << 20
	// An expiry up to maxRelativeExpiry counts from now, and a greater one
	// from 1970.
	maxRelativeExpiry = 30 * 24 * 60 * 60
)

var documentCommands = []command{
	{opcode: memd.CmdGet, needs: needBucket, privilege: MayRead, run: get},
	{opcode: memd.CmdSet, needs: needBucket, privilege: MayWrite, run: set},
	{opcode: memd.CmdAdd, needs: needBucket, privilege: MayWrite, run: set},
	{opcode: memd.CmdReplace, needs: needBucket, privilege: MayWrite, run: set},
	{opcode: memd.CmdDelete, needs: needBucket, privilege: MayWrite, run: remove},
	{opcode: memd.CmdTouch, needs: needBucket, privilege: MayWrite, run: touch},
	{opcode: memd.CmdGAT, needs: needBucket, privilege: MayRead | MayWrite, run: touch},
	// Every value stays at hand.
	{opcode: mcbp.CmdEvictKey, needs: needBucket, privilege: MayManage, run: succeed},
}

// locate finds the vbucket and key that a request names.
func (s *session) locate(request *mcbp.Frame) (*vbucket, docKey, memd.StatusCode) {
	var collection uint32
	var err error
	name := request.Key
	if s.hasCollections() {
		collection, name, err = mcbp.SplitKey(name)
	}
	b := s.bucket
	switch {
	case err != nil || len(name) == 0 || len(name) > mcbp.MaxKeyBytes:
		return nil, docKey{}, memd.StatusInvalidArgs
	case !b.Ready():
		return nil, docKey{}, b.warmupStatus()
	case b.stateOn(s.node, request.VBucket) != memd.VbucketStateActive:
		return nil, docKey{}, memd.StatusNotMyVBucket
	case !b.collections[collection].live:
		return nil, docKey{}, memd.StatusCollectionUnknown
	}
	return b.vbucket(request.VBucket), docKey{collection, string(name)}, memd.StatusSuccess
}

// incoming makes an item of a value that a client sent. Whatever the client
// said, the server decides whether the body is JSON.
func (s *session) incoming(key docKey, datatype mcbp.Datatype, value []byte) (*item, memd.StatusCode) {
	var err error
	if datatype.Has(mcbp.Snappy) {
		if value, err = mcbp.Decompress(nil, value); err != nil {
			return nil, memd.StatusInvalidArgs
		}
	} else {
		value = bytes.Clone(value)
	}
	_, body, err := mcbp.ParseValue(datatype, value)
	switch {
	case err != nil:
		return nil, memd.StatusInvalidArgs
	case len(body) > maxBodyBytes || len(value) > maxBodyBytes+maxXattrBytes:
		return nil, memd.StatusTooBig
	case s.bucket.full():
		return nil, memd.StatusOutOfMemory
	}
	it := &item{key: key, value: value, datatype: datatype & mcbp.Xattrs, compressed: datatype.Has(mcbp.Snappy)}
	if json.Valid(body) {
		it.datatype |= mcbp.JSON
	}
	return it, memd.StatusSuccess
}

// mayChange checks a request's CAS against a live document and its lock.
func (vb *vbucket) mayChange(it *item, cas uint64) memd.StatusCode {
	switch {
	case !it.live():
		return memd.StatusKeyNotFound
	case vb.locked(it) && cas != it.lock.cas:
		return memd.StatusLocked
	case !vb.locked(it) && cas != 0 && cas != it.cas:
		return memd.StatusKeyExists
	}
	return memd.StatusSuccess
}

// written is the response to a write that stored an item.
func (s *session) written(request *mcbp.Frame, vb *vbucket, it *item) mcbp.Frame {
	reply := request.Reply(memd.StatusSuccess)
	reply.CAS = it.cas
	if s.features.has(memd.FeatureSeqNo) {
		reply.Extras = mcbp.Token{UUID: vb.failovers[0].UUID, Seqno: it.seqno}.Append(make([]byte, 0, 16))
	}
	return reply
}

// found is the response to a read, which never includes xattrs.
func (s *session) found(request *mcbp.Frame, it *item) mcbp.Frame {
	reply := request.Reply(memd.StatusSuccess)
	reply.CAS, reply.Extras, reply.Datatype = it.cas, mcbp.Uint32(it.flags), it.datatype&s.datatypes()&mcbp.JSON
	_, reply.Value = it.split()
	return reply
}

// split returns the item's xattr section and body.
func (it *item) split() (xattrs, body []byte) {
	xattrs, body, _ = mcbp.SplitValue(it.datatype, it.value) // Checked when it was written.
	return xattrs, body
}

// absoluteExpiry turns a client's expiry into Unix seconds, within the limit of
// the key's collection.
func (b *Bucket) absoluteExpiry(key docKey, expiry uint32) uint32 {
	if expiry != 0 && expiry <= maxRelativeExpiry {
		expiry += b.unixNow()
	}
	if ttl := b.collections[key.collection].maxTTL; ttl != 0 {
		if limit := uint32(min(uint64(b.unixNow())+uint64(ttl), math.MaxUint32)); expiry == 0 || expiry > limit {
			return limit
		}
	}
	return expiry
}

func get(s *session, request *mcbp.Frame) mcbp.Frame {
	if len(request.Extras)+len(request.Value) > 0 {
		return request.Reply(memd.StatusInvalidArgs)
	}
	vb, key, status := s.locate(request)
	if status != memd.StatusSuccess {
		return request.Reply(status)
	}
	it := vb.lookup(key)
	if !it.live() {
		return request.Reply(memd.StatusKeyNotFound)
	}
	reply := s.found(request, it)
	reply.CAS = vb.shownCAS(it)
	return reply
}

// set also serves add and replace.
func set(s *session, request *mcbp.Frame) mcbp.Frame {
	extras, err := mcbp.ParseStore(request.Extras)
	if err != nil || (request.Opcode == memd.CmdAdd && request.CAS != 0) {
		return request.Reply(memd.StatusInvalidArgs)
	}
	vb, key, status := s.locate(request)
	if status != memd.StatusSuccess {
		return request.Reply(status)
	}
	old := vb.lookup(key)
	if old.live() && request.Opcode == memd.CmdReplace && s.cluster.knobs.Has(bugReplaceRemovesFirst) {
		vb.revise(vb.tombstoneFor(old))
	}
	it, status := s.incoming(key, request.Datatype, request.Value)
	if status != memd.StatusSuccess {
		return request.Reply(status)
	}
	switch {
	case old.live() && request.Opcode == memd.CmdAdd:
		status = memd.StatusKeyExists
	case old.live() || request.CAS != 0 || request.Opcode == memd.CmdReplace:
		status = vb.mayChange(old, request.CAS)
	}
	if status != memd.StatusSuccess {
		return request.Reply(status)
	}
	misled := isDurable(request) && vb.barePrepares[key]
	if old.live() && old.datatype.Has(mcbp.Xattrs) && !it.datatype.Has(mcbp.Xattrs) && !misled {
		kept, _ := old.split()
		it.value, it.datatype = slices.Concat(kept, it.value), it.datatype|mcbp.Xattrs
	}
	it.flags, it.expiry = extras.Flags, s.bucket.absoluteExpiry(key, extras.Expiry)
	if old.live() && hasFraming(request, mcbp.FramingPreserveTTL) {
		it.expiry = old.expiry
	}
	return s.apply(request, vb, it)
}

func remove(s *session, request *mcbp.Frame) mcbp.Frame {
	if len(request.Extras)+len(request.Value) > 0 {
		return request.Reply(memd.StatusInvalidArgs)
	}
	vb, key, status := s.locate(request)
	if status != memd.StatusSuccess {
		return request.Reply(status)
	}
	old := vb.lookup(key)
	if status := vb.mayChange(old, request.CAS); status != memd.StatusSuccess {
		return request.Reply(status)
	}
	return s.apply(request, vb, vb.tombstoneFor(old))
}

// touch also serves get-and-touch. Leaving the expiry as it is changes nothing.
func touch(s *session, request *mcbp.Frame) mcbp.Frame {
	extras := request.Extras
	if s.cluster.knobs.Has(bugTouchExtrasUnchecked) {
		extras = slices.Clip(extras)[:4]
	}
	expiry, err := mcbp.ParseUint32(extras)
	if err != nil || len(request.Value) > 0 {
		return request.Reply(memd.StatusInvalidArgs)
	}
	vb, key, status := s.locate(request)
	if status != memd.StatusSuccess {
		return request.Reply(status)
	}
	it := vb.lookup(key)
	if status := vb.mayChange(it, 0); status != memd.StatusSuccess {
		return request.Reply(status)
	}
	if expiry = s.bucket.absoluteExpiry(key, expiry); expiry != it.expiry {
		if s.bucket.spec.Ephemeral {
			defer vb.raise(it)
		}
		it = vb.revise(&item{key: key, value: it.value, datatype: it.datatype, compressed: it.compressed, flags: it.flags, expiry: expiry})
	}
	if request.Opcode == memd.CmdGAT {
		return s.found(request, it)
	}
	reply := request.Reply(memd.StatusSuccess)
	reply.CAS = it.cas
	return reply
}
