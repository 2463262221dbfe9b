package dcp

import (
	"errors"
	"fmt"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// xattrDigests stand for a document's attributes, in any order. They are 0 for none.
type xattrDigests struct{ all, system uint32 }

func digestXattrs(datatype mcbp.Datatype, value []byte) (digests xattrDigests, body []byte, err error) {
	if !datatype.Has(mcbp.Xattrs) {
		return digests, value, nil
	}
	xattrs, body, err := mcbp.ParseValue(datatype, value)
	for _, xattr := range xattrs {
		one := digest([]byte(xattr.Key + "\x00" + xattr.Value))
		if digests.all += one; xattr.IsSystem() {
			digests.system += one
		}
	}
	return digests, body, err
}

// contents is what the value of a mutation or a deletion holds.
type contents struct {
	xattrs uint32
	body   []byte
}

const eitherNoValue = memd.DcpOpenFlagNoValue | mcbp.OpenNoValueWithDatatype

// unpack returns what is wrong with the form of a value, or else its contents.
func (f *Feed) unpack(frame *mcbp.Frame) (contents, error) {
	datatype, value := frame.Datatype, frame.Value
	// Such a datatype tells how the value is stored, not how it has come.
	asStored := f.terms.Opened(mcbp.OpenNoValueWithDatatype)
	if f.keysOnly() && f.judge.persistent && len(value) == 0 && datatype != 0 && !datatype.Has(^(mcbp.JSON | mcbp.Snappy | mcbp.Xattrs)) {
		return contents{}, fmt.Errorf("it comes from disk without its value, but with the datatype of one, %#x", uint8(datatype))
	}
	if err := f.terms.CheckDatatype(datatype); err != nil {
		return contents{}, err
	}
	switch {
	case asStored && len(value) == 0:
		return contents{}, nil
	case datatype.Has(mcbp.Snappy):
		plain, err := mcbp.Decompress(f.connection.scratch, value)
		if err == nil {
			f.connection.scratch, value = plain, plain
		} else if !asStored || f.terms.AlwaysCompressed {
			return contents{}, err
		}
	case f.terms.AlwaysCompressed && !asStored && 2*len(mcbp.Compress(value)) < len(value):
		return contents{}, errors.New("its value is not compressed, although that was asked for and would halve it")
	}
	xattrs, body, err := digestXattrs(datatype, value)
	if err == nil && len(body) > 0 && f.terms.Opened(eitherNoValue) {
		err = errors.New("it has a value, although none was wanted")
	}
	return contents{xattrs.all, body}, err
}

func (f *Feed) compareContents(e *entry, datatype mcbp.Datatype, got contents) {
	if !f.terms.Opened(eitherNoValue) && (uint32(len(got.body)) != e.size || digest(got.body) != e.digest) {
		f.differs(e, "value", fmt.Sprintf("%d bytes with checksum %08x", e.size, e.digest), fmt.Sprintf("%d bytes with checksum %08x", len(got.body), digest(got.body)))
	}
	xattrs := e.xattrs.all
	switch {
	case !f.terms.Opened(memd.DcpOpenFlagIncludeXattrs):
		xattrs = 0
	case e.kind.isTombstone() && !f.terms.Opened(mcbp.OpenDeletedUserXattrs):
		xattrs = e.xattrs.system
	}
	if got.xattrs != xattrs {
		f.differs(e, "xattrs", describeXattrs(xattrs), describeXattrs(got.xattrs))
	}
	var expected mcbp.Datatype
	if xattrs != 0 || e.xattrs.all != 0 && f.terms.Opened(mcbp.OpenNoValueWithDatatype) {
		expected = mcbp.Xattrs
	}
	if e.json && !f.terms.Opened(memd.DcpOpenFlagNoValue) && (f.terms.JSON || datatype.Has(mcbp.JSON)) {
		expected |= mcbp.JSON
	}
	f.compare(e, "datatype", uint64(expected), uint64(datatype&^mcbp.Snappy))
}

func describeXattrs(digest uint32) string {
	if digest == 0 {
		return "none"
	}
	return fmt.Sprintf("some with checksum %08x", digest)
}
