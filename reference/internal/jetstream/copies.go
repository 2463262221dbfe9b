package jetstream

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/conform/conform/internal/natswire"
)

// bookmark is how far a mirror or source has got in an origin. It travels in the
// log, so that it holds whatever becomes of the copies.
type bookmark struct {
	origin natswire.Origin
	// incarnation tells an origin from an earlier one of its name.
	incarnation int
	seq         uint64
}

func (b *bookmark) apply(st *store) uint64 {
	if st.mark(b) {
		st.write(record{marked: b})
	}
	return 0
}

func (i *image) bookmarkIn(origin natswire.Origin) bookmark {
	if at := slices.IndexFunc(i.bookmarks, func(b bookmark) bool { return b.origin == origin }); at >= 0 {
		return i.bookmarks[at]
	}
	return bookmark{}
}

// mark moves a bookmark, but only ahead, and reports whether it did. It may be nil.
func (i *image) mark(b *bookmark) bool {
	if b == nil {
		return false
	}
	if old := i.bookmarkIn(b.origin); cmp.Or(cmp.Compare(b.incarnation, old.incarnation), cmp.Compare(b.seq, old.seq)) <= 0 {
		return false
	}
	i.bookmarks = append(slices.DeleteFunc(slices.Clone(i.bookmarks), func(old bookmark) bool { return old.origin == b.origin }), *b)
	return true
}

func (s *settings) origins() []natswire.Origin {
	if s.Mirror != nil {
		return []natswire.Origin{*s.Mirror}
	}
	return s.Sources
}

func (s *settings) copies() bool { return s.Mirror != nil || len(s.Sources) > 0 }

// copyNext proposes the next step in copying, and reports whether there was one.
func (s *stream) copyNext() bool {
	var next change
	origins := s.config.origins()
	if s.startsSourcesLate {
		s.nextOrigin = s.firstSource - 1
	}
	for i := 0; i < len(origins) && next == nil && !s.config.Sealed; i++ {
		s.nextOrigin++
		next = s.nextFrom(origins[s.nextOrigin%len(origins)])
	}
	if !s.mayProceed(&s.copyAt, next != nil) {
		return false
	}
	if s.haltsOnGap(next) {
		return true
	}
	if m, ok := next.(*message); ok {
		s.knobs.Reach("jetstream/copied")
		s.proposeMessage(m, nil)
	} else {
		s.propose(next, nil)
	}
	return true
}

// copiedUpTo returns the origin's sequence after which copying goes on. A source
// starts a recreated origin anew, but a mirror cannot use a sequence twice.
func (s *stream) copiedUpTo(origin natswire.Origin, from *stream) (seq uint64) {
	st := &s.leader.store
	if b := st.bookmarkIn(origin); b.incarnation == from.incarnation || s.knobs.Has(recreatedOriginUnnoticed) {
		seq = b.seq
	}
	if s.config.Mirror != nil {
		return max(seq, st.lastSeq)
	}
	return seq
}

// nextFrom returns nil if nothing can be copied now.
func (s *stream) nextFrom(origin natswire.Origin) change {
	from, st := s.cluster.stream(origin.Name), &s.leader.store
	if from == nil || !from.idle() {
		return nil
	}
	theirs, done, last := &from.leader.store, s.copiedUpTo(origin, from), st.bookmarkIn(origin)
	if s.config.Mirror != nil && last.incarnation == 0 && theirs.firstSeq() > st.lastSeq+1 {
		// A new mirror starts where its origin does.
		return purge{PurgeRequest: natswire.PurgeRequest{Seq: theirs.firstSeq()}, bound: st.lastSeq}
	}
	if last.incarnation == 0 && s.skipsHistory(theirs) {
		return &bookmark{origin: origin, incarnation: from.incarnation, seq: theirs.lastSeq}
	}
	if done >= theirs.lastSeq {
		return nil
	}
	if last.incarnation != 0 && last.incarnation != from.incarnation {
		s.knobs.Reach("jetstream/origin-recreated")
	}
	b := &bookmark{origin: origin, incarnation: from.incarnation, seq: theirs.lastSeq}
	original := theirs.next(cmp.Or(origin.Filter, ">"), done+1)
	if original == nil {
		return b
	}
	b.seq = original.Seq
	m := s.copyOf(original, b)
	switch repeats := s.config.Mirror == nil && st.original(m) != 0; {
	case s.refusesCopy(original, repeats), len(m.Header) > math.MaxUint16 && s.knobs.Has(longHeaderStallsSource):
		return nil
	case repeats, exceeds(int64(len(m.Header)+len(m.Data)), int64(s.config.MaxMsgSize)):
		s.knobs.Reach("jetstream/copy-dropped")
		return b
	case st.checkRoom(m) != nil, !st.hasSequences(), s.cluster.storedBytes() > maxStoredBytes:
		return nil
	}
	return m
}

