package xdcr

import (
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/sweep"
)

// edit tries a frame with one field changed.
type edit func(field string, change func(*mcbp.Frame))

func (s *sweeper) sweepFrame(at int, op tapped) {
	frame := must.Get(mcbp.Decode(op.Frame))
	message, isReply := mcbp.OpcodeName(frame.Opcode), frame.Magic.IsResponse()
	isDCP := frame.Opcode >= memd.CmdDcpOpenConnection && frame.Opcode <= memd.CmdDcpOsoSnapshot
	switch {
	case isDCP && (isReply || frame.Opcode != memd.CmdDcpStreamReq):
		message = "DCP"
	case isReply:
		message += " reply"
	}
	when := s.conditionOf(at, op, &frame)
	with := func(change func(*mcbp.Frame)) tapped {
		changed := frame.Clone()
		change(changed)
		return tapped{op.Link, changed.Append(nil), op.Fate}
	}
	try := func(field string, change func(*mcbp.Frame)) {
		switch {
		case isReply && !hasPaths(frame.Status) && slices.Contains([]string{"header-cas", "datatype", "framing", "key", "extras", "value"}, field):
			field = "error context"
		case field == "vbucket" && message == "STREAM_REQUEST" && !s.carriesSnapshot(at, op.Link, frame.Opaque):
			field += " (empty)"
		default:
			field += when
		}
		s.try(message, field, at, at+1, with(change))
	}
	s.editHeader(&frame, try)
	switch {
	case frame.Opcode == memd.CmdHello:
		s.editFeatures(at, op, func(field string, change func(*mcbp.Frame)) { s.try(message, field, at, at+1, with(change)) })
	case isReply:
		s.editReply(op, &frame, try)
	case mcbp.IsMetaWrite(frame.Opcode):
		s.editWrite(&frame, try)
	case frame.Opcode == memd.CmdDcpStreamReq:
		s.editStreamRequest(op.Link, &frame, try)
	case frame.Opcode == memd.CmdSubDocMultiLookup:
		try("paths", func(f *mcbp.Frame) { f.Value[len(f.Value)-1]++ })
		try("doc-flags", func(f *mcbp.Frame) { flip(s.random, &f.Extras[0]) })
	}
	s.try(message, sweep.Drop+when, at, at+1)
	s.try(message, sweep.Repeat, at, at+1, op, op)
	s.try(message, sweep.Insert+when, at, at+1, op, with(func(f *mcbp.Frame) {
		if f.Opaque += 1000; !isReply {
			f.Key = append(f.Key, 'x')
		}
	}))
	// It goes behind the next frame of its own exchange, or of any.
	for next := at + 1; next < len(s.ops); next++ {
		other, isFrame := s.ops[next].(tapped)
		if !isFrame {
			break
		}
		if related := must.Get(mcbp.Decode(other.Frame)); !isReply && other.Link == op.Link && related.Opaque == frame.Opaque {
			s.try(message, sweep.Reorder+when, at, next+1, append(slices.Clone(s.ops[at+1:next+1]), op)...)
			break
		} else if next == at+1 {
			s.try(message, sweep.Reorder+" (past another)", at, next+1, other, op)
		}
	}
}

// conditionOf names what sets a frame apart from others of its kind.
func (s *sweeper) conditionOf(at int, op tapped, frame *mcbp.Frame) string {
	isReply, isWrite := frame.Magic.IsResponse(), mcbp.IsMetaWrite(frame.Opcode)
	switch f := s.correct.wire.flights[flightID{connectionID{op.Link.From, op.Link.Connection}, frame.Opaque}]; {
	case frame.Opcode == memd.CmdHello:
		return " (not its features)"
	case !isReply || f == nil:
		return ""
	case op.Fate == Lost || frame.Status == memd.StatusTmpFail || frame.Status == memd.StatusNotMyVBucket:
		return " (refused or lost)"
	case isWrite && s.isInexact():
		return " (inexact)"
	case !isWrite && frame.Status == memd.StatusKeyNotFound || frame.Opcode == memd.CmdGetMeta && slices.ContainsFunc(s.framesAfter(at), func(later mcbp.Frame) bool {
		return mcbp.IsMetaWrite(later.Opcode) && string(later.Key) == "\x00"+f.record.versions[0].Key
	}):
		return " (then written)"
	}
	return ""
}

// isInexact reports whether the run has a fault after which counters need not equal the replies.
func (s *sweeper) isInexact() bool {
	return slices.ContainsFunc(s.scenario.Steps, func(step conformance.Step) bool {
		refusal, _ := step.(Refuse)
		return refusal.Status == "not-my-vbucket" || slices.Contains([]string{"lose", "change", "promote"}, step.Verb())
	})
}

