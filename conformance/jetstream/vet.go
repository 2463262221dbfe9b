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
	maxMessages  = 100_000
	maxNameSize  = 200
	clusterSize  = 3
	maxStreams   = 8
	maxConsumers = 32
	// maxBytes keeps a copy of the stream well under what a server lets a client fall behind.
	maxBytes       = 16 << 20
	maxWaiting     = 5 * time.Minute
	shortestPeriod = 100 * time.Millisecond
)

// vetter follows a scenario just far enough to tell which steps make sense.
type vetter struct {
	accepted  int
	directory Directory
	streams   []declared
	// stream is the one that the step acts on.
	stream *declared
	// nodes is how many there are so far, and fixed says that a server step gave that.
	nodes int
	fixed bool
	// faulted says that a node was named.
	faulted bool
	outages Outages
	// harmed nodes have lost some of their disk, and have not been seen to recover.
	harmed []string
	// syncs says that the servers sync every write, and upgraded that a node has changed its release.
	syncs, upgraded bool
	// lost says that a stream in memory has gone, and needs every node to be made anew.
	lost      bool
	published int
	bytes     int64
	waited    time.Duration
	// busy says that async requests are outstanding. overlapping counts the requests
	// since the streams could last be read, and gambled those that no majority could get.
	busy                 bool
	overlapping, gambled int
	clients              []string
	// replied says that the latest step, expectations aside, was one request.
	replied bool
}

func newVetter() func(conformance.Step) error {
	v := vetter{nodes: 1, streams: []declared{{Stream: Stream{Replicas: 1}}}}
	return func(step conformance.Step) error {
		next := v
		next.streams = slices.Clone(v.streams)
		if err := next.accept(step); err != nil {
			return err
		}
		next.accepted++
		next.settle()
		v = next
		return nil
	}
}

func (v *vetter) accept(step conformance.Step) error {
	at, err := v.directory.Locate(step)
	if err != nil {
		return err
	}
	if at == len(v.streams) {
		v.streams = append(v.streams, declared{Stream: Stream{Replicas: 1}})
	}
	v.stream = &v.streams[at]
	switch step := step.(type) {
	case Server:
		v.nodes, v.fixed, v.syncs = max(step.Nodes, 1), step.Nodes != 0, step.SyncInterval != ""
		return cmp.Or(refuse.If(v.accepted > 0, "must be the first step"), refuse.If(v.nodes%2 == 0, "nodes must be 1, 3 or 5"))
	case Expect:
		return v.expect(step)
	}
	v.replied = false
	step, sender := WithoutSender(step)
	if isFault, err := v.fault(step); isFault {
		return err
	}
	switch step := step.(type) {
	case Wait:
		return v.wait(step.Duration)
	case Await:
		v.busy = false
		return nil
	}
	if err := v.send(step, sender); err != nil {
		return err
	}
	if stream, creates := step.(Stream); creates {
		return v.create(stream)
	}
	defer func() { v.replied = v.replied && !sender.Async }()
	if _, consumer := namesIn(step); consumer != "" {
		return v.onConsumer(consumer, step)
	}
	return v.request(step)
}

func (v *vetter) wait(duration time.Duration) error {
	v.waited += duration
	return refuse.If(v.waited > maxWaiting, "a scenario may wait for five minutes in all")
}

var errNoQuorum = errors.New("too many nodes are out for the stream to answer; start one first, or heal or resume it")

func vetFilter(argument, filter string) error {
	return refuse.If(filter != "" && (!plainName(filter) || !natswire.ValidFilter(filter)), argument+" is not a valid subject")
}

var validKey = regexp.MustCompile(`^[-\w]+(\.[-\w]+)*$`)

func (v *vetter) request(step conformance.Step) error {
	switch step := step.(type) {
	case KV:
		if (step.Call == "purge-deletes") != (step.Key == "") || (step.KeepMarkers && step.Key != "") {
			return errors.New("purge-deletes takes only keep-markers, and every other call only a key")
		}
		return cmp.Or(refuse.If(step.Revision != 0 && step.Call != "update", "only update takes a revision"), v.clientCall("kv", step.Key))
	case Object:
		return v.clientCall("object", step.Name)
	case Stepdown:
		v.replied = true
		return v.canStepDown()
	case Recreate:
		return refuse.If(v.outages.Any(), "a stream cannot be created while a node is out")
	case Replace:
		return v.replace(step.Node)
	case Get:
		v.replied = true
		return cmp.Or(vetFilter("last", step.Last), vetFilter("next", step.Next), refuse.If(step.Direct && !v.stream.AllowDirect, "direct needs a stream with allow-direct=true"))
	case Info:
		v.replied = true
		return cmp.Or(vetFilter("subjects", step.Subjects), refuse.If(step.Offset > 0 && step.Subjects == "", "offset needs subjects"),
			refuse.If(step.Offset > 0 && v.stream.Sources != "", "with sources, the order of the subjects depends on the kit's names for the streams, so offset cannot be judged"))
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
		refuse.If(v.stream.Mirror != "", "a mirror takes no publishes"),
		refuse.If(!plainName(step.TTL), "ttl is too long, or holds a space or control character"),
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

// plainName keeps a name from breaking out of its place on the wire.
func plainName(name string) bool {
	return len(name) <= maxNameSize && !strings.ContainsFunc(name, func(r rune) bool {
		return r == ' ' || r == unicode.ReplacementChar || !unicode.IsPrint(r)
	})
}

func (v *vetter) expect(step Expect) error {
	v.busy = v.busy && !step.NeedsReading()
	switch {
	case !step.NeedsReading() && !step.readsReply():
		return errors.New("states nothing; give messages, first-seq, last-seq, seq, duplicate, purged or error")
	case step.readsReply() && !v.replied:
		return errors.New("seq, duplicate, purged and error are about a reply, so they must follow a request")
	case step.NeedsReading() && !v.hasQuorum():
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