func (s *stream) copyOf(original *message, b *bookmark) *message {
	m := &message{StoredMessage: original.StoredMessage, id: original.id, copied: b}
	if s.config.AllowRollup {
		m.rollup = rollupIn(m.Header)
	}
	m.Header = withoutExpectations(m.Header)
	if s.config.Mirror == nil {
		m.Seq, m.Time = s.leader.store.lastSeq+1, s.cluster.now().UTC()
		source := fmt.Sprintf("%s %d %s > %s %08d", b.origin.Name, b.seq, cmp.Or(b.origin.Filter, ">"), m.Subject, b.incarnation)
		m.Header = m.Header.Without(natswire.HeaderSource).With(natswire.HeaderSource, source)
	}
	s.config.setTTL(m)
	m.unwanted = s.unwanted(m)
	return m
}

func withoutExpectations(header natswire.Header) natswire.Header {
	var names []string
	for line := range bytes.Lines(header) {
		if name, _, _ := bytes.Cut(line, []byte(":")); bytes.HasPrefix(name, []byte("Nats-Expected-")) {
			names = append(names, string(name))
		}
	}
	if len(names) == 0 {
		return header
	}
	return header.Without(names...)
}

// describeOrigins says how far each origin is ahead.
func (s *stream) describeOrigins(info *natswire.StreamInfo) {
	for _, origin := range s.config.origins() {
		about := natswire.OriginInfo{Origin: origin, Active: -1}
		if from := s.cluster.stream(origin.Name); from != nil && from.leader != nil {
			about.Active, about.Lag = 0, uint64(len(from.leader.store.after(s.copiedUpTo(origin, from))))
		}
		if s.config.Mirror != nil {
			info.Mirror = &about
		} else {
			info.Sources = append(info.Sources, about)
		}
	}
}

// checkOrigins holds a configuration against itself and the other streams.
func (c *Cluster) checkOrigins(config *settings) *natswire.APIError {
	if err := checkMirror(config); err != nil {
		return err
	}
	badName, tooSmall := codeInvalidSource, codeSourceSizeLimit
	if config.Mirror != nil {
		badName, tooSmall = codeInvalidMirror, codeMirrorSizeLimit
	}
	origins := config.origins()
	for i, origin := range origins {
		switch from := c.stream(origin.Name); {
		case i == maxStreamSubjects:
			return invalidConfig(lacks("room for so many sources"))
		case !validName(origin.Name):
			return refusal(400, badName, "invalid name of an origin")
		case slices.Contains(origins[:i], origin):
			return refusal(400, codeRepeatedSource, "a source is given twice")
		case origin.Filter != "" && !natswire.ValidFilter(origin.Filter):
			return invalidConfig("invalid filter of an origin")
		case c.draws(origin.Name, config.Name, map[string]bool{}):
			return invalidConfig(lacks("cycles of copies"))
		case from == nil:
		case from.config.Retention != natswire.RetainLimits:
			return errOriginRetention
		case config.MaxMsgSize != unlimited && config.MaxMsgSize < from.config.MaxMsgSize:
			return refusal(400, tooSmall, "an origin takes larger messages")
		}
	}
	copiesIt := func(s *stream) bool {
		return slices.ContainsFunc(s.config.origins(), func(origin natswire.Origin) bool { return origin.Name == config.Name })
	}
	if config.Retention != natswire.RetainLimits && slices.ContainsFunc(c.streams, copiesIt) {
		return errOriginRetention
	}
	return nil
}

func checkMirror(config *settings) *natswire.APIError {
	switch {
	case config.Mirror == nil:
	case config.FirstSeq > 0:
		return refusal(400, codeMirrorWithFirstSeq, "a mirror cannot have a first sequence")
	case len(config.Subjects) > 0:
		return refusal(400, codeMirrorWithSubjects, "a mirror cannot have subjects")
	case len(config.Sources) > 0:
		return refusal(400, codeMirrorWithSources, "a mirror cannot have sources")
	case config.MarkerTTL > 0:
		return invalidConfig("a mirror cannot place delete markers")
	}
	return nil
}

// draws reports whether a stream is another, or copies from it over any number of steps.
func (c *Cluster) draws(name, other string, visited map[string]bool) bool {
	s := c.stream(name)
	if name == other || s == nil || visited[name] {
		return name == other
	}
	visited[name] = true
	return slices.ContainsFunc(s.config.origins(), func(origin natswire.Origin) bool { return c.draws(origin.Name, other, visited) })
}
