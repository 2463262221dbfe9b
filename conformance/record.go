package conformance

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"io"
	"reflect"
	"time"

	"github.com/fxamacker/cbor/v2"
)

// A record is a line with its version, then in CBOR a header and the entries.
// docs/records.md describes it.
const (
	recordLine    = "conform record %d\n"
	recordVersion = 1

	maxRecordBytes = 1 << 30
	maxEntryBytes  = 64 << 20
)

// Origin says where and when a record was made.
type Origin struct {
	Target, Product, Version string
	Seed                     uint64
	Flags                    []string
	// IsReference says that the target was the plain reference.
	IsReference bool
	Started     time.Time
}

type header struct {
	Origin         Origin
	Name, Scenario string
}

// recordEntry is an operation or a frame. Its times count from the start.
type recordEntry[T any] struct {
	_            struct{} `cbor:",toarray"`
	Kind, Party  string
	Call, Return time.Duration
	// Consulting says that the judge of the operation before it asked for it.
	Consulting bool
	Body       T
}

// ended is the last entry.
type ended struct {
	// Trouble is why the scenario could not be played to its end.
	Trouble string
	// Cut says that entries are missing, since a limit was reached.
	Cut bool
}

type span struct {
	party    string
	from, to time.Duration
}

type recorder struct {
	to      io.Writer
	mode    cbor.UserBufferEncMode
	scratch bytes.Buffer
	room    int
	cut     bool
	err     error

	now     func() time.Time
	started time.Time
	// returned is the call that the next operation belongs to.
	returned            *span
	judging, consulting bool
}

// Record has all that the history hears from now on written out, with the times
// that a clock gives. The function that it returns ends the record. That takes
// the trial's error, and returns the first in writing.
func (h *History) Record(to io.Writer, origin Origin, now func() time.Time) (end func(trouble error) error) {
	r := &recorder{to: to, room: maxRecordBytes}
	h.recorder = r
	h.UseClock(now)
	r.mode, r.err = cbor.EncOptions{Time: cbor.TimeRFC3339Nano}.UserBufferEncModeWithTags(stepTags(h.scenario.Protocol))
	if r.err == nil {
		_, r.err = fmt.Fprintf(to, recordLine, recordVersion)
	}
	r.encode(header{origin, h.scenario.Name, h.scenario.String()})
	return func(trouble error) error {
		last := ended{Cut: r.cut}
		if trouble != nil {
			last.Trouble = trouble.Error()
		}
		h.recorder, r.room = nil, maxEntryBytes
		write(r, r.instant(), last)
		return r.err
	}
}

// stepTags lets a field of type Step be read back. A step's tag comes from its
// verb, so that the order of the kinds does not matter.
func stepTags(protocol *Protocol) cbor.TagSet {
	const firstTag = 1 << 32
	tags := cbor.NewTagSet()
	for _, kind := range protocol.Kinds {
		// A step that gets no tag is refused when it is read.
		_ = tags.Add(cbor.TagOptions{EncTag: cbor.EncTagRequired, DecTag: cbor.DecTagRequired},
			reflect.TypeOf(kind.Zero), firstTag+uint64(crc32.ChecksumIEEE([]byte(kind.Zero.Verb()))))
	}
	return tags
}

func kindOf[T any]() string { return reflect.TypeFor[T]().String() }

func (r *recorder) listens() bool { return r != nil && !r.judging && !r.cut }

func (r *recorder) elapsed() time.Duration { return r.now().Sub(r.started) }

func (r *recorder) instant() span {
	now := r.elapsed()
	return span{from: now, to: now}
}

func (r *recorder) takeCall() span {
	call := r.returned
	if r.returned = nil; call == nil {
		return r.instant()
	}
	return *call
}

func write[T any](r *recorder, during span, body T) {
	r.encode(&recordEntry[T]{Kind: kindOf[T](), Party: during.party, Call: during.from, Return: during.to, Consulting: r.consulting, Body: body})
}

func (r *recorder) encode(value any) {
	if r.err != nil {
		return
	}
	r.scratch.Reset()
	r.err = r.mode.MarshalToBuffer(value, &r.scratch)
	if r.cut = r.scratch.Len() > min(r.room, maxEntryBytes); !r.cut && r.err == nil {
		r.room -= r.scratch.Len()
		_, r.err = r.to.Write(r.scratch.Bytes())
	}
}
