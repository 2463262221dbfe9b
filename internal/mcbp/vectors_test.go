package mcbp

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/must"
)

// fields are named as in the vectors file.
type fields map[string]string

func (f fields) set(namesAndValues ...any) {
	for i := 0; i < len(namesAndValues); i += 2 {
		f[fmt.Sprint(namesAndValues[i])] = fmt.Sprint(namesAndValues[i+1])
	}
}

// TestVectors reads frames that the project did not write: the examples in
// Couchbase's documentation, each with the fields that it holds.
func TestVectors(t *testing.T) {
	path := os.Getenv("CONFORM_DCP_VECTORS")
	if path == "" {
		t.Skip("CONFORM_DCP_VECTORS names no file")
	}
	var vectors []struct {
		Name, Hex string
		Fields    map[string]any
	}
	decoder := json.NewDecoder(bytes.NewReader(must.Get(os.ReadFile(path))))
	decoder.UseNumber()
	if err := decoder.Decode(&vectors); err != nil || len(vectors) == 0 {
		t.Fatalf("%s has no vectors: %v", path, err)
	}
	for _, vector := range vectors {
		t.Run(vector.Name, func(t *testing.T) {
			raw := must.Get(hex.DecodeString(vector.Hex))
			frame := must.Get(Decode(raw))
			found := headerFields(&frame)
			if _, prefixed := vector.Fields["collection_id"]; prefixed && frame.Opcode == memd.CmdAdd {
				collection, key, err := SplitKey(frame.Key)
				found.set("collection_id", must.Get(collection, err), "key", string(key))
				frame.Key = AppendKey(nil, collection, key)
			}
			if frame.Magic.IsResponse() {
				rebuildResponse(&frame, found)
			} else {
				rebuildRequest(&frame, found)
			}
			for name, want := range vector.Fields {
				if found[name] != fmt.Sprint(want) {
					t.Errorf("%s: got %q, want %v", name, found[name], want)
				}
			}
			sameBytes(t, frame.Append(nil), vector.Hex)
		})
	}
}

func headerFields(f *Frame) fields {
	found := fields{}
	found.set("magic", f.Magic, "opcode", uint8(f.Opcode), "datatype", f.Datatype, "vbucket", f.VBucket, "status", uint16(f.Status),
		"key_len", len(f.Key), "extras_len", len(f.Extras), "body_len", f.Size()-HeaderBytes, "opaque", f.Opaque, "cas", f.CAS,
		"extras_hex", hex.EncodeToString(f.Extras), "key_hex", hex.EncodeToString(f.Key), "value_hex", hex.EncodeToString(f.Value),
		"key", string(f.Key), "value", string(f.Value))
	return found
}

// rebuildRequest decodes a frame's parts, and replaces them with what the
// decoded values encode to.
func rebuildRequest(f *Frame, found fields) {
	switch f.Opcode {
	case memd.CmdHello:
		features := must.Get(ParseFeatures(f.Value))
		found.set("features", features)
		f.Value = AppendFeatures(nil, features...)
	case memd.CmdAdd:
		store := must.Get(ParseStore(f.Extras))
		found.set("flags", store.Flags, "expiry", store.Expiry)
		f.Extras = store.Append(nil)
	case memd.CmdGetAllVBSeqnos:
		query := must.Get(ParseSeqnoQuery(f.Extras))
		found.set("state", query.State, "collection_id", query.Collection)
		f.Extras = query.Append(nil)
	case memd.CmdDcpOpenConnection:
		flags := must.Get(ParseOpen(f.Extras))
		found.set("open_flags", flags)
		f.Extras = AppendOpen(nil, flags)
	case memd.CmdDcpStreamReq:
		r := must.Get(ParseStreamRequest(f.Extras))
		found.set("flags", r.Flags, "start_seqno", r.Start, "end_seqno", r.End, "vb_uuid", r.UUID, "snap_start", r.SnapStart, "snap_end", r.SnapEnd)
		f.Extras = r.Append(nil)
	case memd.CmdDcpSnapshotMarker:
		m := must.Get(ParseMarker(f.Extras, f.Value))
		found.set("start_seqno", m.Start, "end_seqno", m.End, "flags", m.Flags, "max_visible_seqno", m.MaxVisible, "high_completed_seqno", m.HighCompleted)
		f.Extras, f.Value = m.Encode(nil)
		found.set("version", f.Extras[0])
	case memd.CmdDcpMutation:
		m := must.Get(ParseMutation(f.Extras))
		found.set("by_seqno", m.Seqno, "rev_seqno", m.Rev, "flags", m.Flags, "expiry", m.Expiry, "lock_time", m.LockTime, "nmeta", m.MetaBytes, "nru", m.NRU)
		f.Extras = m.Append(nil)
	case memd.CmdDcpDeletion:
		d := must.Get(ParseDeletion(f.Opcode, f.Extras))
		found.set("by_seqno", d.Seqno, "rev_seqno", d.Rev, "nmeta", be.Uint16(f.Extras[16:]))
		f.Extras = d.Append(nil)
	case memd.CmdDcpEvent:
		e := must.Get(ParseSystemEvent(f.Extras, f.Value))
		found.set("by_seqno", e.Seqno, "event", e.Event, "version", e.Version, "manifest_uid", e.ManifestUID,
			"scope_id", e.Scope, "collection_id", e.Collection, "max_ttl", e.MaxTTL)
		f.Extras, f.Value = e.Encode(nil)
	case memd.CmdDcpSeqNoAdvanced, CmdDcpSeqnoAck:
		seqno := must.Get(ParseUint64(f.Extras))
		found.set("by_seqno", seqno, "prepared_seqno", seqno)
		f.Extras = Uint64(seqno)
	case memd.CmdDcpStreamEnd, memd.CmdDcpBufferAck, memd.CmdDcpAddStream:
		n := must.Get(ParseUint32(f.Extras))
		found.set("reason", n, "bytes", n, "flags", n)
		f.Extras = Uint32(n)
	// The last two serve replication, and their extras have no type here.
	case memd.CmdDcpSetVbucketState:
		found.set("state", f.Extras[0])
	case CmdDcpCommit:
		found.set("prepared_seqno", be.Uint64(f.Extras), "commit_seqno", be.Uint64(f.Extras[8:]))
	}
}

func rebuildResponse(f *Frame, found fields) {
	var entries []map[string]uint64
	switch {
	case f.Status == memd.StatusRollback:
		seqno := must.Get(ParseUint64(f.Value))
		found.set("rollback_seqno", seqno)
		f.Value = Uint64(seqno)
	case f.Status != memd.StatusSuccess:
	case f.Opcode == memd.CmdGet:
		found.set("flags", must.Get(ParseUint32(f.Extras)))
	case f.Opcode == memd.CmdDcpStreamReq:
		log := must.Get(ParseFailoverLog(f.Value))
		for _, entry := range log {
			entries = append(entries, map[string]uint64{"uuid": entry.UUID, "seqno": entry.Seqno})
		}
		found.set("failover_log", entries)
		f.Value = log.Append(nil)
	case f.Opcode == memd.CmdGetAllVBSeqnos:
		seqnos := must.Get(ParseVBucketSeqnos(f.Value))
		f.Value = nil
		for _, entry := range seqnos {
			entries = append(entries, map[string]uint64{"vbucket": uint64(entry.VBucket), "seqno": entry.Seqno})
			f.Value = entry.Append(f.Value)
		}
		found.set("seqnos", entries)
	}
}
