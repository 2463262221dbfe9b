package mcbp

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/text"
)

const maxShownBytes = 60

// DecodeClipped reads as much as there is of a recorded frame that may have
// lost its end. It fails only if the header is incomplete or makes no sense.
func DecodeClipped(raw []byte) (Frame, error) {
	if len(raw) < HeaderBytes {
		return Decode(raw)
	}
	size, err := frameSize(raw)
	if err != nil {
		return Frame{}, err
	}
	f := Frame{Raw: raw[:min(size, len(raw))]}
	f.readHeader(raw)
	rest := f.Raw[HeaderBytes:]
	take := func(n int) (part []byte) {
		n = min(n, len(rest))
		part, rest = rest[:n], rest[n:]
		return part
	}
	framing, extras, key := partLengths(raw)
	f.Framing, f.Extras, f.Key = take(framing), take(extras), take(key)
	f.Value = rest
	return f, nil
}

// Describe renders any bytes as one line of plain text. It shows neither SASL
// exchanges nor the values of documents.
func Describe(raw []byte) string {
	f, err := DecodeClipped(raw)
	if err != nil {
		return err.Error()
	}
	d := description{Frame: &f}
	d.line.WriteString(OpcodeName(f.Opcode))
	if f.Magic.IsResponse() {
		d.add("-> %s", StatusName(f.Status))
		d.response()
	} else {
		d.request()
	}
	d.add("opaque=%d", f.Opaque)
	return d.line.String()
}

type description struct {
	*Frame
	line strings.Builder
}

func (d *description) add(format string, args ...any) { fmt.Fprintf(&d.line, " "+format, args...) }

func (d *description) addText(name string, b []byte) {
	if len(b) > 0 {
		d.add("%s=%s", name, text.Printable(text.Clip(string(b), maxShownBytes)))
	}
}

// parsed says so if the extras could not be read.
func (d *description) parsed(err error) bool {
	if err != nil {
		d.add("extras=%x (malformed)", d.Extras)
	}
	return err == nil
}

func (d *description) request() {
	switch d.Opcode {
	case memd.CmdSASLAuth, memd.CmdSASLStep, memd.CmdSASLListMechs, memd.CmdGetClusterConfig, memd.CmdGetErrorMap,
		memd.CmdNoop, memd.CmdDcpNoop, memd.CmdCollectionsGetManifest, memd.CmdGetAllVBSeqnos, CmdVersion:
	case memd.CmdHello:
		d.features()
	case memd.CmdSelectBucket, memd.CmdStat, memd.CmdDcpControl, CmdSetParam, memd.CmdCollectionsGetID:
		d.addText("key", d.Key)
		d.addText("value", d.Value)
	case memd.CmdDcpOpenConnection:
		d.addText("name", d.Key)
		if flags, err := ParseOpen(d.Extras); d.parsed(err) {
			d.add("flags=%#x", uint32(flags))
		}
	case memd.CmdDcpBufferAck:
		if n, err := ParseUint32(d.Extras); d.parsed(err) {
			d.add("bytes=%d", n)
		}
	default:
		d.add("vb=%d", d.VBucket)
		if id, _ := d.StreamID(); id != 0 {
			d.add("sid=%d", id)
		}
		if !d.streamControl() {
			d.document()
		}
	}
}

func (d *description) features() {
	if features, err := ParseFeatures(d.Value); err == nil {
		d.add("features=%x", features)
	}
}

// streamControl describes the messages of a stream that carry no document.
func (d *description) streamControl() bool {
	switch d.Opcode {
	case memd.CmdDcpStreamReq:
		d.streamRequest()
	case memd.CmdDcpSnapshotMarker:
		d.marker()
	case memd.CmdDcpEvent:
		if e, err := ParseSystemEvent(d.Extras, d.Value); d.parsed(err) {
			d.add("seqno=%d %s scope=%d collection=%d", e.Seqno, eventName(e.Event), e.Scope, e.Collection)
			d.addText("name", d.Key)
		}
	case memd.CmdDcpSeqNoAdvanced:
		if seqno, err := ParseUint64(d.Extras); d.parsed(err) {
			d.add("seqno=%d", seqno)
		}
	case memd.CmdDcpStreamEnd:
		if reason, err := ParseUint32(d.Extras); d.parsed(err) {
			d.add("reason=%s", EndReasonName(memd.StreamEndStatus(reason)))
		}
	case memd.CmdDcpOsoSnapshot:
		if edge, err := ParseUint32(d.Extras); d.parsed(err) {
			d.add("%s", nameOf(map[uint32]string{OSOBegin: "begin", OSOEnd: "end"}, "flags", edge))
		}
	default:
		return false
	}
	return true
}

