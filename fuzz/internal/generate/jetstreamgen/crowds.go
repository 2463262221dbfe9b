package jetstreamgen

import (
	"reflect"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/fuzz/internal/generate"
)

var nodeWords = []string{"n1", "n2", "n3", "n4", "n5", jetstream.Leader, jetstream.Follower}

// sentByAnother returns a step that is no request as it is.
func sentByAnother(d *generate.Draft, step conformance.Step) conformance.Step {
	sent := reflect.New(reflect.TypeOf(step)).Elem()
	sent.Set(reflect.ValueOf(step))
	if field := sent.FieldByName("Sender"); field.IsValid() {
		field.Set(reflect.ValueOf(jetstream.Sender{
			Client: generate.Pick(d, "", "x", "y", "z"), Async: jetstream.MayOverlap(step) && !d.OneIn(4),
			Via: generate.Maybe(d, 6, generate.Pick(d, nodeWords...)),
		}))
	}
	return sent.Interface().(conformance.Step)
}

func (s *scene) await(d *generate.Draft) {
	if s.streams[0].crowded {
		d.Add(jetstream.Await{})
	}
}

func (s *scene) replace(d *generate.Draft) {
	// A role always has a replica to take.
	node := generate.Pick(d, jetstream.Leader, jetstream.Follower)
	if d.OneIn(3) {
		node = generate.Pick(d, nodeWords...)
	}
	s.pick(d).add(d, jetstream.Replace{Node: node})
}
