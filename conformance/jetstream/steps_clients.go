package jetstream

import (
	"reflect"
	"slices"

	"github.com/conform/conform/conformance"
)

// Sender says who sends a request, and how.
type Sender struct {
	// Client has a connection of its own, and as far as nodes last, a node of its own.
	Client string `scn:"client"`
	// Async goes on without the reply, until Await or a step that needs the stream at rest.
	Async bool `scn:"async"`
	// Via is the node to send it to, even if that is cut off.
	Via string `scn:"via,oneof=n1|n2|n3|n4|n5|leader|follower"`
}

func (s Sender) sender() Sender { return s }

// WithoutSender takes a step apart.
func WithoutSender(step conformance.Step) (conformance.Step, Sender) {
	request, ok := step.(interface{ sender() Sender })
	if !ok || request.sender() == (Sender{}) {
		return step, Sender{}
	}
	plain := reflect.New(reflect.TypeOf(step)).Elem()
	plain.Set(reflect.ValueOf(step))
	plain.FieldByName("Sender").SetZero()
	return plain.Interface().(conformance.Step), request.sender()
}

// MayOverlap reports whether a step can be judged while other requests are under way.
func MayOverlap(step conformance.Step) bool {
	switch step := step.(type) {
	case Publish, Purge, Delete, Get, Info, Pull, Ack, Nak, Term, Progress, Stepdown:
		return true
	case KV:
		return slices.Contains([]string{"put", "create", "update", "delete", "purge"}, step.Call)
	}
	return false
}

// Await waits for the requests that were sent with Async.
type Await struct{}

// Verb implements conformance.Step.
func (Await) Verb() string { return "await" }