func (s *sweeper) carriesSnapshot(at int, link Link, opaque uint32) bool {
	return slices.ContainsFunc(s.framesAfter(at, link), func(later mcbp.Frame) bool {
		return later.Opcode == memd.CmdDcpSnapshotMarker && later.Opaque == opaque
	})
}

// framesAfter returns the later frames of a link, or if none is given of all.
func (s *sweeper) framesAfter(at int, of ...Link) (frames []mcbp.Frame) {
	for _, op := range s.ops[at+1:] {
		if op, isFrame := op.(tapped); isFrame && (of == nil || op.Link == of[0]) {
			frames = append(frames, must.Get(mcbp.Decode(op.Frame)))
		}
	}
	return frames
}

func (s *sweeper) editHeader(frame *mcbp.Frame, try edit) {
	try("opcode", func(f *mcbp.Frame) {
		if f.Opcode = memd.CmdDelMeta; frame.Opcode == memd.CmdDelMeta {
			f.Opcode = memd.CmdSetMeta
		}
	})
	try("opaque", func(f *mcbp.Frame) { f.Opaque += 1000 })
	try("header-cas", func(f *mcbp.Frame) { f.CAS += 1 << (20 + s.random.IntN(8)) })
	for _, bit := range []mcbp.Datatype{mcbp.JSON, mcbp.Snappy, mcbp.Xattrs, 0x08} {
		try("datatype", func(f *mcbp.Frame) { f.Datatype ^= bit })
	}
	try("framing", func(f *mcbp.Frame) { f.Framing = []byte{0x11, 1} })
	try("key", func(f *mcbp.Frame) { f.Key = append(f.Key, 'x') })
	try("extras", func(f *mcbp.Frame) { f.Extras = append(f.Extras, 1) })
	try("value", func(f *mcbp.Frame) { f.Value = append(f.Value, 'x') })
	if !frame.Magic.IsResponse() {
		try("vbucket", func(f *mcbp.Frame) { f.VBucket ^= 1 })
		if len(frame.Key) > 0 {
			try("collection", func(f *mcbp.Frame) { f.Key[0] ^= 1 })
		}
		return
	}
	for _, status := range []memd.StatusCode{memd.StatusSuccess, memd.StatusKeyNotFound, memd.StatusKeyExists, memd.StatusTmpFail, memd.StatusNotMyVBucket} {
		if status != frame.Status {
			try("to "+mcbp.StatusName(status), func(f *mcbp.Frame) { f.Status = status })
		}
	}
}

func (s *sweeper) editFeatures(at int, op tapped, try edit) {
	var used []memd.HelloFeature
	for _, later := range s.framesAfter(at, op.Link) {
		if later.Magic.IsResponse() || later.Opcode >= memd.CmdDcpOpenConnection && later.Opcode <= memd.CmdDcpOsoSnapshot {
			continue
		}
		if used = append(used, memd.FeatureCollections); later.Datatype.Has(mcbp.Snappy) {
			used = append(used, memd.FeatureSnappy)
		}
		if later.Datatype.Has(mcbp.Xattrs) || later.Opcode == memd.CmdSubDocMultiLookup {
			used = append(used, memd.FeatureXattr)
		}
	}
	features := must.Get(mcbp.ParseFeatures(must.Get(mcbp.Decode(op.Frame)).Value))
	for i, feature := range features {
		field := "feature"
		if !slices.Contains(used, feature) {
			field += " (unused)"
		}
		try(field, func(f *mcbp.Frame) {
			f.Value = mcbp.AppendFeatures(nil, slices.Delete(slices.Clone(features), i, i+1)...)
		})
	}
}

