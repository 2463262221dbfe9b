package jetstream

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/internal/refuse"
	"github.com/conform/conform/internal/natswire"
)

const (
	maxMessages = 100_000
	maxNameSize = 200
	clusterSize = 3
	// maxBytes keeps a copy of the stream well under what a server lets a client fall behind.
	maxBytes       = 16 << 20
	maxWaiting     = 5 * time.Minute
	shortestWindow = 100 * time.Millisecond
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
	bytes     int64
	waited    time.Duration
	// gambled says that a publish was sent since the quorum was lost.
	gambled bool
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
	case Wait:
		v.waited += step.Duration
		return refuse.If(v.waited > maxWaiting, "a scenario may wait for five minutes in all")
	case Publish:
		if !v.hasQuorum() {
			return v.publishWithoutQuorum(step)
		}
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
	if !stream.isValid() {
		return errors.New("discard-per-subject needs discard=new and max-msgs-per-subject")
	}
	v.hasStream, v.stream = true, stream
	return cmp.Or(vetWindow(stream.DuplicateWindow), v.scale(max(stream.Replicas, 1)))
}

func vetWindow(window time.Duration) error {
	return refuse.If(window != 0 && window < shortestWindow, "duplicate-window must be at least 100ms")
}

func (v *vetter) update(step Update) error {
	switch {
	case step.Sealed != nil && step != (Update{Sealed: step.Sealed}):
		return errors.New("change sealed in a step of its own")
	case v.stream.Sealed && (step.Sealed == nil || *step.Sealed):
		return errors.New("the stream is sealed, so the only update left is sealed=false, which must be refused")
	case step.Replicas != 0 && (step.Storage != "" || step.DenyPurge != nil || step.DenyDelete != nil):
		return errors.New("change replicas in another step than storage, deny-purge and deny-delete")
	case step.Replicas != 0 && step.Applied(v.stream).DiscardPerSubject && step != (Update{Replicas: step.Replicas}):
		return errors.New("with discard-per-subject, change replicas in a step of its own")
	}
	// What the update may turn on counts as on, since it may also be refused.
	next := step.Applied(v.stream)
	v.stream.Sealed, v.stream.AllowDirect = v.stream.Sealed || next.Sealed, v.stream.AllowDirect || next.AllowDirect
	v.stream.DiscardPerSubject = v.stream.DiscardPerSubject || next.DiscardPerSubject
	if step.Replicas != 0 {
		return cmp.Or(vetWindow(step.DuplicateWindow), v.scale(step.Replicas))
	}
	return vetWindow(step.DuplicateWindow)
}

func vetFilter(argument, filter string) error {
	return refuse.If(filter != "" && (!plainName(filter) || !natswire.ValidFilter(filter)), argument+" is not a valid subject")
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
		return cmp.Or(vetFilter("last", step.Last), vetFilter("next", step.Next), refuse.If(step.Direct && !v.stream.AllowDirect, "direct needs a stream with allow-direct=true"))
	case Info:
		v.replied = true
		return cmp.Or(vetFilter("subjects", step.Subjects), refuse.If(step.Offset > 0 && step.Subjects == "", "offset needs subjects"))
	}
	v.replied = true
	if v.stream.Kind != "" {
		return fmt.Errorf("a stream of kind %s is changed only by %[1]s steps", v.stream.Kind)
	}
	switch step := step.(type) {
	case Update:
		return v.update(step)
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
	size := int64(step.HeaderSize)
	if step.Size != nil {
		size += int64(*step.Size)
	}
	if v.bytes += size * int64(max(step.Count, 1)); v.bytes > maxBytes {
		return fmt.Errorf("the sizes in one scenario add up to more than the limit of %d MiB", maxBytes>>20)
	}
	return cmp.Or(
		refuse.If(!plainName(step.ID), "id is too long, or holds a space or control character"),
		refuse.If(!plainName(step.ExpectLastID), "expect-last-id is too long, or holds a space or control character"),
		refuse.If(step.ExpectSubject != "" && step.ExpectLastSubjectSeq == nil, "expect-subject needs expect-last-subject-seq"),
		vetFilter("expect-subject", step.ExpectSubject), vetHeaders(step.Headers),
	)
}

var validHeader = regexp.MustCompile(`^[-\w]+:`)

func vetHeaders(headers string) error {
	if headers == "" {
		return nil
	}
	for field := range strings.SplitSeq(headers, ",") {
		if !validHeader.MatchString(field) || !plainName(headers) {
			return fmt.Errorf("headers are written as in Color:red,Size:9, with no spaces and in at most %d bytes", maxNameSize)
		}
		if strings.HasPrefix(strings.ToLower(field), "nats-") {
			return errors.New("headers that start with Nats- are the server's; use id, rollup or an expect argument")
		}
	}
	return nil
}

// Each such publish leaves its outcome open, so there is only one in an outage.
func (v *vetter) publishWithoutQuorum(step Publish) error {
	if len(v.stopped) != clusterSize-1 || v.stream.Replicas == 1 || v.stream.Storage == natswire.StorageMemory {
		return errNoQuorum
	}
	if v.gambled || step.Count > 1 {
		return errors.New("only one message may be published while two nodes are stopped; start one first")
	}
	v.gambled = true
	return v.request(step)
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
	v.gambled = false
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
