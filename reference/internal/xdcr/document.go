package xdcr

import (
	"bytes"
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// metadata is what a bucket keeps about a document or a tombstone.
type metadata struct {
	cas, rev uint64
	flags    uint32
	// expiry is, for a tombstone, the time of the deletion.
	expiry    uint32
	deleted   bool
	hasXattrs bool
}

// document is a mutation, deletion or expiration from the source.
type document struct {
	metadata
	collection uint32
	key        string
	expired    bool
	isJSON     bool
	// compressed says that it came so.
	compressed bool
	xattrs     []mcbp.Xattr
	body       []byte
}

// readEvent decodes all of an event but its value.
func readEvent(frame *mcbp.Frame, source *Layout) (doc document, seqno uint64, err error) {
	collection, key, err := source.splitKey(frame.Key)
	if err != nil {
		return doc, 0, err
	}
	doc = document{collection: collection, key: string(key)}
	if frame.Opcode == memd.CmdDcpMutation {
		m, err := mcbp.ParseMutation(frame.Extras)
		doc.metadata = metadata{cas: frame.CAS, rev: m.Rev, flags: m.Flags, expiry: m.Expiry}
		return doc, m.Seqno, err
	}
	d, err := mcbp.ParseDeletion(frame.Opcode, frame.Extras)
	doc.metadata = metadata{cas: frame.CAS, rev: d.Rev, expiry: d.DeleteTime, deleted: true}
	doc.expired = d.Layout == mcbp.Expiration
	return doc, d.Seqno, err
}

func (d *document) readValue(frame *mcbp.Frame) error {
	value, datatype, err := frame.Plain()
	if err != nil {
		return err
	}
	xattrs, body, err := mcbp.ParseValue(datatype, value)
	d.xattrs, d.body = xattrs, slices.Clone(body)
	d.compressed = frame.Datatype.Has(mcbp.Snappy)
	d.isJSON, d.hasXattrs = datatype.Has(mcbp.JSON), len(xattrs) > 0
	return err
}

func (d *document) isScalar() bool {
	body := bytes.TrimSpace(d.body)
	return d.isJSON && !bytes.HasSuffix(body, []byte("}")) && !bytes.HasSuffix(body, []byte("]"))
}

func (d *document) endsInSpace() bool {
	return d.isJSON && len(bytes.TrimRight(d.body, " \t\r\n")) < len(d.body)
}

// xattr returns "" if the document lacks the attribute.
func (d *document) xattr(key string) string {
	for _, x := range d.xattrs {
		if x.Key == key {
			return x.Value
		}
	}
	return ""
}

// setXattr removes the attribute if the value is "".
func (d *document) setXattr(key, value string) {
	d.xattrs = slices.DeleteFunc(d.xattrs, func(x mcbp.Xattr) bool { return x.Key == key })
	if value != "" {
		d.xattrs = append(d.xattrs, mcbp.Xattr{Key: key, Value: value})
	}
}
