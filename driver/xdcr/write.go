package xdcr

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/internal/mcbp"
)

const (
	// lifetime is longer than the most steps of the longest wait.
	lifetime = 365 * 24 * time.Hour
	// longAgo is an absolute expiry, since it is above thirty days.
	longAgo = 1_000_000_000
	// A CAS counts time in units of 65 microseconds.
	casTick = time.Millisecond
	// lockSeconds is the most that a bucket grants.
	lockSeconds = 30
	// maxTries bounds an exchange that a replicated write can spoil.
	maxTries = 8
)

type lock struct {
	place xdcr.Place
	cas   uint64
}

func (p *player) set(ctx context.Context, step xdcr.Set) error {
	store := mcbp.Store{Flags: step.Flags, Expiry: step.Expiry}
	if step.Expires {
		store.Expiry = uint32(p.site.Now().Add(lifetime).Unix())
	}
	if err := p.takeTurn(ctx, step.On); err != nil {
		return err
	}
	for _, place := range step.Places() {
		write := xdcr.Write{
			Place: place, Body: p.nextBody(step), Label: step.Value, Binary: step.Binary || step.Body == "empty",
			Tagged: step.Tagged, NoFields: slices.Contains([]string{"empty", "array", "number"}, step.Body),
		}
		request := mcbp.Frame{Opcode: memd.CmdSet, Framing: framingOf(step.Durable), Extras: store.Append(nil)}
		if !write.Binary {
			request.Datatype = mcbp.JSON
		}
		if len(step.Xattrs) > 0 {
			request.Datatype |= mcbp.Xattrs
		}
		if request.Value = append(mcbp.AppendXattrs(nil, xattrsOf(step, p.writes, p.site.Now())), write.Body...); step.Compressed {
			request.Datatype, request.Value = request.Datatype|mcbp.Snappy, mcbp.Compress(request.Value)
		}
		var err error
		if len(step.Xattrs) > 0 || step.Rev != 0 {
			write.CAS, err = p.storeWithMeta(ctx, place, request, store, step.Rev)
		} else {
			write.CAS, err = p.store(ctx, place, request)
		}
		if err != nil {
			return err
		}
		p.wrote(write)
		if err := p.read(ctx, place); err != nil {
			return err
		}
	}
	return nil
}

func (p *player) nextBody(step xdcr.Set) string {
	p.writes++
	return bodyOf(step, p.writes)
}

func framingOf(durable bool) []byte {
	if !durable {
		return nil
	}
	return mcbp.AppendDurability(nil, 0)
}

// storeWithMeta asks for a new CAS. A plain SET takes no xattrs and no revision.
func (p *player) storeWithMeta(ctx context.Context, place xdcr.Place, request mcbp.Frame, store mcbp.Store, leastRev uint64) (uint64, error) {
	for range maxTries {
		current, err := p.meta(ctx, place)
		if err != nil {
			return 0, err
		}
		if request.Opcode, request.CAS = memd.CmdSetMeta, current.cas; current.cas == 0 || current.Deleted {
			request.Opcode, request.CAS = mcbp.CmdAddMeta, 0
		}
		request.Extras = mcbp.WithMeta{
			Flags: store.Flags, Expiry: store.Expiry, Rev: max(current.Rev+1, leastRev), CAS: uint64(p.site.Now().UnixNano()),
			Options: memd.RegenerateCas | memd.SkipConflictResolution,
		}.Append(nil)
		reply, err := p.do(ctx, place, request, memd.StatusKeyExists, memd.StatusKeyNotFound)
		if err != nil {
			return 0, err
		}
		if reply.Status == memd.StatusSuccess {
			return reply.CAS, nil
		}
	}
	return 0, errors.New("the document keeps changing under the write")
}

func (p *player) delete(ctx context.Context, place xdcr.Place, durable bool) error {
	if err := p.takeTurn(ctx, place.Side); err != nil {
		return err
	}
	reply, err := p.do(ctx, place, mcbp.Frame{Opcode: memd.CmdDelete, Framing: framingOf(durable)}, memd.StatusKeyNotFound)
	if err != nil || reply.Status == memd.StatusKeyNotFound {
		return err
	}
	p.wrote(xdcr.Write{Place: place, Kind: xdcr.Deletion, CAS: reply.CAS})
	return p.read(ctx, place)
}

func (p *player) expire(ctx context.Context, place xdcr.Place) error {
	if err := p.takeTurn(ctx, place.Side); err != nil {
		return err
	}
	write := xdcr.Write{Place: place, Kind: xdcr.Doomed, Body: p.nextBody(xdcr.Set{})}
	var err error
	request := mcbp.Frame{Opcode: memd.CmdSet, Datatype: mcbp.JSON, Extras: mcbp.Store{Expiry: longAgo}.Append(nil), Value: []byte(write.Body)}
	if write.CAS, err = p.store(ctx, place, request); err != nil {
		return err
	}
	p.wrote(write)
	if _, err := p.do(ctx, place, mcbp.Frame{Opcode: memd.CmdGet}, memd.StatusKeyNotFound); err != nil {
		return err
	}
	return p.read(ctx, place)
}

func (p *player) store(ctx context.Context, place xdcr.Place, request mcbp.Frame) (cas uint64, err error) {
	reply, err := p.do(ctx, place, request)
	if err != nil {
		return 0, err
	}
	return reply.CAS, nil
}

// takeTurn keeps the two sides from writing within one tick of a CAS, where
// different versions could tie.
func (p *player) takeTurn(ctx context.Context, side xdcr.Side) error {
	if side == p.lastWriter {
		return nil
	}
	p.lastWriter = side
	err := p.site.Sleep(ctx, casTick)
	p.readTap()
	return err
}

func (p *player) wrote(write xdcr.Write) {
	bucket := p.site.Bucket(write.Side)
	write.VBucket, write.Node = bucket.Locate(write.Key)
	write.Across, _ = p.site.Bucket(write.Side.Other()).Locate(write.Key)
	from := bucket.VersionedFrom(write.VBucket)
	if write.Versioned = from != 0 && write.CAS >= from; p.buckets.Versioning && !write.Versioned {
		p.history.Doubt(fmt.Sprintf("by vbucketsMaxCas, cross-cluster versioning does not cover vbucket %d of the %s", write.VBucket, write.Side))
	}
	p.returned()
	p.judge.Wrote(write)
}

func (p *player) lock(ctx context.Context, place xdcr.Place) error {
	reply, err := p.do(ctx, place, mcbp.Frame{Opcode: memd.CmdGetLocked, Extras: mcbp.Uint32[uint32](lockSeconds)}, memd.StatusKeyNotFound)
	switch {
	case err != nil:
		return err
	case reply.Status == memd.StatusKeyNotFound:
		p.history.Doubt("the target had no " + place.Key + " to lock")
	default:
		p.locks = append(p.locks, lock{place, reply.CAS})
	}
	return nil
}

func (p *player) unlock(ctx context.Context, chosen func(lock) bool) error {
	for _, l := range p.locks {
		if !chosen(l) {
			continue
		}
		// The lock may have run out, and the document have changed or gone since.
		request := mcbp.Frame{Opcode: memd.CmdUnlockKey, CAS: l.cas}
		if _, err := p.do(ctx, l.place, request, memd.StatusNotLocked, memd.StatusKeyNotFound, memd.StatusTmpFail); err != nil {
			return err
		}
	}
	p.locks = slices.DeleteFunc(p.locks, chosen)
	return nil
}
