package jetstream

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/natswire"
)

const (
	// never is a time that does not come, and forever a TTL that does not end.
	never   = math.MaxInt64
	forever = time.Duration(-1)
	// expirySkew allows for the clocks of the node that stamps and the one that expires.
	expirySkew = 50 * time.Millisecond
	// expirySlack is how late an expiry may be. A driver waits longer than this.
	expirySlack = 5 * time.Second
	byExpiry    = "its age or TTL"
)

func (s Stream) hasLifetimes() bool { return s.MaxAge > 0 || s.AllowsTTL() }

// parseTTL counts whole seconds, as servers do.
func parseTTL(text string) (ttl time.Duration, valid bool) {
	if text == "" {
		return 0, true
	}
	if strings.EqualFold(text, "never") {
		return forever, true
	}
	if _, err := strconv.ParseUint(text, 10, 31); err == nil {
		text += "s"
	}
	if ttl, err := time.ParseDuration(text); err == nil && ttl >= time.Second {
		return ttl.Truncate(time.Second), true
	}
	return 0, false
}

// lifetime is 0 for a message that does not expire.
func (w *world) lifetime(e *entry) time.Duration {
	switch age := w.config.MaxAge; {
	case e.ttl == forever:
		return 0
	case e.ttl == 0 || !w.config.AllowsTTL():
		return age
	case age == 0:
		return e.ttl
	default:
		return min(e.ttl, age)
	}
}

// mayExpire counts from when the message was sent, since it was not stored before.
func (w *world) mayExpire(e *entry, now int64) bool {
	lifetime := w.lifetime(e)
	return lifetime > 0 && now-e.sent >= int64(lifetime-expirySkew)
}

func (w *world) mayGo(e *entry, now int64) bool { return e.spare || w.mayExpire(e, now) }

func (w *world) isExpiring(now int64) bool { return len(w.nextToExpire(now)) > 0 }

// nextToExpire returns the places of the messages that may be the next to. Age
// takes them in order, though a subject's last may wait for its marker.
func (w *world) nextToExpire(now int64) (places []int) {
	if !w.config.hasLifetimes() {
		return nil
	}
	aged := false
	for place, e := range w.from(0) {
		inTurn := !aged || w.config.MarkerTTL > 0 && w.bySubject[e.Subject][0] == place
		if w.mayExpire(e, now) && (inTurn || e.ttl > 0) {
			places = append(places, place)
		}
		if aged = aged || e.ttl == 0; aged && !w.config.AllowsTTL() {
			break
		}
	}
	return places
}

func (w *world) hasExpired() bool {
	return w.config.hasLifetimes() && slices.ContainsFunc(w.entries, func(e entry) bool { return e.removed != nil && e.removed.by == byExpiry })
}

func isMarker(message Message) bool {
	return natswire.Header(message.Header).Get(natswire.HeaderMarkerReason) != ""
}

// markerTimes tells apart worlds whose markers may expire at different times.
func (w *world) markerTimes() (times []int64) {
	if w.config.AllowsTTL() {
		for _, e := range w.from(0) {
			if e.isMarker {
				times = append(times, e.sent)
			}
		}
	}
	return times
}

func (w *world) leavesMarker(e *entry) bool {
	return w.config.MarkerTTL > 0 && !e.isMarker && len(w.bySubject[e.Subject]) == 1
}

func (w *world) expire(place int, now int64) {
	e := w.entries[place]
	if !w.leavesMarker(&e) {
		w.discard([]int{place}, byExpiry)
		return
	}
	ttl := w.config.MarkerTTL.Truncate(time.Second).String()
	header := natswire.Header(nil).With(natswire.HeaderMarkerReason, "MaxAge").With(natswire.HeaderTTL, ttl).With(natswire.HeaderRollup, natswire.RollupSubject)
	// The marker is stored first, so limits count both for a moment.
	w.store(Request{
		Step: Publish{Subject: e.Subject, Rollup: natswire.RollupSubject, TTL: ttl}, Header: string(header), HeaderSize: len(header),
		Sent: e.sent + int64(w.lifetime(&e)-expirySkew), Returned: now,
	})
	w.entries[len(w.entries)-1].isMarker = true
	w.entries[place].removed = &removal{by: byExpiry, faults: w.faults}
}

// elapse admits every state that expiry may have led to by now. A driver waits
// expiries out, so this is for a request that was overtaken by one.
func (j *Judge) elapse() {
	j.branch("too many messages expired during one request", func(w *world) {
		for _, place := range w.nextToExpire(j.now) {
			next := w.clone()
			next.expire(place, j.now)
			j.admit(next)
		}
	})
}

// expireAs removes those of the messages that may go which a reading lacks, and
// places their markers in the order that it shows.
func (w *world) expireAs(shown map[uint64]Message, lastShown uint64, now int64) {
	markerOf := map[string]uint64{}
	for _, message := range shown {
		if isMarker(message) && message.Seq > w.lastSeq {
			markerOf[message.Subject] = message.Seq
		}
	}
	// A marker that has expired in turn is not shown, and takes a sequence that is free.
	turnOf := func(e *entry) uint64 {
		if seq, isShown := markerOf[e.Subject]; isShown {
			return 2 * seq
		}
		if e.spare {
			return never
		}
		return 2*(w.lastSeq+1) + 1
	}
	for {
		next := -1
		for place, e := range w.from(0) {
			switch _, isShown := shown[e.Seq]; {
			case isShown || !w.mayGo(e, now):
			// Retention may have taken it first, and then it left no marker.
			case !w.mayExpire(e, now), e.spare && w.lastSeq >= lastShown:
				w.discard([]int{place}, "retention")
			case !w.leavesMarker(e):
				// A later message with a short TTL may have gone first, and so left no marker.
				w.guessed = w.guessed || e.isMarker && len(w.bySubject[e.Subject]) > 1
				w.expire(place, now)
			case next < 0 || turnOf(e) < turnOf(&w.entries[next]):
				next = place
			}
		}
		if next < 0 {
			return
		}
		// A marker may evict other messages, so that their order of expiry counts.
		w.guessed = w.guessed || w.count > 1 && (w.config.MaxMsgs > 0 || w.config.MaxBytes > 0)
		w.expire(next, now)
	}
}

// overdueFault counts from when the message was acknowledged.
func (w *world) overdueFault(now int64) *verdict {
	for _, place := range w.nextToExpire(now) {
		e := &w.entries[place]
		if lifetime := w.lifetime(e); now-e.storedBy > int64(lifetime+expirySlack) {
			return &verdict{removalsHappen, conformance.Finding{
				Message:  "the stream keeps " + nameSeqs([]Message{e.Message}) + " beyond its lifetime",
				Expected: fmt.Sprintf("its removal after %s", lifetime), Actual: describeSeqs(seqsOf(w.messages())) + " still stored",
			}}
		}
	}
	return nil
}
