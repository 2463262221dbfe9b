package passive

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance/internal/dcpform"
	"github.com/conform/conform/internal/mcbp"
)

// vbucket is what all connections have shown of one.
type vbucket struct {
	// sent is the highest seqno that anyone has had of its newest branch.
	sent, uuid uint64
	// waiting are the streams that a new request would follow up.
	waiting []*stream
}

type vbucketID struct {
	bucket string
	number uint16
}

func (j *Judge) vbucket(bucket string, number uint16) *vbucket {
	id := vbucketID{bucket, number}
	vb := j.vbuckets.get(id)
	if vb == nil {
		vb = new(vbucket)
	}
	j.vbuckets.put(id, vb)
	return vb
}

func (vb *vbucket) branched(log mcbp.FailoverLog) {
	if len(log) > 0 && log[0].UUID != vb.uuid {
		end, _ := dcpform.BranchEnd(log, vb.uuid, vb.sent)
		vb.uuid, vb.sent = log[0].UUID, min(vb.sent, end)
	}
}

func (vb *vbucket) wait(s *stream) {
	const most = 16
	if vb.waiting = append(vb.waiting, s); len(vb.waiting) > most {
		vb.waiting[0].settle()
		vb.waiting = slices.Delete(vb.waiting, 0, 1)
	}
}

// askedFor lets any request do, since another process may have taken the vbucket over.
func (vb *vbucket) askedFor(f *feed) {
	for _, s := range vb.waiting {
		s.settle()
		f.exercise(streamEndHandled)
	}
	vb.waiting = nil
}

// position is what a consumer that has handled all that was sent would resume from.
type position struct {
	// seqno lies in a snapshot from start to end, before which the consumer had reached after.
	seqno, start, end, after uint64
	// document is the seqno of the latest event that had one.
	document uint64
}

func (p *position) reach(seqno uint64, in *dcpform.Snapshot) {
	p.seqno, p.start, p.end, p.after = seqno, in.Start, in.End, in.After
}

func (p *position) complete(end uint64) { p.seqno, p.start, p.end, p.after = end, end, end, end }

// past is what a consumer's earlier requests for a vbucket have shown.
type past struct {
	// highest is the furthest that it has got, and abandoned the last position that it was sent back from.
	highest   uint64
	abandoned mcbp.Token
	// These count requests in a row: told to roll back from one position, accepted and
	// ended with nothing, ended at once with success, and behind events without documents.
	rollbacks, loops, spins, lags int
	// unsure says that those may have come from several consumers.
	unsure bool
}

// lineage finds a consumer's requests for a vbucket on other connections.
type lineage struct {
	vbucketID
	id uint16
	// consumer is a connection's name, or else a client's host with its filter.
	consumer string
}

// predecessor returns the consumer's latest request that was accepted or told to
// roll back, or nil, and whether that surely was the same consumer's.
func (s *stream) predecessor(own *stream) (before *stream, sure bool) {
	f, j := s.on, s.on.judge
	address := f.address(client)
	byHost := lineage{vbucketID{f.bucket, s.vbucket}, s.id, address[:max(0, strings.LastIndexByte(address, ':'))] + s.filter.text}
	byName := byHost
	switch {
	case j.options.OneConsumer:
		byName.consumer = ""
	case f.clientName != "":
		byName.consumer = "name " + f.clientName
	default:
		byName.consumer = fmt.Sprint("connection ", f.number)
	}
	named, neighbour := j.latest.get(byName), j.latest.get(byHost)
	j.latest.put(byName, s)
	j.latest.put(byHost, s)
	switch {
	case named != nil && named.answer.order < s.asked.order:
		before, sure = named, true
	case own != nil:
		before, sure = own, true
	case neighbour != nil && neighbour.on.closed:
		before = neighbour
	}
	if before == nil || before.answer.order > s.asked.order || max(f.lastLoss(), before.on.lastLoss()) >= before.answer.order {
		return nil, false
	}
	return before, sure
}

// checkRequest judges what a request alone can break.
func (s *stream) checkRequest() {
	if s.flagged(mcbp.StreamFromLatest) {
		return
	}
	s.on.exercise(requestInRange)
	if flaw := dcpform.OutOfRange(s.request); flaw != "" {
		s.blame(requestInRange, true, "the request is out of range: "+flaw, "snapshot start ≤ start ≤ snapshot end, and start ≤ end")
	} else if s.request.Start > 0 && s.request.UUID == 0 {
		s.blame(uuidBelongs, true, fmt.Sprintf("the request starts at seqno %d with uuid 0, which is always rolled back to 0", s.request.Start), "the uuid of a branch that holds that seqno")
	}
}

// blame is about the request.
func (s *stream) blame(r *rule, proved bool, message, expected string) {
	s.raise(breach{rule: r, unproved: !proved, at: s.asked.at, message: message, expected: expected, actual: mcbp.Describe(s.asked.start)})
}

