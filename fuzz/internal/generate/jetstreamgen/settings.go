package jetstreamgen

import (
	"github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/fuzz/internal/generate"
)

func drawOptions(d *generate.Draft, stream *jetstream.Stream) {
	if !d.Uses("stream options") {
		return
	}
	stream.MaxBytes = generate.Maybe(d, 3, generate.Pick(d, smallBlockBytes, byteLimit(d)))
	stream.MaxMsgSize = generate.Maybe(d, 8, sizeLimit(d))
	stream.DiscardPerSubject = stream.Discard == "new" && stream.MaxMsgsPerSubject > 0 && d.NextBool()
	stream.DuplicateWindow = generate.Maybe(d, 4, window(d))
	stream.AllowDirect = d.NextBool()
	stream.Compression = generate.Maybe(d, 6, "s2")
}

// byteLimit holds a few short messages exactly, or a byte more or less.
func byteLimit(d *generate.Draft) uint32 { return uint32(d.Small(1, 6)*usualBytes + d.Below(3) - 1) }

func sizeLimit(d *generate.Draft) uint32 { return generate.Pick[uint32](d, 2, 40, 100, 1024) }

func (m *model) updateOptions(d *generate.Draft) {
	var step jetstream.Update
	switch on := new(!d.OneIn(3)); d.Below(12) {
	case 0, 1:
		step.MaxBytes = new(generate.Pick(d, 0, byteLimit(d), byteLimit(d)))
	case 2:
		step.MaxMsgSize = new(generate.Pick(d, 0, sizeLimit(d)))
	case 3:
		step.DiscardPerSubject, step.Discard = on, generate.Maybe(d, 2, "new")
	case 4:
		step.DuplicateWindow = window(d)
	case 5, 6:
		step.AllowDirect = on
	case 7:
		step.Compression = generate.Pick(d, "s2", "none")
	case 8:
		step.DenyRollup = on
	case 9:
		step.DenyPurge = on
	case 10:
		step.DenyDelete = on
	default:
		step.Sealed = on
	}
	if m.add(d, step) {
		m.stream = step.Applied(m.stream)
	}
}
