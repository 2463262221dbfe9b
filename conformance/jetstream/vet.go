package jetstream

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/internal/refuse"
	"github.com/conform/conform/internal/natswire"
)

const (
	maxMessages = 100_000
	maxNameSize = 200
	clusterSize = 3
)

// vetter follows a scenario just far enough to tell which steps make sense.
type vetter struct {
	accepted  int
	hasStream bool
	stream    Stream
	clustered bool
	// faulted says that a node was named, which fixes the number of nodes.
	faulted bool
	stopped []string
	// lost says that a stream in memory has gone, and needs every node to be made anew.
	lost      bool
	published int
	// replied says that the latest step, expectations aside, was one request.
	replied bool
}

func newVetter() func(conformance.Step) error {
	v := vetter{stream: Stream{Replicas: 1}}
	return func(step conformance.Step) error {
		next := v
		if err := next.accept(step); err != nil {
			return err
		}
		next.accepted++
		v = next
		return nil
	}
}

func (v *vetter) accept(step conformance.Step) error {
	switch step := step.(type) {
	case Server:
		return refuse.If(v.accepted > 0, "must be the first step")
	case Stream:
		return v.create(step)
	case Expect:
		v.hasStream = true
		return v.expect(step)
	}
	v.hasStream, v.replied = true, false
	switch step := step.(type) {
	case Crash:
		return v.canTakeDown(step.Node)
	case Restart:
		return v.canTakeDown(step.Node)
	case Stop:
		return v.stop(step.Node)
	case Start:
		return v.start(step.Node)
	}
	if !v.hasQuorum() {
		return errNoQuorum
	}
	return v.request(step)
}

var errNoQuorum = errors.New("too many nodes are stopped for the stream to answer; start one first")

func (v *vetter) create(stream Stream) error {
	if v.hasStream {
		return errors.New("must come once, before any step that uses the stream")
	}
	if plain := (Stream{Replicas: stream.Replicas, Storage: stream.Storage, Kind: stream.Kind}); stream.Kind != "" && stream != plain {
		return errors.New("kind fixes every setting but replicas and storage")
	}
	v.hasStream, v.stream = true, stream
	return v.scale(max(stream.Replicas, 1))
}

func (v *vetter) scale(replicas int) error {
	switch {
	case replicas != 1 && replicas != clusterSize:
		return errors.New("replicas must be 1 or 3")
	case len(v.stopped) > 0:
		return errors.New("replicas cannot change while a node is stopped")
	case replicas > 1 && v.faulted && !v.clustered:
		return errors.New("a stream cannot gain replicas after a fault on a lone server")
	}
	v.stream.Replicas, v.clustered = replicas, v.clustered || replicas > 1
	return nil
}

var validKey = regexp.MustCompile(`^[-\w]+(\.[-\w]+)*$`)

func (v *vetter) request(step conformance.Step) error {
	switch step := step.(type) {
	case KV:
		if (step.Call == "purge-deletes") != (step.Key == "") || (step.KeepMarkers && step.Key != "") {
			return errors.New("purge-deletes takes only keep-markers, and every other call only a key")
		}
		return v.clientCall("kv", step.Key)
	case Object:
		return v.clientCall("object", step.Name)
	case Stepdown:
		v.replied = true
		return refuse.If(v.clustered && v.stream.Replicas == 1, "a single replica in a cluster has nobody to give way to")
	case Get:
		v.replied = true
		return refuse.If(step.Last != "" && (!plainName(step.Last) || !natswire.ValidFilter(step.Last)), "last is not a valid subject")
	}
	v.replied = true
	if v.stream.Kind != "" {
		return fmt.Errorf("a stream of kind %s is changed only by %[1]s steps", v.stream.Kind)
	}
	switch step := step.(type) {
	case Update:
		if step.Replicas != 0 {
			return errors.Join(refuse.If(step.Storage != "", "change replicas and storage in separate steps"), v.scale(step.Replicas))
		}
	case Publish:
		return v.publish(step)
	case Purge:
		if step.Outside && !natswire.ValidSubject(step.Filter) {
			return errors.New("outside needs a filter with no wildcard")
		}
		return refuse.If(!plainName(step.Filter), "filter is too long, or holds a space or control character")
	}
	return nil
}

