package conformance

import (
	"iter"
	"reflect"
	"slices"
	"strings"

	"github.com/conform/conform/internal/lines"
	"github.com/conform/conform/internal/text"
)

// Shape is what findings of one bug have in common. Each feature is a verb
// ("purge"), an argument ("purge.keep") or a value ("stream.storage:memory"),
// or a choice of these ("crash|stop.kill").
type Shape []string

// Alternatives returns the plain features of which a feature asks for any one.
func Alternatives(feature string) iter.Seq[string] { return strings.SplitSeq(feature, "|") }

// Shape returns the scenario's settings and step kinds, sorted.
func (s *Scenario) Shape() Shape {
	var shape Shape
	for _, step := range s.Steps {
		switch s.Protocol.RoleOf(step) {
		case Setting:
			eachArgument(step, func(field lines.Field, name, value string) {
				if field.OneOf != nil {
					name += ":" + value
				}
				shape = append(shape, name)
			})
		case Action, Fault:
			shape = append(shape, KindFeature(step))
		case Expectation:
		}
	}
	slices.Sort(shape)
	return slices.Compact(shape)
}

// KindFeature is the feature that stands for a step: its verb, and its class if
// it has one.
func KindFeature(step Step) string {
	if classified, ok := step.(Classified); ok {
		return step.Verb() + ":" + classified.Class()
	}
	return step.Verb()
}

// Has reports whether the scenario has every feature of a shape.
func (s *Scenario) Has(shape Shape) bool {
	return !slices.ContainsFunc(shape, func(feature string) bool { return !s.hasFeature(feature) })
}

func (s *Scenario) hasFeature(feature string) bool {
	for plain := range Alternatives(feature) {
		if slices.ContainsFunc(s.Steps, func(step Step) bool { return stepHas(step, plain) }) {
			return true
		}
	}
	return false
}

func stepHas(step Step, plain string) (has bool) {
	if !strings.HasPrefix(plain, step.Verb()) {
		return false
	}
	if plain == step.Verb() || plain == KindFeature(step) {
		return true
	}
	eachArgument(step, func(_ lines.Field, name, value string) { has = has || plain == name || plain == name+":"+value })
	return has
}

// VetShape refuses a shape with a feature that no step has, and puts its
// keywords into lower case.
func (p *Protocol) VetShape(shape Shape) error {
	var names []string
	choices := map[string][]string{}
	for _, kind := range p.Kinds {
		names = append(names, kind.Zero.Verb())
		for _, field := range lines.Fields(reflect.TypeOf(kind.Zero)) {
			name := kind.Zero.Verb() + "." + field.Name
			names, choices[name] = append(names, name), field.OneOf
		}
	}
	for i, feature := range shape {
		var vetted []string
		for plain := range Alternatives(feature) {
			name, value, hasValue := strings.Cut(plain, ":")
			if name = strings.ToLower(name); !slices.Contains(names, name) {
				return text.Unknown("step or argument", name, names)
			}
			if hasValue && choices[name] != nil {
				if value = strings.ToLower(value); !slices.Contains(choices[name], value) {
					return text.Unknown("value of "+name, value, choices[name])
				}
			}
			if hasValue {
				name += ":" + value
			}
			vetted = append(vetted, name)
		}
		shape[i] = strings.Join(vetted, "|")
	}
	return nil
}

func eachArgument(step Step, visit func(field lines.Field, name, value string)) {
	in := reflect.ValueOf(step)
	for _, field := range lines.Fields(in.Type()) {
		if value, given := field.Text(in); given {
			visit(field, step.Verb()+"."+field.Name, value)
		}
	}
}
