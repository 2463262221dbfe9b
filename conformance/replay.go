package conformance

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"time"

	"github.com/fxamacker/cbor/v2"
)

// Handler tells a judge again of one kind of operation.
type Handler struct {
	of   reflect.Type
	tell func(cbor.DecMode, []byte) error
}

// On returns the handler for what Log was given as a T.
func On[T any](tell func(T)) Handler {
	return Handler{reflect.TypeFor[T](), func(mode cbor.DecMode, body []byte) error {
		var operation T
		err := mode.Unmarshal(body, &operation)
		if err == nil {
			stepsByValue(reflect.ValueOf(&operation).Elem())
			tell(operation)
		}
		return err
	}}
}

// The decoder puts a pointer into a field of type Step.
func stepsByValue(v reflect.Value) {
	switch {
	case v.Type() == reflect.TypeFor[Step]() && v.Elem().Kind() == reflect.Pointer:
		v.Set(v.Elem().Elem())
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			stepsByValue(v.Field(i))
		}
	}
}

// Record is a saved playing of a scenario, which is read as it is replayed.
type Record struct {
	Origin   Origin
	Scenario *Scenario

	// window bounds what one entry may take.
	window  io.LimitedReader
	decoder *cbor.Decoder
	mode    cbor.DecMode

	handlers map[string]Handler
	// next is the entry after the count that have been replayed.
	next  recordEntry[cbor.RawMessage]
	count int
	at    time.Duration
	// answer is the latest that the target gave when it was consulted.
	answer *uint64
	end    *ended
	err    error
}

// A target's strings may hold any bytes.
var decoding = cbor.DecOptions{
	UTF8: cbor.UTF8DecodeInvalid, ExtraReturnErrors: cbor.ExtraDecErrorUnknownField, MaxArrayElements: 1 << 21, MaxMapPairs: 1 << 21,
}

var errNewer = errors.New("a newer version of conform wrote this record")

// ReadRecord reads as far as the scenario, which must be of one of the
// protocols, and takes the name of the file.
func ReadRecord(file string, from io.Reader, protocols ...*Protocol) (*Record, error) {
	const longestLine = 32
	r := &Record{window: io.LimitedReader{R: from, N: longestLine}}
	var version uint
	if _, err := fmt.Fscanf(&r.window, recordLine, &version); err != nil || version == 0 {
		return nil, errors.New("this is not a record that conform wrote")
	}
	if version > recordVersion {
		return nil, fmt.Errorf("%w: it has version %d, and this one reads up to %d", errNewer, version, recordVersion)
	}
	plain, err := decoding.DecMode()
	if err != nil {
		return nil, err
	}
	var head header
	r.decoder, r.window.N = plain.NewDecoder(&r.window), maxEntryBytes
	if err := r.decoder.Decode(&head); err != nil {
		return nil, unreadable("its header", err)
	}
	if r.Scenario, err = Parse("its scenario", []byte(head.Scenario), protocols...); err != nil {
		return nil, fmt.Errorf("the record is damaged, or from a newer version of conform: %w", err)
	}
	r.Origin, r.Scenario.Name, r.Scenario.File = head.Origin, head.Name, file
	r.mode, err = decoding.DecModeWithTags(stepTags(r.Scenario.Protocol))
	return r, err
}

func unreadable(part string, cause error) error {
	switch {
	case errors.As(cause, new(*cbor.UnknownFieldError)):
		return fmt.Errorf("%w: %s has a field that this one does not know", errNewer, part)
	case errors.Is(cause, io.EOF) || errors.Is(cause, io.ErrUnexpectedEOF):
		return fmt.Errorf("the record is damaged: it breaks off in %s", part)
	}
	return fmt.Errorf("the record is damaged: %s: %w", part, cause)
}

// Replay tells a new history of the scenario all that the first one heard, so
// that today's rules judge it. It can be called once. Trouble is the error that
// the trial ended with, and err says what is wrong with the record.
func (r *Record) Replay(h *History) (trouble, err error) {
	h.replay, r.handlers = r, map[string]Handler{}
	own := []Handler{On(func(op ended) { r.end = &op })}
	if replay := r.Scenario.Protocol.Replay; replay != nil {
		own = append(own, replay(h)...)
	}
	for _, handler := range slices.Concat(h.handlers(), own) {
		r.handlers[handler.of.String()] = handler
	}
	// A judge relies on its driver for the order of operations.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the record is damaged: entry %d makes no sense where it stands: %v", r.count, cause)
		}
	}()
	for r.read(); r.err == nil && r.end == nil; {
		r.advance()
	}
	switch {
	case r.err != nil:
		return nil, r.err
	case r.end.Cut:
		return nil, fmt.Errorf("the record is incomplete: it reached the limit of %d MiB, or %d MiB for one entry", maxRecordBytes>>20, maxEntryBytes>>20)
	case r.end.Trouble != "":
		return errors.New(r.end.Trouble), nil
	}
	return nil, nil
}

// Now is the time of the entry that is being replayed.
func (r *Record) Now() time.Time { return r.Origin.Started.Add(r.at) }

func (r *Record) read() {
	r.next, r.window.N = recordEntry[cbor.RawMessage]{}, maxEntryBytes
	if err := r.decoder.Decode(&r.next); err != nil {
		r.err = unreadable(fmt.Sprint("entry ", r.count+1), err)
	}
}

// advance reads ahead before it replays an entry, for the sake of recall.
func (r *Record) advance() {
	current := r.next
	r.count, r.at = r.count+1, current.Return
	if current.Kind != kindOf[ended]() {
		r.read()
	}
	if handler, known := r.handlers[current.Kind]; !known {
		r.err = fmt.Errorf("%w: entry %d is of the unknown kind %.60q", errNewer, r.count, current.Kind)
	} else if err := handler.tell(r.mode, current.Body); err != nil {
		r.err = cmp.Or(r.err, unreadable(fmt.Sprint("entry ", r.count), err))
	}
}

// recall falls back on an earlier answer, since today's rules may ask where
// those of the recording did not.
func (r *Record) recall(lastResort func() uint64) uint64 {
	for answered := false; !answered && r.err == nil && r.end == nil && r.next.Consulting; r.advance() {
		answered = r.next.Kind == kindOf[consulted]()
	}
	if r.answer == nil {
		return lastResort()
	}
	return *r.answer
}