func (v *vetter) clientCall(kind, name string) error {
	if v.stream.Kind != kind {
		return fmt.Errorf("needs a stream of kind=%s", kind)
	}
	return refuse.If(name != "" && (!plainName(name) || !validKey.MatchString(name)), "a name is made of letters, digits, - and _, with dots between")
}

func (v *vetter) publish(step Publish) error {
	if v.published += max(step.Count, 1); v.published > maxMessages {
		return fmt.Errorf("more messages in one scenario than the limit of %d", maxMessages)
	}
	if !plainName(step.Subject) || !natswire.ValidSubject(step.Subject) {
		return fmt.Errorf("a subject is dot-separated words with no wildcard or space, of at most %d bytes", maxNameSize)
	}
	return refuse.If(!plainName(step.ID), "id is too long, or holds a space or control character")
}

// plainName keeps a name from breaking out of its place on the wire.
func plainName(name string) bool {
	return len(name) <= maxNameSize && !strings.ContainsFunc(name, func(r rune) bool {
		return r == ' ' || r == unicode.ReplacementChar || !unicode.IsPrint(r)
	})
}

func (v *vetter) expect(step Expect) error {
	switch {
	case !step.NeedsReading() && !step.readsReply():
		return errors.New("states nothing; give messages, first-seq, last-seq, seq, duplicate, purged or error")
	case step.readsReply() && !v.replied:
		return errors.New("seq, duplicate, purged and error are about a reply, so they must follow a request")
	case !v.hasQuorum():
		return errNoQuorum
	}
	return nil
}

// NeedsReading reports whether the step is about the stream, not just a reply.
func (e Expect) NeedsReading() bool {
	return e.Messages != nil || e.FirstSeq != nil || e.LastSeq != nil
}

func (e Expect) readsReply() bool {
	return e.Seq != nil || e.Duplicate != nil || e.Purged != nil || e.Error != nil
}

func (v *vetter) hasQuorum() bool {
	return len(v.stopped) == 0 || (len(v.stopped) == 1 && v.stopped[0] != All && v.stream.Replicas > 1 && !v.lost)
}

func isNamed(node string) bool { return node != Leader && node != Follower && node != All }

func (v *vetter) canTakeDown(node string) error {
	v.faulted = true
	v.lost = len(v.stopped) > 0 && v.stream.Storage == natswire.StorageMemory
	switch {
	case !v.clustered && isNamed(node) && node != "n1":
		return errors.New("a stream with one replica runs on a lone server, n1; give it replicas=3")
	case node == Follower && v.stream.Replicas == 1:
		return errors.New("a stream with one replica has no follower; give it replicas=3")
	case slices.Contains(v.stopped, node):
		return fmt.Errorf("%s is stopped", node)
	case len(v.stopped) > 0 && (!isNamed(node) || !isNamed(v.stopped[0])):
		return errors.New("while a node is stopped, both it and this one must be named n1, n2 or n3")
	}
	return nil
}

func (v *vetter) stop(node string) error {
	err := v.canTakeDown(node)
	v.stopped = append(slices.Clone(v.stopped), node)
	return err
}

func (v *vetter) start(node string) error {
	at := slices.Index(v.stopped, node)
	switch {
	case len(v.stopped) == 0:
		return errors.New("no node is stopped")
	case node == "" || node == All:
		v.stopped = nil
	case at < 0:
		return fmt.Errorf("%s is not what was stopped (%s)", node, strings.Join(v.stopped, ", "))
	default:
		v.stopped = slices.Delete(slices.Clone(v.stopped), at, at+1)
	}
	return nil
}