func (s *sweeper) editWrite(frame *mcbp.Frame, try edit) {
	meta := func(field string, change func(*mcbp.WithMeta)) {
		try(field, func(f *mcbp.Frame) {
			m := must.Get(mcbp.ParseWithMeta(f.Extras))
			change(&m)
			f.Extras = m.Append(nil)
		})
	}
	meta("flags", func(m *mcbp.WithMeta) { flip(s.random, &m.Flags) })
	meta("expiry", func(m *mcbp.WithMeta) { flip(s.random, &m.Expiry) })
	meta("rev", func(m *mcbp.WithMeta) { flip(s.random, &m.Rev) })
	meta("cas", func(m *mcbp.WithMeta) { m.CAS += 1 << (20 + s.random.IntN(8)) })
	meta("trailer", func(m *mcbp.WithMeta) { m.TrailerBytes = 1 })
	for bit, name := range []string{"skip-resolution", "force-accept", "regenerate-cas", "skip-resolution", "is-expiration", "unknown-option"} {
		if name == "skip-resolution" && (frame.CAS != 0 || frame.Opcode != memd.CmdSetMeta) {
			name += " (after a lookup)"
		}
		meta(name, func(m *mcbp.WithMeta) { m.Options ^= 1 << bit })
	}
	if frame.CAS != 0 {
		try("lock", func(f *mcbp.Frame) { f.CAS = 0 })
	}
	value, datatype, _ := frame.Plain()
	xattrs, body, _ := mcbp.ParseValue(datatype, value)
	content := func(field string, xattrs []mcbp.Xattr, body []byte) {
		try(field, func(f *mcbp.Frame) {
			if f.Datatype, f.Value = 0, append(mcbp.AppendXattrs(nil, xattrs), body...); len(xattrs) > 0 {
				f.Datatype = mcbp.Xattrs
			}
			if frame.Datatype.Has(mcbp.Snappy) && field != "compression" {
				f.Datatype, f.Value = f.Datatype|mcbp.Snappy, mcbp.Compress(f.Value)
			}
		})
	}
	if len(frame.Value)*4 <= len(value) && len(value) > 0 {
		content("compression", xattrs, body)
	}
	content("body", xattrs, append(slices.Clone(body), ' '))
	for _, name := range []string{"user", "txn", "_vv", "_sync", "_other"} {
		content("xattr", append(slices.Clone(xattrs), mcbp.Xattr{Key: name, Value: "1"}), body)
	}
	for i, xattr := range xattrs {
		content("xattr", slices.Delete(slices.Clone(xattrs), i, i+1), body)
		changed := slices.Clone(xattrs)
		// In a vector, this is the last letter of a source or digit of a version.
		cut := len(xattr.Value) - 4
		changed[i].Value = xattr.Value[:cut] + string(xattr.Value[cut]^1) + xattr.Value[cut+1:]
		content("xattr", changed, body)
	}
}

func (s *sweeper) editReply(op tapped, frame *mcbp.Frame, try edit) {
	if found, err := mcbp.ParseMeta(frame.Extras); err == nil && frame.Opcode == memd.CmdGetMeta {
		meta := func(field string, change func(*mcbp.Meta)) {
			changed := found
			change(&changed)
			try(field, func(f *mcbp.Frame) { f.Extras = changed.Append(nil) })
		}
		meta("deleted", func(m *mcbp.Meta) { m.Deleted = !m.Deleted })
		meta("flags", func(m *mcbp.Meta) { flip(s.random, &m.Flags) })
		meta("expiry", func(m *mcbp.Meta) { flip(s.random, &m.Expiry) })
		meta("rev", func(m *mcbp.Meta) { flip(s.random, &m.Rev) })
		meta("stored-datatype", func(m *mcbp.Meta) { m.Datatype ^= mcbp.Xattrs })
	}
	if frame.Opcode != memd.CmdSubDocMultiLookup {
		return
	}
	results := must.Get(mcbp.ParseLookupResults(frame.Value))
	paths := s.correct.wire.flights[flightID{connectionID{op.Link.From, op.Link.Connection}, frame.Opaque}].paths
	for i := range results {
		field := paths[i].Path
		decides := field == "$document.revid" || field == syncXattr && s.correct.policy.Mobile ||
			frame.Status != memd.StatusSubDocMultiPathFailureDeleted && (field == "$document.flags" || field == "$document.exptime")
		if !decides {
			field = "other paths"
		}
		try(field, func(f *mcbp.Frame) {
			f.Value = nil
			for k, result := range results {
				if k == i {
					result = mcbp.LookupResult{Value: []byte("99")}
				}
				f.Value = result.Append(f.Value)
			}
		})
	}
}

func (s *sweeper) editStreamRequest(link Link, frame *mcbp.Frame, try edit) {
	request := func(field string, change func(*mcbp.StreamRequest)) {
		changed := must.Get(mcbp.ParseStreamRequest(frame.Extras))
		change(&changed)
		try(field, func(f *mcbp.Frame) { f.Extras = changed.Append(nil) })
	}
	request("flags", func(r *mcbp.StreamRequest) { r.Flags ^= mcbp.StreamFromLatest })
	request("start", func(r *mcbp.StreamRequest) { r.Start += 1 + s.random.Uint64N(3) })
	request(map[bool]string{false: "end", true: "end (backfill)"}[link.Backfill], func(r *mcbp.StreamRequest) { r.End-- })
	request("uuid", func(r *mcbp.StreamRequest) { flip(s.random, &r.UUID) })
	request("snapshot-start", func(r *mcbp.StreamRequest) { r.SnapStart++ })
	request("snapshot-end", func(r *mcbp.StreamRequest) { r.SnapEnd++ })
}
