package mcbp

import (
	"github.com/couchbase/gocbcore/v10/memd"
	flatbuffers "github.com/google/flatbuffers/go"
)

// FlatVersion marks a system event whose value is a FlatBuffers table.
const FlatVersion = 2

// The slots of those tables. All start with the first two.
const (
	slotManifestUID = iota
	slotScope
	slotCollection
	slotHasMaxTTL
	slotMaxTTL
	slotCollectionName
	slotCount

	slotScopeName = slotCollection
)

// EncodeFlat is Encode for a client that asked for FlatBuffers. The name of
// what the event creates then goes into the value as well as the key.
func (e SystemEvent) EncodeFlat(name string) (extras, value []byte) {
	b := flatbuffers.NewBuilder(0)
	storedName := b.CreateString(name)
	b.StartObject(slotCount)
	b.PrependUint64Slot(slotManifestUID, e.ManifestUID, 0)
	b.PrependUint32Slot(slotScope, e.Scope, 0)
	switch {
	case e.Event == memd.StreamEventScopeCreate:
		b.PrependUOffsetTSlot(slotScopeName, storedName, 0)
	case e.Event == memd.StreamEventCollectionDelete:
		b.PrependUint32Slot(slotCollection, e.Collection, 0)
	case e.describesCollection():
		b.PrependUint32Slot(slotCollection, e.Collection, 0)
		b.PrependBoolSlot(slotHasMaxTTL, e.MaxTTL != 0, false)
		b.PrependUint32Slot(slotMaxTTL, e.MaxTTL, 0)
		b.PrependUOffsetTSlot(slotCollectionName, storedName, 0)
	}
	b.Finish(b.EndObject())
	e.Version = FlatVersion
	extras, _ = e.Encode(nil)
	return extras, b.FinishedBytes()
}

func (e SystemEvent) describesCollection() bool {
	return e.Event == memd.StreamEventCollectionCreate || e.Event == memd.StreamEventCollectionChanged
}

func (e *SystemEvent) readFlat(value []byte) (err error) {
	// The library trusts a table's offsets, and panics if one leads outside.
	defer func() {
		if recover() != nil {
			err = malformed("a system event's value of %d bytes is no FlatBuffers table", len(value))
		}
	}()
	table := flatbuffers.Table{Bytes: value, Pos: flatbuffers.GetUOffsetT(value)}
	at := func(slot flatbuffers.VOffsetT) flatbuffers.VOffsetT {
		return (flatbuffers.VtableMetadataFields + slot) * flatbuffers.SizeVOffsetT
	}
	e.ManifestUID, e.Scope = table.GetUint64Slot(at(slotManifestUID), 0), table.GetUint32Slot(at(slotScope), 0)
	if e.describesCollection() || e.Event == memd.StreamEventCollectionDelete {
		e.Collection = table.GetUint32Slot(at(slotCollection), 0)
	}
	text := func(slot flatbuffers.VOffsetT) string {
		if offset := table.Offset(at(slot)); offset != 0 {
			return string(table.ByteVector(table.Pos + flatbuffers.UOffsetT(offset)))
		}
		return ""
	}
	switch {
	case e.Event == memd.StreamEventScopeCreate:
		e.FlatName = text(slotScopeName)
	case e.describesCollection():
		if e.FlatName = text(slotCollectionName); table.GetBoolSlot(at(slotHasMaxTTL), false) {
			e.MaxTTL = table.GetUint32Slot(at(slotMaxTTL), 0)
		}
	}
	return nil
}
