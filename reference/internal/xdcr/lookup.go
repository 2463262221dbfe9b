package xdcr

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/hlv"
	"github.com/conform/conform/internal/mcbp"
)

// The paths of a vector's lookup, in order.
const (
	revPath = iota
	flagsPath
	expiryPath
	datatypePath
	vectorPath
	syncPath
	importCASPath
	importRevPath
	pathCount
)

var lookupSpecs = func() (specs []byte) {
	for _, path := range [pathCount]string{
		revPath: "$document.revid", flagsPath: "$document.flags", expiryPath: "$document.exptime",
		datatypePath: "$document.datatype", vectorPath: hlv.Xattr, syncPath: syncXattr,
		importCASPath: importXattr + ".cas", importRevPath: importXattr + ".pRev",
	} {
		specs = mcbp.LookupSpec{Op: memd.SubDocOpGet, Flags: memd.SubdocFlagXattrPath, Path: path}.Append(specs)
	}
	return specs
}()

// targetCopy is what a lookup found.
type targetCopy struct {
	version   version
	storedCAS uint64
	sync      string
}

func (p *pipeline) lookUp(c *change, why phase) {
	request := mcbp.Frame{Opcode: memd.CmdGetMeta, Extras: []byte{mcbp.GetMetaWithDatatype}}
	if c.usesVectors {
		request = mcbp.Frame{Opcode: memd.CmdSubDocMultiLookup, Extras: []byte{byte(memd.SubdocDocFlagAccessDeleted)}, Value: lookupSpecs}
	}
	p.issue(c, why, &request)
}

var errLookupRefused = errors.New("the lookup was refused")

// readLookup returns nil if the target has nothing under the key.
func readLookup(reply *mcbp.Frame, target hlv.Source) (*targetCopy, error) {
	switch status := reply.Status; {
	case status == memd.StatusKeyNotFound:
		return nil, nil
	case reply.Opcode == memd.CmdGetMeta && status == memd.StatusSuccess:
		meta, err := mcbp.ParseMeta(reply.Extras)
		return &targetCopy{storedCAS: reply.CAS, version: version{metadata: metadata{
			cas: reply.CAS, rev: meta.Rev, flags: meta.Flags, expiry: meta.Expiry,
			deleted: meta.Deleted, hasXattrs: meta.Datatype.Has(mcbp.Xattrs),
		}}}, err
	case status == memd.StatusSuccess || status == memd.StatusSubDocBadMulti:
		return readPaths(reply, target, false)
	case status == memd.StatusSubDocSuccessDeleted || status == memd.StatusSubDocMultiPathFailureDeleted:
		return readPaths(reply, target, true)
	}
	return nil, errLookupRefused
}

func readPaths(reply *mcbp.Frame, target hlv.Source, deleted bool) (*targetCopy, error) {
	results, err := mcbp.ParseLookupResults(reply.Value)
	if err != nil || len(results) != pathCount {
		return nil, fmt.Errorf("%w: a lookup of %d paths has %d results", mcbp.ErrMalformed, pathCount, len(results))
	}
	var rev string
	var datatype []string
	stored := metadata{cas: reply.CAS, deleted: deleted}
	if err := errors.Join(
		json.Unmarshal(results[revPath].Value, &rev),
		json.Unmarshal(results[flagsPath].Value, &stored.flags),
		json.Unmarshal(results[expiryPath].Value, &stored.expiry),
		json.Unmarshal(results[datatypePath].Value, &datatype),
	); err != nil {
		return nil, err
	}
	if stored.rev, err = strconv.ParseUint(rev, 10, 64); err != nil {
		return nil, err
	}
	stored.hasXattrs = slices.Contains(datatype, "xattr")
	mou := importNote{decodeOptional[string](results[importCASPath].Value), decodeOptional[string](results[importRevPath].Value)}
	return &targetCopy{
		version:   versionOf(stored, target, string(results[vectorPath].Value), mou),
		storedCAS: reply.CAS,
		sync:      string(results[syncPath].Value),
	}, nil
}
