package inprocess

import (
	"fmt"
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/sweep"
)

// dcpMessages are all that a producer sends on a consumer's connection.
var dcpMessages = []string{
	"HELLO reply", "SELECT_BUCKET reply", "OPEN reply", "CONTROL reply", "NOOP reply", "FAILOVER_LOG reply", "ALL_VB_SEQNOS reply",
	"STREAM_REQUEST reply", "STREAM_REQUEST rollback", "STREAM_REQUEST refusal", "CLOSE_STREAM reply", "CLOSE_STREAM refusal",
	"MARKER", "MARKER 2.2", "MUTATION", "DELETION", "DELETION 2", "EXPIRATION", "SYSTEM_EVENT", "SYSTEM_EVENT flat",
	"SEQNO_ADVANCED", "OSO", "STREAM_END", "DCP_NOOP",
}

func kindOfFrame(frame *mcbp.Frame) string {
	name := mcbp.OpcodeName(frame.Opcode)
	switch {
	case frame.Status == memd.StatusRollback:
		return name + " rollback"
	case frame.Status != memd.StatusSuccess:
		return name + " refusal"
	case frame.Magic.IsResponse():
		return name + " reply"
	case frame.Opcode == memd.CmdDcpSnapshotMarker && len(frame.Value) > 0:
		return name + " 2.2"
	case frame.Opcode == memd.CmdDcpDeletion && len(frame.Extras) == 21:
		return name + " 2"
	case frame.Opcode == memd.CmdDcpEvent && frame.Extras[12] == mcbp.FlatVersion:
		return name + " flat"
	}
	return name
}

// field is so many bytes. Those without a name are changed in some other way.
type field struct {
	name  string
	bytes int
}

var (
	markerFields = []field{{"start", 8}, {"end", 8}, {"flags", 4}}
	eventFields  = []field{{"seqno", 8}, {"event", 4}, {"version", 1}}
	logFields    = []field{{"uuid", 8}, {"seqno", 8}}

	extrasFields = map[string][]field{
		"MARKER": markerFields, "MARKER 2.2": {{"version", 1}},
		"MUTATION":     {{"seqno", 8}, {"revision", 8}, {"flags", 4}, {"expiry", 4}, {"lock time", 4}, {"metadata length", 2}, {"nru", 1}},
		"DELETION":     {{"seqno", 8}, {"revision", 8}, {"metadata length", 2}},
		"DELETION 2":   {{"seqno", 8}, {"revision", 8}, {"delete time", 4}, {"unused", 1}},
		"EXPIRATION":   {{"seqno", 8}, {"revision", 8}, {"delete time", 4}},
		"SYSTEM_EVENT": eventFields, "SYSTEM_EVENT flat": eventFields,
		"SEQNO_ADVANCED": {{"seqno", 8}}, "OSO": {{"edge", 4}}, "STREAM_END": {{"reason", 4}},
	}
	// Where a value is shorter, the later fields are absent.
	valueFields = map[string][]field{
		"MARKER 2.2":           append(slices.Clone(markerFields), field{"max visible", 8}, field{"high completed", 8}, field{"purge seqno", 8}, field{"high prepared", 8}),
		"SYSTEM_EVENT":         {{"manifest uid", 8}, {"scope", 4}, {"collection", 4}, {"maximum TTL", 4}},
		"STREAM_REQUEST reply": logFields, "FAILOVER_LOG reply": logFields, "STREAM_REQUEST rollback": {{"seqno", 8}},
		"HELLO reply":         slices.Repeat([]field{{"feature", 2}}, 8),
		"ALL_VB_SEQNOS reply": {{"other vbuckets", 10 * defaultVBucket}, {"vbucket", 2}, {"seqno", 8}},
	}
	flagBits = map[string][]string{
		"datatype": {"JSON bit", "snappy bit", "xattr bit"},
		"flags":    {"memory flag", "disk flag", "checkpoint flag", "ack flag", "history flag", "duplicates flag"},
	}
)

func layoutOf(frame *mcbp.Frame) []field {
	kind, place := kindOfFrame(frame), "vbucket"
	if frame.Magic.IsResponse() {
		place = "status"
	}
	fields := []field{{"magic", 1}, {"opcode", 1}, {"key length", 2}, {"extras length", 1}, {"datatype", 1}, {place, 2}, {"body length", 4}, {"opaque", 4}, {"CAS", 8}}
	if len(frame.Framing) > 0 {
		fields = append(fields, field{"framing id", 1}, field{"stream id", 2})
	}
	fields = append(append(fields, extrasFields[kind]...), field{"key", len(frame.Key)})
	switch {
	case kind == "SYSTEM_EVENT flat":
		return append(fields, field{"", len(frame.Value)})
	case valueFields[kind] != nil:
		return append(fields, valueFields[kind]...)
	}
	return append(fields, field{"value", len(frame.Value)})
}

