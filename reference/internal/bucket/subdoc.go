package bucket

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

const maxLookupPaths = 16

// subdocCommands read parts of a document. Their paths are names joined by dots.
var subdocCommands = []command{
	{opcode: memd.CmdSubDocMultiLookup, needs: needBucket, privilege: MayRead, run: lookUpPaths},
}

func lookUpPaths(s *session, request *mcbp.Frame) mcbp.Frame {
	specs, err := mcbp.ParseLookupSpecs(request.Value)
	if err != nil || len(request.Extras) > 1 {
		return request.Reply(memd.StatusInvalidArgs)
	}
	if status := s.checkSpecs(specs); status != memd.StatusSuccess {
		return request.Reply(status)
	}
	vb, key, status := s.locate(request)
	if status != memd.StatusSuccess {
		return request.Reply(status)
	}
	it := vb.lookup(key)
	seesTombstones := len(request.Extras) == 1 && memd.SubdocDocFlag(request.Extras[0])&memd.SubdocDocFlagAccessDeleted != 0
	if it == nil || it.deleted && !seesTombstones {
		return request.Reply(memd.StatusKeyNotFound)
	}
	// MB-66015 let a lookup read a locked document.
	if vb.locked(it) && !s.cluster.since(V80) {
		return request.Reply(memd.StatusLocked)
	}
	allFound, someMissing := memd.StatusSuccess, memd.StatusSubDocBadMulti
	if it.deleted {
		allFound, someMissing = memd.StatusSubDocSuccessDeleted, memd.StatusSubDocMultiPathFailureDeleted
	}
	reply := request.Reply(allFound)
	reply.CAS = vb.shownCAS(it)
	xattrs, body, _ := mcbp.ParseValue(it.datatype, it.value) // Checked when it was written.
	doc := openDocument{it, xattrs, body}
	for _, spec := range specs {
		result := doc.read(spec)
		if result.Status != memd.StatusSuccess {
			reply.Status = someMissing
		}
		reply.Value = result.Append(reply.Value)
	}
	return reply
}

func isXattr(spec mcbp.LookupSpec) bool { return spec.Flags&memd.SubdocFlagXattrPath != 0 }

func (s *session) checkSpecs(specs []mcbp.LookupSpec) memd.StatusCode {
	if len(specs) == 0 || len(specs) > maxLookupPaths {
		return memd.StatusSubDocBadCombo
	}
	onlyKey := ""
	for _, spec := range specs {
		key, _, _ := strings.Cut(spec.Path, ".")
		switch wholeBody := spec.Op == memd.SubDocOpGetDoc; {
		case !wholeBody && spec.Op != memd.SubDocOpGet && spec.Op != memd.SubDocOpExists:
			return memd.StatusSubDocBadCombo
		case wholeBody != (spec.Path == "") || wholeBody && isXattr(spec):
			return memd.StatusInvalidArgs
		case !isXattr(spec) || strings.HasPrefix(key, "$"):
		case onlyKey != "" && key != onlyKey && !s.cluster.since(V76):
			return memd.StatusSubDocXattrInvalidKeyCombo
		default:
			onlyKey = key
		}
	}
	return memd.StatusSuccess
}

// openDocument is an item with its value taken apart.
type openDocument struct {
	*item
	xattrs []mcbp.Xattr
	body   []byte
}

func (d openDocument) read(spec mcbp.LookupSpec) mcbp.LookupResult {
	var result mcbp.LookupResult
	switch {
	case spec.Op == memd.SubDocOpGetDoc:
		result.Value = d.body
	case isXattr(spec):
		result = d.readXattr(spec.Path)
	case !d.datatype.Has(mcbp.JSON):
		result.Status = memd.StatusSubDocNotJSON
	default:
		result = follow(d.body, spec.Path)
	}
	if spec.Op == memd.SubDocOpExists {
		result.Value = nil
	}
	return result
}

func (d openDocument) readXattr(path string) mcbp.LookupResult {
	key, rest, _ := strings.Cut(path, ".")
	switch {
	case key == "$document":
		return d.readMetadata(rest)
	case key == "$XTOC":
		names := make([]string, len(d.xattrs))
		for i, x := range d.xattrs {
			names[i] = x.Key
		}
		list, _ := json.Marshal(names) // Strings can always be marshalled.
		return follow(list, rest)
	case strings.HasPrefix(key, "$"):
		return mcbp.LookupResult{Status: memd.StatusSubDocXattrUnknownVAttr}
	}
	at := slices.IndexFunc(d.xattrs, func(x mcbp.Xattr) bool { return x.Key == key })
	if at < 0 {
		return mcbp.LookupResult{Status: memd.StatusSubDocPathNotFound}
	}
	return follow([]byte(d.xattrs[at].Value), rest)
}

// metadataFields are the members of the virtual attribute $document.
var metadataFields = []struct {
	name, format string
	value        func(openDocument) any
}{
	{"CAS", `"0x%016x"`, func(d openDocument) any { return d.cas }},
	{"seqno", `"0x%016x"`, func(d openDocument) any { return d.seqno }},
	{"revid", `"%d"`, func(d openDocument) any { return d.rev }},
	{"exptime", "%d", func(d openDocument) any { return d.expiry }},
	{"flags", "%d", func(d openDocument) any { return d.flags }},
	{"value_bytes", "%d", func(d openDocument) any { return len(d.body) }},
	{"deleted", "%t", func(d openDocument) any { return d.deleted }},
	{"datatype", "[%s]", func(d openDocument) any { return datatypeNames[d.datatype] }},
}

var datatypeNames = map[mcbp.Datatype]string{
	0: `"raw"`, mcbp.JSON: `"json"`, mcbp.Xattrs: `"xattr"`, mcbp.JSON | mcbp.Xattrs: `"json","xattr"`,
}

// readMetadata returns one field, or for "" the whole object.
func (d openDocument) readMetadata(name string) mcbp.LookupResult {
	var members []string
	for _, field := range metadataFields {
		switch name {
		case field.name:
			return mcbp.LookupResult{Value: fmt.Appendf(nil, field.format, field.value(d))}
		case "":
			members = append(members, fmt.Sprintf("%q:"+field.format, field.name, field.value(d)))
		}
	}
	if name != "" {
		return mcbp.LookupResult{Status: memd.StatusSubDocPathNotFound}
	}
	return mcbp.LookupResult{Value: []byte("{" + strings.Join(members, ",") + "}")}
}

// follow descends through JSON objects.
func follow(value []byte, path string) mcbp.LookupResult {
	for path != "" {
		var name string
		name, path, _ = strings.Cut(path, ".")
		var object map[string]json.RawMessage
		switch {
		case name == "" || strings.ContainsAny(name, "[]`"):
			return mcbp.LookupResult{Status: memd.StatusSubDocPathInvalid}
		case json.Unmarshal(value, &object) != nil:
			return mcbp.LookupResult{Status: memd.StatusSubDocPathMismatch}
		case object[name] == nil:
			return mcbp.LookupResult{Status: memd.StatusSubDocPathNotFound}
		}
		value = object[name]
	}
	return mcbp.LookupResult{Value: value}
}
