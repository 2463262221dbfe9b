package jetstream

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/text"
)

const mainStream = "main"

// Directory follows a scenario's steps, and tells which stream each acts on.
// Streams count from 0, in the order of their creation. A copy of a Directory is
// independent of it.
type Directory struct {
	streams   []string
	consumers []listing
}

type listing struct {
	name   string
	stream int
}

// Locate returns 0 for a step that acts on no stream in particular.
func (d *Directory) Locate(step conformance.Step) (int, error) {
	switch step := step.(type) {
	case Server:
		return 0, nil
	case Stream:
		return d.declare(step)
	}
	d.begin(mainStream)
	stream, consumer := namesIn(step)
	at, err := d.Find(stream)
	if err != nil || consumer == "" || slices.Contains(d.consumers, listing{consumer, at}) {
		return at, err
	}
	if _, creates := step.(Consumer); creates {
		d.consumers = append(slices.Clip(d.consumers), listing{consumer, at})
		return at, nil
	}
	var names []string
	for _, listed := range d.consumers {
		if listed.name == consumer && stream == "" {
			return listed.stream, nil
		}
		if stream == "" || listed.stream == at {
			names = append(names, listed.name)
		}
	}
	if names == nil {
		return 0, fmt.Errorf("no consumer step has created %.60q", consumer)
	}
	return 0, text.Unknown("consumer", consumer, names)
}

func (d *Directory) begin(name string) {
	if d.streams == nil {
		d.streams = []string{name}
	}
}

func (d *Directory) declare(step Stream) (int, error) {
	if d.streams == nil && !step.IsCopy() {
		d.begin(cmp.Or(step.Name, mainStream))
		return 0, nil
	}
	if step.Name == "" {
		return 0, errors.New("must come once, before any step that uses the stream; a further stream needs a name")
	}
	d.begin(mainStream)
	if _, err := d.Find(step.Name); err == nil {
		return 0, fmt.Errorf("a stream is already called %s", step.Name)
	}
	d.streams = append(slices.Clip(d.streams), step.Name)
	return len(d.streams) - 1, nil
}

// Find takes the name of a stream.
func (d *Directory) Find(name string) (int, error) {
	if name == "" || name == mainStream {
		return 0, nil
	}
	if at := slices.Index(d.streams, name); at >= 0 {
		return at, nil
	}
	return 0, text.Unknown("stream", name, d.streams)
}

// IsCopy reports whether the stream mirrors or sources others.
func (s Stream) IsCopy() bool { return s.Mirror != "" || s.Sources != "" }

// Origins names the streams that it mirrors or sources.
func (s Stream) Origins() []string {
	if !s.IsCopy() {
		return nil
	}
	return strings.Split(cmp.Or(s.Mirror, s.Sources), ",")
}

func namesIn(step conformance.Step) (stream, consumer string) {
	if ack, ok := asAck(step); ok {
		return ack.Stream, ack.Name
	}
	switch step := step.(type) {
	case Update:
		return cmp.Or(step.Stream, step.Name), ""
	case Publish:
		return step.Stream, ""
	case Purge:
		return step.Stream, ""
	case Delete:
		return step.Stream, ""
	case Get:
		return step.Stream, ""
	case Info:
		return step.Stream, ""
	case Recreate:
		return step.Stream, ""
	case Replace:
		return step.Stream, ""
	case KV:
		return step.Stream, ""
	case Object:
		return step.Stream, ""
	case Expect:
		return step.Stream, ""
	case Consumer:
		return step.Stream, step.Name
	case DeleteConsumer:
		return step.Stream, step.Name
	case Pull:
		return step.Stream, step.Name
	case Stepdown:
		return step.Stream, step.Consumer
	}
	return "", ""
}

// asAck takes any of the four answers to a delivery.
func asAck(step conformance.Step) (Ack, bool) {
	switch step := step.(type) {
	case Ack:
		return step, true
	case Term:
		return Ack(step), true
	case Progress:
		return Ack(step), true
	case Nak:
		return Ack{Name: step.Name, Seq: step.Seq, Stream: step.Stream}, true
	}
	return Ack{}, false
}
