package jetstream

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/conform/conform/conformance/internal/refuse"
	"github.com/conform/conform/internal/natswire"
)

// declared is a stream as the vetter knows it. What an update may have turned on
// counts as on, since the update may also have been refused.
type declared struct {
	Stream
	// copied says that another stream mirrors or sources it.
	copied bool
	// origins holds every stream that it has had for one, and current those that it has.
	origins, current []int
	// placed holds the consumers that were given replicas of their own, and pushed those that push.
	placed []string
	pushed []string
}

var validName = regexp.MustCompile(`^[-\w]{1,32}$`)

func vetName(name string) error {
	return refuse.If(!validName.MatchString(name), "a name is made of up to 32 letters, digits, - and _")
}

func vetPeriod(argument string, period time.Duration) error {
	return refuse.If(period != 0 && period < shortestPeriod, argument+" must be at least 100ms")
}

func (v *vetter) create(stream Stream) error {
	plain := Stream{Name: stream.Name, Replicas: stream.Replicas, Storage: stream.Storage, Kind: stream.Kind}
	if stream.Kind == "kv" {
		plain.MaxMsgsPerSubject, plain.AllowDirect = stream.MaxMsgsPerSubject, stream.AllowDirect
		plain.MaxAge, plain.AllowTTL, plain.MarkerTTL = stream.MaxAge, stream.AllowTTL, stream.MarkerTTL
	}
	switch {
	case stream.Kind != "" && stream != plain:
		return errors.New("kind fixes every setting but replicas and storage, and for kv the history, direct gets and lifetimes")
	case len(v.streams) > maxStreams:
		return fmt.Errorf("more streams in one scenario than the limit of %d", maxStreams)
	case v.outages.Any():
		return errors.New("a stream cannot be created while a node is out")
	case stream.Mirror != "" && stream.Sources != "":
		return errors.New("give mirror or sources, not both")
	case stream.Filter != "" && !stream.IsCopy():
		return errors.New("filter needs mirror or sources")
	case v.fixed && stream.Replicas > v.nodes:
		return errors.New("there are not so many nodes")
	}
	v.stream.Stream = stream
	return cmp.Or(
		vetName(cmp.Or(stream.Name, mainStream)), vetPeriod("duplicate-window", stream.DuplicateWindow), stream.flaw(),
		vetFilter("filter", stream.Filter), v.link(stream), v.scale(max(stream.Replicas, 1)), v.vetMixes(),
	)
}

func (v *vetter) link(stream Stream) error {
	var current []int
	for _, name := range stream.Origins() {
		at, err := v.directory.Find(name)
		switch {
		case err != nil:
			return err
		case name == "" || slices.Contains(current, at) || stream.Mirror != "" && current != nil:
			return errors.New("a mirror has one origin, and sources are different streams with commas between")
		case &v.streams[at] == v.stream || v.streams[at].IsCopy():
			return errors.New("a mirror or a stream with sources cannot be copied in turn")
		case slices.Contains(v.stream.origins, at) && !slices.Contains(v.stream.current, at):
			return errors.New("a source that was dropped cannot be taken up again")
		}
		v.streams[at].copied, current = true, append(current, at)
	}
	v.stream.origins, v.stream.current = slices.Concat(v.stream.origins, current), current
	return nil
}

// vetMixes refuses the settings that no rule can judge together.
func (v *vetter) vetMixes() error {
	for _, s := range v.streams {
		switch {
		case s.MarkerTTL > 0 && (!s.AllowsRollup() || s.Sealed):
			return errors.New("marker-ttl needs a stream that allows rollups and purges")
		case s.MarkerTTL > 0 && (s.copied || s.IsCopy()):
			return errors.New("marker-ttl cannot be judged on a copy or its origin")
		case s.copied && (s.hasRetention() || s.Kind != ""):
			return errors.New("only a plain stream with retention=limits can be copied")
		case s.IsCopy() && (s.Discard == natswire.DiscardNew || s.Sealed || s.MaxBytes+s.MaxMsgSize > 0 || s.FirstSeq > 0):
			return errors.New("a copy takes none of discard=new, sealed, max-bytes, max-msg-size and first-seq")
		case s.Mirror != "" && s.DuplicateWindow > 0:
			return errors.New("a mirror has no duplicate-window")
		case s.placed != nil && s.inMemory():
			return errors.New("a consumer with replicas of its own needs a stream on file")
		}
	}
	return nil
}

