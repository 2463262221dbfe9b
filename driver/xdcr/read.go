package xdcr

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/internal/mcbp"
)

const (
	client = "client"
	// maxXattrs is more than any step writes.
	maxXattrs = 16
)

// reading is what GET_META says of a document. The zero value is an absent key.
type reading struct {
	mcbp.Meta
	cas uint64
}

var (
	askDatatype   = []byte{mcbp.GetMetaWithDatatype}
	accessDeleted = []byte{byte(memd.SubdocDocFlagAccessDeleted)}
)

// do makes one request about a place. A status that is neither success nor
// among those foreseen is an error.
func (p *player) do(ctx context.Context, place xdcr.Place, request mcbp.Frame, foreseen ...memd.StatusCode) (*mcbp.Frame, error) {
	bucket := p.site.Bucket(place.Side)
	var node string
	request.VBucket, node = bucket.Locate(place.Key)
	request.Key = mcbp.AppendKey(nil, bucket.CollectionID(place.Collection), place.Key)
	p.returned = p.history.Call(client)
	reply, err := bucket.Do(ctx, &request)
	if err != nil {
		return nil, fmt.Errorf("%s of %s on the %s: %w", mcbp.OpcodeName(request.Opcode), place.Key, place.Side, err)
	}
	request.Opaque = reply.Opaque
	p.scratch = request.Append(p.scratch[:0])
	p.history.Sent(client, node, p.scratch)
	p.scratch = reply.Append(p.scratch[:0])
	p.history.Received(client, node, p.scratch)
	if reply.Status != memd.StatusSuccess && !slices.Contains(foreseen, reply.Status) {
		return nil, fmt.Errorf("the %s answered %s of %s with %s", place.Side, mcbp.OpcodeName(request.Opcode), place.Key, mcbp.StatusName(reply.Status))
	}
	return reply, nil
}

func (p *player) readAll(ctx context.Context) error {
	for _, place := range p.judge.Places() {
		if err := p.read(ctx, place); err != nil {
			return err
		}
	}
	return nil
}

// read shows the judge a document if it has changed. It takes several
// requests, so it repeats them until the metadata is the same before and after.
func (p *player) read(ctx context.Context, place xdcr.Place) error {
	returned := p.history.Call(client)
	before, err := p.meta(ctx, place)
	for range maxTries {
		if err != nil || before == p.readings[place] || before.cas == mcbp.LockedCAS {
			return err
		}
		document := xdcr.Document{
			CAS: before.cas, Rev: before.Rev, Flags: before.Flags, Expiry: before.Expiry, Deleted: before.Deleted,
			JSON: before.Datatype.Has(mcbp.JSON) && !before.Deleted,
		}
		if err := p.readContent(ctx, place, before, &document); err != nil {
			return err
		}
		var after reading
		if after, err = p.meta(ctx, place); err == nil && after == before {
			p.readings[place] = after
			returned()
			p.judge.Read(place, document)
			return nil
		}
		before = after
	}
	return fmt.Errorf("%s on the %s keeps changing while it is read", place.Key, place.Side)
}

func (p *player) meta(ctx context.Context, place xdcr.Place) (reading, error) {
	reply, err := p.do(ctx, place, mcbp.Frame{Opcode: memd.CmdGetMeta, Extras: askDatatype}, memd.StatusKeyNotFound)
	if err != nil || reply.Status == memd.StatusKeyNotFound {
		return reading{}, err
	}
	meta, err := mcbp.ParseMeta(reply.Extras)
	return reading{meta, reply.CAS}, err
}

func (p *player) readContent(ctx context.Context, place xdcr.Place, current reading, into *xdcr.Document) error {
	if current.cas != 0 && !current.Deleted {
		reply, err := p.do(ctx, place, mcbp.Frame{Opcode: memd.CmdGet}, memd.StatusKeyNotFound)
		if err != nil {
			return err
		}
		body, _, err := reply.Plain()
		if err != nil {
			return err
		}
		into.Body = string(body)
	}
	if !current.Datatype.Has(mcbp.Xattrs) {
		return nil
	}
	contents, err := p.xattr(ctx, place, "$XTOC")
	var names []string
	if err == nil && contents != "" && json.Unmarshal([]byte(contents), &names) != nil {
		return fmt.Errorf("%w: the list of %s's xattrs on the %s", mcbp.ErrMalformed, place.Key, place.Side)
	}
	for _, name := range names[:min(len(names), maxXattrs)] {
		value, err := p.xattr(ctx, place, name)
		if err != nil {
			return err
		}
		into.AddXattr(name, value)
	}
	return err
}

// xattr reads one attribute, since releases before 7.6 allow a lookup no more.
func (p *player) xattr(ctx context.Context, place xdcr.Place, name string) (string, error) {
	spec := mcbp.LookupSpec{Op: memd.SubDocOpGet, Flags: memd.SubdocFlagXattrPath, Path: name}
	reply, err := p.do(ctx, place, mcbp.Frame{Opcode: memd.CmdSubDocMultiLookup, Extras: accessDeleted, Value: spec.Append(nil)},
		memd.StatusKeyNotFound, memd.StatusSubDocBadMulti, memd.StatusSubDocSuccessDeleted, memd.StatusSubDocMultiPathFailureDeleted)
	if err != nil || reply.Status == memd.StatusKeyNotFound {
		return "", err
	}
	results, err := mcbp.ParseLookupResults(reply.Value)
	if err != nil || len(results) == 0 || results[0].Status != memd.StatusSuccess {
		return "", err
	}
	return string(results[0].Value), nil
}
