package jetstream

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/conform/conform/internal/natswire"
)

// never is the TTL of a message that escapes max_age too.
const never time.Duration = -1

// parseTTL returns whole seconds, never, or 0 if the message has no TTL.
func parseTTL(header natswire.Header) (ttl time.Duration, valid bool) {
	word := header.Get(natswire.HeaderTTL)
	if word == "" {
		return 0, true
	}
	if strings.EqualFold(word, "never") {
		return never, true
	}
	if ttl, err := time.ParseDuration(word); err == nil {
		if ttl < time.Second {
			return 0, false
		}
		return ttl.Truncate(time.Second), true
	}
	seconds, err := strconv.ParseUint(word, 10, 63)
	if err != nil {
		return 0, false
	}
	return time.Duration(min(seconds, uint64(math.MaxInt64/time.Second))) * time.Second, true
}

// setTTL gives a message the TTL of its header. It must not end before an older
// marker on its subject does, or the subject would go without a new one.
func (s *settings) setTTL(m *message) {
	if m.ttl, _ = parseTTL(m.Header); m.ttl > 0 && !s.AllowTTL {
		m.ttl = 0
	}
	if least := s.markerTTL(); m.ttl > 0 && m.ttl < least && s.MaxMsgsPerSubject != 1 {
		m.ttl = least
		m.Header = m.Header.Without(natswire.HeaderTTL).With(natswire.HeaderTTL, strconv.Itoa(int(least/time.Second)))
	}
}

func (s *settings) markerTTL() time.Duration { return s.MarkerTTL.Truncate(time.Second) }

// expiresAt returns the zero time for a message that stays.
func (s *stream) expiresAt(m *message) (at time.Time) {
	if s.config.MaxAge > 0 && (m.ttl != never || s.knobs.Has(neverLosesToMaxAge)) {
		at = m.Time.Add(s.config.MaxAge)
	}
	if m.ttl > 0 {
		at = earlier(at, m.Time.Add(m.ttl))
	}
	return at
}

// expectExpiry sees that the leader looks for expired messages about then.
func (s *stream) expectExpiry(at time.Time) {
	if !at.IsZero() {
		s.expiryAt = earlier(s.expiryAt, at.Add(s.lateness()))
	}
}

// expire proposes to remove what has expired, and reports whether it did.
func (s *stream) expire() bool {
	now := s.cluster.now()
	if !reached(s.expiryAt, now) {
		return false
	}
	expired, next := s.expired(now)
	if len(expired) == 0 {
		s.expiryAt = time.Time{}
		s.expectExpiry(next)
		return false
	}
	s.knobs.Reach("jetstream/expired")
	// The last message of a subject goes when its marker rolls it up.
	gone, left := removal{why: byStreamLimit}, map[string]int64{}
	if s.config.MarkerTTL > 0 || slices.ContainsFunc(expired, func(m *message) bool { return m.ttl > 0 }) {
		gone.why = byConsent
	}
	for _, m := range expired {
		if left[m.Subject]--; s.leader.store.subjects[m.Subject]+left[m.Subject] > 0 || !s.leavesMarker(m) {
			gone.seqs = append(gone.seqs, m.Seq)
		}
	}
	if len(gone.seqs) > 0 {
		s.propose(gone, nil)
	} else {
		s.knobs.Reach("jetstream/marker-placed")
		s.proposeMessage(s.markerFor(expired[0].Subject), nil)
	}
	return true
}

// expired also returns when the next message expires.
func (s *stream) expired(now time.Time) (expired []*message, next time.Time) {
	if s.config.MaxAge == 0 && !s.config.AllowTTL {
		return nil, next
	}
	for _, m := range s.leader.store.messages {
		if at := s.expiresAt(m); reached(at, now) {
			if !s.refusesMarker(m) {
				expired = append(expired, m)
			}
		} else if next = earlier(next, at); !next.IsZero() && !s.config.AllowTTL {
			break
		}
	}
	return expired, next
}

func (s *stream) leavesMarker(m *message) bool {
	isMarker := m.Header.Get(natswire.HeaderMarkerReason) != "" || m.Header.Get("KV-Operation") == "PURGE"
	if isMarker || m.ttl > 0 && s.knobs.Has(ttlLeavesNoMarker) {
		return false
	}
	return s.config.MarkerTTL > 0 && !s.config.Sealed && s.leader.store.hasSequences()
}

func (s *stream) markerFor(subject string) *message {
	m := &message{rollup: natswire.RollupSubject, ttl: s.config.markerTTL()}
	m.Subject, m.Seq, m.Time = subject, s.leader.store.lastSeq+1, s.cluster.now().UTC()
	m.Header = m.Header.With(natswire.HeaderMarkerReason, "MaxAge").With(natswire.HeaderTTL, m.ttl.String()).With(natswire.HeaderRollup, m.rollup)
	return m
}