// resume holds a request that has been accepted or told to roll back against the one before it.
func (s *stream) resume(p *place) {
	before, sure := s.predecessor(p.decided)
	p.decided = s
	s.holding.complete(s.last)
	if before != nil && before.positioned() && s.positioned() {
		s.inherit(before, sure)
		switch {
		case before.phase == rolledBack:
			s.checkRollback(before, sure)
		case before.filter.text == s.filter.text:
			s.checkResume(before, sure)
		}
	}
	if s.phase == rolledBack {
		s.past.rollbacks++
		s.past.highest, s.past.abandoned = min(s.past.highest, s.rollback), mcbp.Token{UUID: s.request.UUID, Seqno: s.request.Start}
	}
	if s.phase == rolledBack && s.past.rollbacks == dcpform.LoopRounds {
		s.blame(rollbackObeyed, !s.past.unsure, fmt.Sprintf("the consumer was told to roll back %d times in a row, and sent the same request each time", dcpform.LoopRounds),
			fmt.Sprintf("a request from seqno %d or below, with its snapshot and uuid", s.rollback))
	}
}

func (s *stream) inherit(before *stream, sure bool) {
	earlier := append(slices.Clone(before.trail), before.marker, before.event, before.end)
	earlier = slices.DeleteFunc(earlier, func(g glimpse) bool { return g.order == 0 })
	slices.SortFunc(earlier, func(a, b glimpse) int { return cmp.Compare(a.order, b.order) })
	s.trail = slices.Concat(earlier[max(0, len(earlier)+len(s.trail)-trailFrames):], s.trail)
	for i := range s.trail {
		s.trail[i].start = slices.Clone(s.trail[i].start)
	}
	was := before.past
	s.past = past{highest: was.highest, abandoned: was.abandoned, lags: was.lags}
	same := before.request == s.request && before.filter.text == s.filter.text
	if before.phase == rolledBack {
		if same && s.phase == rolledBack {
			s.past.rollbacks, s.past.unsure = was.rollbacks, was.unsure || !sure
		}
		return
	}
	s.past.highest = max(was.highest, before.holding.seqno)
	if before.holding.seqno == s.request.Start {
		s.holding = before.holding
	}
	if before.request.Start != s.request.Start || before.filter.text != s.filter.text || before.phase != ended || before.events || !slices.Equal(before.log, s.log) {
		return
	}
	s.past.loops = was.loops
	if before.reason == memd.StreamEndOK && s.asked.at.Time.Sub(before.end.at.Time) < atOnce {
		if s.past.spins = was.spins + 1; s.past.spins == dcpform.LoopRounds {
			s.blame(streamEndHandled, false, "the consumer asks again and again for a stream that ends at once with reason ok", "no new request, or one with a later end")
		}
	}
}

func (s *stream) checkRollback(before *stream, sure bool) {
	f, start := s.on, s.request.Start
	f.exercise(rollbackObeyed)
	// A consumer may start afresh from what a query has told it.
	afresh := f.judge.queried > before.answer.order && start != before.request.Start
	switch {
	case !sure || afresh:
	case start > before.rollback:
		// A new process may not have heard of the rollback.
		s.blame(rollbackObeyed, before.on == f || f.judge.options.OneConsumer, fmt.Sprintf("the consumer was told to roll back to seqno %d, and asked again from %d", before.rollback, start),
			fmt.Sprintf("a start of at most %d", before.rollback))
	case before.on == f && (before.filter.text != s.filter.text || before.request.End != s.request.End):
		s.blame(rollbackObeyed, false, "after a rollback the consumer asked for another filter or end", "the same subscription, from an earlier position")
	}
}

func (s *stream) checkResume(before *stream, sure bool) {
	request, held := s.request, before.holding
	if request.Start == 0 || request.UUID == 0 || before.mayBeOver && before.blind || len(before.log) == 0 {
		if before.snapshot.Unordered {
			s.on.exercise(unorderedSnapshot)
		}
		return
	}
	if s.checkUUID(before, sure); !slices.ContainsFunc(before.log, func(t mcbp.Token) bool { return t.UUID == request.UUID }) {
		return
	}
	if before.sawOSO && !before.snapshot.Marked {
		s.checkUnordered(before, sure)
	}
	if !before.snapshot.Unordered {
		s.checkSkip(before, sure)
	}
	s.checkPartial(held, sure)
	s.past.lags = 0
	if held.document < held.seqno {
		s.on.exercise(positionAdvances)
	}
	if request.Start < held.seqno && request.Start == max(held.document, before.request.Start) && before.events {
		if s.past.lags = before.past.lags + 1; s.past.lags == 2 {
			s.blame(positionAdvances, false, fmt.Sprintf("the consumer keeps resuming at its last document, although events without documents took it to seqno %d", held.seqno),
				fmt.Sprintf("a start of %d", held.seqno))
		}
	}
}