func (d *description) streamRequest() {
	r, err := ParseStreamRequest(d.Extras)
	if !d.parsed(err) {
		return
	}
	end := "none"
	if r.End != NoEnd {
		end = strconv.FormatUint(r.End, 10)
	}
	d.add("start=%d end=%s snapshot=%d..%d uuid=%x", r.Start, end, r.SnapStart, r.SnapEnd, r.UUID)
	if r.Flags != 0 {
		d.add("flags=%#x", uint32(r.Flags))
	}
	d.addText("filter", d.Value)
}

func (d *description) marker() {
	m, err := ParseMarker(d.Extras, d.Value)
	if !d.parsed(err) {
		return
	}
	d.add("%d..%d", m.Start, m.End)
	for bit, name := range []string{"memory", "disk", "checkpoint", "ack", "history", "may-repeat-keys"} {
		if m.Flags&(1<<bit) != 0 {
			d.add("%s", name)
		}
	}
	if m.Version == MarkerV22 {
		d.add("purge=%d", m.Purge)
	}
}

func (d *description) document() {
	switch d.Opcode {
	case memd.CmdDcpMutation:
		if m, err := ParseMutation(d.Extras); d.parsed(err) {
			d.add("seqno=%d rev=%d", m.Seqno, m.Rev)
		}
	case memd.CmdDcpDeletion, memd.CmdDcpExpiration:
		if m, err := ParseDeletion(d.Opcode, d.Extras); d.parsed(err) {
			d.add("seqno=%d rev=%d", m.Seqno, m.Rev)
		}
	case memd.CmdSetMeta, CmdAddMeta, memd.CmdDelMeta:
		if m, err := ParseWithMeta(d.Extras); d.parsed(err) {
			d.add("rev=%d cas=%d options=%#x if-cas=%d", m.Rev, m.CAS, uint32(m.Options), d.CAS)
		}
	}
	key := d.Key
	// One frame does not say whether its connection has collections, but no
	// sensible key starts with a control character.
	if len(key) > 1 && key[0] < ' ' {
		d.add("collection=%d", key[0])
		key = key[1:]
	}
	d.addText("key", key)
	framing, extras, keyBytes := partLengths(d.Raw)
	if size := int(be.Uint32(d.Raw[8:])) - framing - extras - keyBytes; size > 0 {
		d.add("value=%dB", size)
	}
}

func (d *description) response() {
	if d.Status == memd.StatusRollback {
		if seqno, err := ParseUint64(d.Value); err == nil {
			d.add("to=%d", seqno)
		}
	}
	if d.Status != memd.StatusSuccess {
		return
	}
	switch d.Opcode {
	case memd.CmdHello:
		d.features()
	case memd.CmdStat:
		d.addText("key", d.Key)
		d.addText("value", d.Value)
	case memd.CmdDcpStreamReq, memd.CmdDcpGetFailoverLog:
		log, _ := ParseFailoverLog(d.Value)
		for _, entry := range log[:min(len(log), 3)] {
			d.add("%x@%d", entry.UUID, entry.Seqno)
		}
	case memd.CmdGetMeta:
		if m, err := ParseMeta(d.Extras); d.parsed(err) {
			d.add("rev=%d cas=%d deleted=%t", m.Rev, d.CAS, m.Deleted)
		}
	default:
		if token, err := ParseToken(d.Extras); err == nil {
			d.add("seqno=%d", token.Seqno)
		}
	}
}