// fieldEdits flips the highest and the lowest bit of each field, and each bit that
// has a name. It also makes each part of the frame a byte longer.
func fieldEdits(frame *mcbp.Frame) (edits []edit) {
	kind, at := kindOfFrame(frame), 0
	add := func(what string, raw []byte) {
		edits = append(edits, edit{sweep.Change{Message: kind, What: what}, [][]byte{raw}})
	}
	flip := func(what string, index int, bit byte) {
		raw := slices.Clone(frame.Raw)
		raw[index] ^= bit
		add(what, raw)
	}
	for _, f := range layoutOf(frame) {
		if at == len(frame.Raw) || f.bytes == 0 {
			continue
		}
		first, last := at, at+f.bytes-1
		if at += f.bytes; f.name == "" {
			continue
		}
		flip(f.name, first, 0x80)
		if bits := flagBits[f.name]; bits != nil && (f.name == "datatype" || frame.Opcode == memd.CmdDcpSnapshotMarker) {
			for bit, name := range bits {
				if name == "snappy bit" && frame.Datatype != 0 && len(frame.Value) == 0 {
					name += " (datatype only)"
				}
				flip(name, last, 1<<bit)
			}
		} else {
			flip(f.name+" ±1", last, 1)
		}
	}
	if at != len(frame.Raw) {
		panic(fmt.Sprintf("the fields of %s cover %d of its %d bytes", kind, at, len(frame.Raw)))
	}
	rebuilt := func(what string, change func(*mcbp.Frame)) {
		changed := frame.Clone()
		change(changed)
		add(what, changed.Append(nil))
	}
	rebuilt("longer framing", func(f *mcbp.Frame) { f.Framing = append(f.Framing, 0) })
	rebuilt("longer extras", func(f *mcbp.Frame) { f.Extras = append(f.Extras, 0) })
	rebuilt("longer key", func(f *mcbp.Frame) { f.Key = append(f.Key, 'x') })
	rebuilt("longer value", func(f *mcbp.Frame) { f.Value = append(f.Value, 0) })
	if kind == "SYSTEM_EVENT flat" {
		for what, change := range flatEdits(frame) {
			rebuilt(what, change)
		}
	}
	if plain, datatype, _ := frame.Plain(); datatype.Has(mcbp.Xattrs) && len(plain) > 0 {
		xattrs, body, _ := mcbp.ParseValue(datatype, plain)
		with := func(xattrs ...mcbp.Xattr) func(*mcbp.Frame) {
			return func(f *mcbp.Frame) { f.Value = mcbp.Compress(append(mcbp.AppendXattrs(nil, xattrs), body...)) }
		}
		rebuilt("one more xattr", with(append(slices.Clone(xattrs), mcbp.Xattr{Key: "more", Value: "1"})...))
		rebuilt("an xattr's value", with(append(slices.Clone(xattrs[1:]), mcbp.Xattr{Key: xattrs[0].Key, Value: "1"})...))
		rebuilt("no xattrs", func(f *mcbp.Frame) { f.Value, f.Datatype = mcbp.Compress(body), f.Datatype&^mcbp.Xattrs })
		rebuilt("no compression", func(f *mcbp.Frame) { f.Value, f.Datatype = plain, datatype })
	}
	return edits
}

// flatEdits yields a change to each field that a FlatBuffers table has.
func flatEdits(frame *mcbp.Frame) func(yield func(string, func(*mcbp.Frame)) bool) {
	return func(yield func(string, func(*mcbp.Frame)) bool) {
		for i, what := range []string{"manifest uid", "scope", "collection", "maximum TTL", "name"} {
			e := must.Get(mcbp.ParseSystemEvent(frame.Extras, frame.Value))
			[]func(){func() { e.ManifestUID++ }, func() { e.Scope++ }, func() { e.Collection++ }, func() { e.MaxTTL++ }, func() { e.FlatName += "x" }}[i]()
			extras, value := e.EncodeFlat(e.FlatName)
			if must.Get(mcbp.ParseSystemEvent(extras, value)) == e && !yield(what, func(f *mcbp.Frame) { f.Value = value }) {
				return
			}
		}
	}
}
