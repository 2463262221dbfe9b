package xdcr

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// streams follows the source's DCP streams, as far as a later one may resume them.
type streams struct {
	open     map[flightID]*feed
	received map[seqnoID][]position
}

// feed is one stream, at its latest snapshot.
type feed struct {
	vbucket uint16
	position
}

type seqnoID struct {
	from    Side
	vbucket uint16
	seqno   uint64
}

// position is the snapshot in which a seqno came, and the history that its stream named.
type position struct {
	start, end uint64
	log        mcbp.FailoverLog
}

// covers reports whether a branch of the history reaches a seqno.
func (p position) covers(uuid, seqno uint64) bool {
	at := slices.IndexFunc(p.log, func(branch mcbp.Token) bool { return branch.UUID == uuid })
	return at == 0 || at > 0 && seqno <= p.log[at-1].Seqno
}

func (x exchange) followStream() {
	f, frame := x.wire.streams.open[x.id], x.frame
	if frame.Opcode == memd.CmdDcpStreamReq && !frame.Magic.IsResponse() {
		x.streamRequested()
		return
	}
	if isReply := frame.Opcode == memd.CmdDcpStreamReq; isReply && f == nil || frame.Opcode == memd.CmdDcpSnapshotMarker && (f == nil || f.vbucket != frame.VBucket) {
		x.breaks(wellFormedExchange, "belongs to no stream that was requested", "the opaque and vbucket of a request")
	}
	if f == nil {
		return
	}
	// Whatever is malformed reads as 0, where no stream needs to resume.
	var seqno uint64
	switch frame.Opcode {
	case memd.CmdDcpStreamReq:
		if frame.Status == memd.StatusSuccess {
			f.log, _ = mcbp.ParseFailoverLog(frame.Value)
		} else if frame.Status != memd.StatusRollback {
			x.restarted()
		}
	case memd.CmdDcpSnapshotMarker:
		marker, _ := mcbp.ParseMarker(frame.Extras, frame.Value)
		f.start, f.end = marker.Start, marker.End
	case memd.CmdDcpMutation, memd.CmdDcpDeletion, memd.CmdDcpExpiration, memd.CmdDcpEvent, memd.CmdDcpSeqNoAdvanced:
		seqno, _ = mcbp.ParseUint64(frame.Extras[:min(len(frame.Extras), 8)])
	}
	if seqno != 0 {
		id := seqnoID{x.link.From, f.vbucket, seqno}
		x.wire.streams.received[id] = append(x.wire.streams.received[id], f.position)
	}
}

func (x exchange) streamRequested() {
	frame := x.frame
	x.wire.streams.open[x.id] = &feed{vbucket: frame.VBucket}
	request, err := mcbp.ParseStreamRequest(frame.Extras)
	if err != nil {
		x.breaks(wellFormedExchange, "is malformed: "+err.Error(), "48 bytes of extras")
		return
	}
	const harmless = memd.DcpStreamAddFlagActiveOnly | memd.DcpStreamAddFlagStrictVBUUID | mcbp.StreamIgnorePurgedTombstones
	if request.Flags&^harmless != 0 || frame.Magic != mcbp.Request || frame.CAS != 0 || frame.Datatype != 0 || len(frame.Key) > 0 || len(frame.Value) > 0 && !json.Valid(frame.Value) {
		x.breaks(wellFormedExchange, "has a part or a flag that a replicator has no use for", fmt.Sprintf("extras with no flags but %#x, and at most a JSON value", uint32(harmless)))
	}
	if x.link.Backfill {
		x.backfillRequested(x.link, frame, request)
	}
	x.history.Exercise(resumesFromATruePosition)
	fits := func(p position) bool {
		whole := request.Start == p.end && request.SnapStart == p.end
		return (whole || request.SnapStart == p.start) && request.SnapEnd == p.end && p.covers(request.UUID, p.end)
	}
	switch seen := x.wire.streams.received[seqnoID{x.link.From, frame.VBucket, request.Start}]; {
	case !x.link.Backfill && (request.End != mcbp.NoEnd || len(frame.Value) > 0):
		x.breaks(resumesFromATruePosition, "of the main pipeline has an end or a filter", "every collection, without end")
	case request.End < request.Start:
		x.breaks(resumesFromATruePosition, "ends before its start", "an end of at least the start")
	case request.Start == 0:
		if request.SnapStart != 0 || request.SnapEnd != 0 || request.UUID != 0 {
			x.breaks(resumesFromATruePosition, "from 0 names a snapshot or a UUID", "neither")
		}
	case len(seen) == 0:
		x.breaks(resumesFromATruePosition, "resumes from a seqno that it never received", "0, or the seqno of an event")
	case !slices.ContainsFunc(seen, fits):
		last := seen[len(seen)-1]
		x.breaks(resumesFromATruePosition, "resumes with a snapshot or a UUID that its seqno did not come with",
			fmt.Sprintf("the snapshot from %d to %d, and a UUID whose branch reaches its end", last.start, last.end))
	}
}