func (v *vetter) update(step Update) error {
	s := v.stream
	if step.Name != "" && step.Stream != "" {
		return errors.New("give name or stream, not both")
	}
	step.Name, step.Stream = "", ""
	switch {
	case step.Sealed != nil && step != (Update{Sealed: step.Sealed}):
		return errors.New("change sealed in a step of its own")
	case s.Sealed && (step.Sealed == nil || *step.Sealed):
		return errors.New("the stream is sealed, so the only update left is sealed=false, which must be refused")
	case step.Replicas != 0 && (step.Storage != "" || step.DenyPurge != nil || step.DenyDelete != nil):
		return errors.New("change replicas in another step than storage, deny-purge and deny-delete")
	case step.Replicas != 0 && step != (Update{Replicas: step.Replicas}) && (step.Applied(s.Stream).DiscardPerSubject || step.touchesMore() || s.MaxAge > 0):
		return errors.New("with these settings, change replicas in a step of its own")
	case s.placed != nil && (step.Replicas != 0 || step.Retention != ""):
		return errors.New("replicas and retention cannot change once a consumer has replicas of its own")
	case (step.Mirror != "" || step.Filter != "") && s.Mirror == "":
		return errors.New("mirror and filter are for a mirror, which must refuse to change them")
	case step.Sources != "" && (s.Sources == "" || step != Update{Sources: step.Sources}):
		return errors.New("change sources in a step of its own, on a stream that has some")
	}
	next := step.Applied(s.Stream)
	s.absorb(next)
	_, unknown := v.directory.Find(step.Mirror)
	err := cmp.Or(unknown, vetFilter("filter", step.Filter), vetPeriod("duplicate-window", step.DuplicateWindow), v.link(s.Stream), v.vetMixes())
	if err != nil || step.Replicas == 0 {
		return err
	}
	return v.scale(step.Replicas)
}

func (u Update) touchesMore() bool {
	return u.Retention != "" || u.MaxAge != nil || u.AllowTTL != nil || u.MarkerTTL != nil || u.Mirror != "" || u.Filter != ""
}

func (s *declared) absorb(next Stream) {
	s.Sealed, s.AllowDirect = s.Sealed || next.Sealed, s.AllowDirect || next.AllowDirect
	s.DiscardPerSubject = s.DiscardPerSubject || next.DiscardPerSubject
	s.DenyPurge, s.DenyRollup = s.DenyPurge || next.DenyPurge, s.DenyRollup || next.DenyRollup
	s.MaxBytes, s.MaxMsgSize, s.FirstSeq = max(s.MaxBytes, next.MaxBytes), max(s.MaxMsgSize, next.MaxMsgSize), max(s.FirstSeq, next.FirstSeq)
	s.MaxMsgs, s.MaxMsgsPerSubject, s.AllowTTL = max(s.MaxMsgs, next.MaxMsgs), max(s.MaxMsgsPerSubject, next.MaxMsgsPerSubject), s.AllowTTL || next.AllowTTL
	s.MaxAge, s.MarkerTTL, s.Sources = max(s.MaxAge, next.MaxAge), max(s.MarkerTTL, next.MarkerTTL), next.Sources
	if s.DuplicateWindow = next.DuplicateWindow; next.hasRetention() {
		s.Retention = next.Retention
	}
	if next.Discard == natswire.DiscardNew {
		s.Discard = next.Discard
	}
}

func (v *vetter) scale(replicas int) error {
	switch {
	case replicas%2 == 0:
		return errors.New("replicas must be 1, 3 or 5")
	case v.outages.Any():
		return errors.New("replicas cannot change while a node is out")
	case v.fixed && v.nodes == 1:
		// The server must refuse more.
		replicas = 1
	case v.fixed && replicas > v.nodes:
		return errors.New("there are not so many nodes")
	case replicas > 1 && v.faulted && !v.clustered():
		return errors.New("a stream cannot gain replicas after a fault on a lone server; start with server nodes=3")
	}
	v.stream.Replicas, v.nodes = replicas, max(v.nodes, replicas)
	return nil
}
