package jetstream

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/conform/conform/internal/natswire"
)

func purgeStream(r request) *natswire.APIError {
	var asked natswire.PurgeRequest
	if err := r.decodeStrictly(&asked); err != nil {
		if !r.cluster.knobs.Has(refusedPurgeRuns) {
			return err
		}
		r.refuse(err)
	}
	if asked.Seq > 0 && asked.Keep > 0 {
		return errBadRequest
	}
	early := r.cluster.stream(r.stream).boundOnArrival()
	return r.onLeader(func(s *stream) *natswire.APIError {
		if s.config.Sealed {
			return errSealed
		}
		if s.config.DenyPurge {
			return errPurgeDenied
		}
		st := &s.leader.store
		p := purge{PurgeRequest: asked, bound: st.lastSeq}
		if early < p.bound && strikes(s.knobs, purgeBoundOnArrival) {
			p.bound = early
		}
		if p.truncates() && p.Seq > st.lastSeq+1 {
			s.knobs.Reach("jetstream/purge-moves-counter")
		}
		if p.truncates() && p.Seq > st.firstSeq() && p.Seq <= st.lastSeq && st.get(p.Seq) == nil {
			s.knobs.Reach("jetstream/purge-up-to-hole")
			if s.config.inMemory() && s.knobs.Has(purgeToHoleRefused) {
				return errPurgeFailed
			}
		}
		s.beforePurge(nil)
		s.propose(p, func(purged uint64) {
			s.noteUnconfirmed(p)
			s.mishandlePurge(p, purged)
			s.skipPurged()
			r.succeed(purged)
		})
		return nil
	})
}

func deleteMessage(r request) *natswire.APIError {
	if len(r.body) == 0 {
		return errBadRequest
	}
	var asked natswire.DeleteRequest
	if err := r.decodeStrictly(&asked); err != nil {
		return err
	}
	return r.onLeader(func(s *stream) *natswire.APIError {
		st := &s.leader.store
		if asked.Seq > st.lastSeq {
			s.deletedAhead = asked.Seq
		}
		switch {
		case s.config.Sealed:
			return errSealed
		case s.config.DenyDelete:
			return errDeleteDenied
		case st.get(asked.Seq) != nil:
			if asked.Seq == st.lastSeq {
				s.knobs.Reach("jetstream/newest-deleted")
			}
			s.propose(deletion(asked.Seq), r.succeed)
			return nil
		case s.config.inMemory():
			return errSequenceNotFound
		case asked.Seq > st.lastSeq && len(s.replicas) > 1 && s.knobs.Has(deletePastEndUnanswered):
			return nil
		case len(s.replicas) > 1 && s.knobs.Has(refusedDeleteReplayed):
			s.propose(deletion(asked.Seq), func(uint64) { r.refuse(errNothingToDelete) })
			return nil
		}
		return errNothingToDelete
	})
}

func (r request) decodeSelector() (natswire.GetRequest, *natswire.APIError) {
	var all struct {
		natswire.GetRequest
		lackedInGets
	}
	err := r.decode(&all)
	asked := all.GetRequest
	if err != nil {
		return asked, err
	}
	if lacked := firstGiven(all.lackedInGets); lacked != "" {
		return asked, refusal(400, natswire.CodeBadRequest, lacked)
	}
	if (asked.LastBySubject != "") == (asked.Seq > 0 || asked.NextBySubject != "") {
		return asked, errBadRequest
	}
	return asked, nil
}

func (st *store) find(asked natswire.GetRequest) *message {
	switch {
	case asked.LastBySubject != "":
		return st.last(asked.LastBySubject)
	case asked.NextBySubject != "":
		return st.next(asked.NextBySubject, asked.Seq)
	}
	return st.get(asked.Seq)
}

func getMessage(r request) *natswire.APIError {
	asked, err := r.decodeSelector()
	if err != nil {
		return err
	}
	return r.onLeader(func(s *stream) *natswire.APIError {
		m := s.leader.store.find(asked)
		if m == nil {
			return errMessageNotFound
		}
		r.answer(&natswire.GetReply{Reply: r.typed(), Message: &m.StoredMessage})
		return nil
	})
}

// directGet lets any running replica answer from its own store, and reports
// whether one did.
func (c *Cluster) directGet(op *natswire.Op) bool {
	name, subject, _ := strings.Cut(strings.TrimPrefix(op.Subject, natswire.APIDirectGet), ".")
	s := c.stream(name)
	if s == nil || !s.config.AllowDirect {
		return false
	}
	readers := slices.DeleteFunc(s.running(), func(r *replica) bool { return r.blank })
	if len(readers) == 0 {
		return false
	}
	reader := cmp.Or(s.leader, readers[0])
	if s.rarely(2) {
		reader = readers[c.knobs.Choose(len(readers))]
	}
	asked, err := natswire.GetRequest{LastBySubject: subject}, (*natswire.APIError)(nil)
	if subject == "" {
		asked, err = request{body: bytes.TrimSpace(op.Payload)}.decodeSelector()
	}
	if err != nil {
		c.respond(op.Reply, natswire.StatusHeader(natswire.StatusBadRequest, "Bad Request - "+err.Description), nil)
	} else if m := reader.store.find(asked); m == nil {
		c.respond(op.Reply, natswire.StatusHeader(natswire.StatusNotFound, "Message Not Found"), nil)
	} else {
		header := m.Header.With(natswire.HeaderStream, name).With(natswire.HeaderSubject, m.Subject).
			With(natswire.HeaderSequence, strconv.FormatUint(m.Seq, 10)).
			With(natswire.HeaderTimeStamp, m.Time.Format(time.RFC3339Nano))
		c.respond(op.Reply, header, m.Data)
	}
	return true
}