func (s *stream) checkUUID(before *stream, sure bool) {
	request, head := s.request, before.log[0].UUID
	s.on.exercise(uuidBelongs)
	if request.Start <= before.request.Start || request.Start > before.last || !sure && request.Start != before.last {
		return
	}
	end, known := dcpform.BranchEnd(before.log, request.UUID, mcbp.NoEnd)
	stored := request.UUID == s.past.abandoned.UUID && request.Start <= s.past.abandoned.Seqno
	if known && end < request.Start && !stored {
		s.blame(uuidBelongs, sure, fmt.Sprintf("the consumer paired seqno %d with a branch that had ended at %d, which earns a needless rollback", request.Start, end),
			fmt.Sprintf("uuid %x, the first in the failover log", head))
	}
	// It is the new log that tells where the old branch ended.
	if end, survives := dcpform.BranchEnd(s.log, head, mcbp.NoEnd); !known && survives && end < request.Start {
		s.blame(uuidBelongs, sure && (request.Start == before.last || s.on.judge.options.OneConsumer),
			fmt.Sprintf("the consumer paired a new uuid with seqno %d of the old branch, which ended at %d; that hid a rollback", request.Start, end),
			fmt.Sprintf("uuid %x, under which that seqno came", head))
	}
}

func (s *stream) checkUnordered(before *stream, sure bool) {
	s.on.exercise(unorderedSnapshot)
	switch start := s.request.Start; {
	case before.snapshot.Unordered && start > s.past.highest && start <= before.last:
		s.blame(unorderedSnapshot, sure, fmt.Sprintf("the consumer resumed from seqno %d of an out-of-order snapshot that had not ended, and misses lower seqnos", start),
			fmt.Sprintf("a start of at most %d", s.past.highest))
	case !before.snapshot.Unordered && start == before.newest && start < before.last:
		s.blame(unorderedSnapshot, false, fmt.Sprintf("the consumer resumed from the last seqno of an out-of-order snapshot, %d, and not from the greatest", start),
			fmt.Sprintf("a start of %d", before.last))
	}
}

func (s *stream) checkSkip(before *stream, sure bool) {
	f, start, had := s.on, s.request.Start, s.past.highest
	if s.phase != flowing {
		return
	}
	promised := start <= before.snapshot.End
	learnt := !f.judge.options.OneConsumer && (f.judge.queried > before.answer.order || start <= s.vb.sent)
	if f.exercise(resumeSkipsNothing); start <= had || !promised && (learnt || !sure) {
		return
	}
	changed, collections := f.judge.options.Changed, s.filter.collections
	if !f.terms.Collections {
		collections = []uint32{0}
	}
	knowable := changed != nil && s.filter.scope == nil
	if knowable && !changed(f.bucket, s.vbucket, had, start, collections) {
		return
	}
	s.blame(resumeSkipsNothing, knowable && sure && !learnt, fmt.Sprintf("the consumer resumed from seqno %d, but had been sent nothing above %d", start, had), fmt.Sprintf("a start of at most %d", had))
}

func (s *stream) checkPartial(held position, sure bool) {
	request := s.request
	if request.Start <= max(held.start, held.after) || request.Start >= held.end || request.Start > held.seqno {
		return
	}
	if s.on.exercise(partialSnapshot); request.SnapStart != request.Start && request.SnapEnd != request.Start {
		return
	}
	message := fmt.Sprintf("the consumer resumed from seqno %d as if it were the edge of a snapshot, which ran from %d to %d", request.Start, held.start, held.end)
	end, known := dcpform.BranchEnd(s.log, request.UUID, mcbp.NoEnd)
	hidden := known && end < held.end
	if hidden {
		message += "; that hid a rollback, so it may lack documents for good"
	}
	s.blame(partialSnapshot, sure && hidden, message, fmt.Sprintf("snapshot=%d..%d", held.start, held.end))
}

// checkOpenFirst goes by the refusal, since the kit's own captures of XDCR leave the open out.
func (f *feed) checkOpenFirst(x *exchange, response *mcbp.Frame) {
	switch {
	case f.opened || x.opcode == memd.CmdDcpOpenConnection || f.lossy[client] || f.lossy[server]:
	case response.Status == memd.StatusInvalidArgs:
		f.raise(breach{
			rule: negotiationKept, at: x.at, message: "the consumer sent " + mcbp.OpcodeName(x.opcode) + " on a connection that is not open",
			expected: "a successful open first", actual: mcbp.Describe(x.start), frames: []glimpse{x.glimpse, f.glimpse(server, response.Raw)},
		})
	default:
		f.leaveOut(countingRules|termsRules, missedOpening)
	}
}

// checkNegotiation judges a request that follows the responses to all opens and controls.
func (f *feed) checkNegotiation(x *exchange) {
	b := breach{rule: negotiationKept, frames: []glimpse{x.glimpse}}
	switch s := x.stream; {
	case s == nil || s.unreadable || !f.knowsTerms() || !f.whole():
		return
	case f.terms.LacksNoops():
		b.message, b.expected = x.slot.String()+": the consumer asked for a stream with collections or xattrs, and without noops", "the control enable_noop first"
	case (s.id != 0) != f.terms.StreamIDs:
		b.message, b.expected = x.slot.String()+": the request's use of a stream id is not what was negotiated", "a stream id if, and only if, enable_stream_id was accepted"
	default:
		f.exercise(negotiationKept)
		return
	}
	b.actual = mcbp.Describe(x.start)
	f.raise(b)
}
