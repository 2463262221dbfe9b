package mcbp

import "github.com/couchbase/gocbcore/v10/memd"

// WithMeta is the extras of a set, add or delete with meta. On a delete, Expiry
// is the delete time.
type WithMeta struct {
	Flags, Expiry uint32
	Rev, CAS      uint64
	Options       memd.SetMetaOption
	// TrailerBytes at the end of the value are not part of the document.
	TrailerBytes uint16
}

// Append encodes it in its shortest form.
func (m WithMeta) Append(dst []byte) []byte {
	dst = appendUint64s(be.AppendUint32(be.AppendUint32(dst, m.Flags), m.Expiry), m.Rev, m.CAS)
	if m.Options != 0 {
		dst = be.AppendUint32(dst, uint32(m.Options))
	}
	if m.TrailerBytes != 0 {
		dst = be.AppendUint16(dst, m.TrailerBytes)
	}
	return dst
}

// ParseWithMeta decodes it.
func ParseWithMeta(extras []byte) (WithMeta, error) {
	if size := len(extras); size < 24 || size > 30 || size%2 != 0 {
		return WithMeta{}, malformed("%d bytes for with-meta extras, expected 24, 26, 28 or 30", size)
	}
	m := WithMeta{Flags: be.Uint32(extras), Expiry: be.Uint32(extras[4:]), Rev: be.Uint64(extras[8:]), CAS: be.Uint64(extras[16:])}
	rest := extras[24:]
	if len(rest) >= 4 {
		m.Options, rest = memd.SetMetaOption(be.Uint32(rest)), rest[4:]
	}
	if len(rest) > 0 {
		m.TrailerBytes = be.Uint16(rest)
	}
	return m, nil
}

// Meta is the extras of the response to GET_META.
type Meta struct {
	Deleted       bool
	Flags, Expiry uint32
	Rev           uint64
	HasDatatype   bool
	Datatype      Datatype
}

// Append encodes it.
func (m Meta) Append(dst []byte) []byte {
	var deleted uint32
	if m.Deleted {
		deleted = 1
	}
	dst = be.AppendUint32(be.AppendUint32(be.AppendUint32(dst, deleted), m.Flags), m.Expiry)
	dst = be.AppendUint64(dst, m.Rev)
	if m.HasDatatype {
		dst = append(dst, byte(m.Datatype))
	}
	return dst
}

// ParseMeta decodes it.
func ParseMeta(extras []byte) (Meta, error) {
	if len(extras) != 20 && len(extras) != 21 {
		return Meta{}, malformed("%d bytes for a GET_META response's extras, expected 20 or 21", len(extras))
	}
	m := Meta{Deleted: be.Uint32(extras) != 0, Flags: be.Uint32(extras[4:]), Expiry: be.Uint32(extras[8:]), Rev: be.Uint64(extras[12:])}
	if len(extras) == 21 {
		m.HasDatatype, m.Datatype = true, Datatype(extras[20])
	}
	return m, nil
}

// LookupSpec is one path of a subdoc multi-lookup.
type LookupSpec struct {
	Op    memd.SubDocOpType
	Flags memd.SubdocFlag
	Path  string
}

// Append encodes it.
func (s LookupSpec) Append(dst []byte) []byte {
	return append(be.AppendUint16(append(dst, byte(s.Op), byte(s.Flags)), uint16(len(s.Path))), s.Path...)
}

// ParseLookupSpecs decodes a multi-lookup's value.
func ParseLookupSpecs(value []byte) ([]LookupSpec, error) {
	var specs []LookupSpec
	for len(value) > 0 {
		if len(value) < 4 || int(be.Uint16(value[2:])) > len(value)-4 {
			return nil, malformed("lookup path %d is cut short", len(specs)+1)
		}
		end := 4 + int(be.Uint16(value[2:]))
		specs = append(specs, LookupSpec{memd.SubDocOpType(value[0]), memd.SubdocFlag(value[1]), string(value[4:end])})
		value = value[end:]
	}
	return specs, nil
}

// LookupResult answers one LookupSpec.
type LookupResult struct {
	Status memd.StatusCode
	Value  []byte
}

// Append encodes it.
func (r LookupResult) Append(dst []byte) []byte {
	return append(be.AppendUint32(be.AppendUint16(dst, uint16(r.Status)), uint32(len(r.Value))), r.Value...)
}

// ParseLookupResults decodes the value of a multi-lookup's response.
func ParseLookupResults(value []byte) ([]LookupResult, error) {
	var results []LookupResult
	for len(value) > 0 {
		found, rest, ok := cutSized(value[min(2, len(value)):])
		if !ok {
			return nil, malformed("lookup result %d is cut short", len(results)+1)
		}
		results = append(results, LookupResult{memd.StatusCode(be.Uint16(value)), found})
		value = rest
	}
	return results, nil
}

// IsMetaWrite reports whether an opcode is one of the with-meta writes.
func IsMetaWrite(opcode memd.CmdCode) bool {
	return opcode == memd.CmdSetMeta || opcode == CmdAddMeta || opcode == memd.CmdDelMeta
}
