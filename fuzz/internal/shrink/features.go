package shrink

import (
	"reflect"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/lines"
)

// Essence returns the features that a shrunk scenario has in common with others
// that show its bug: its settings, and its steps with the names of their optional
// arguments. One way of taking a node down stands for any, and a count for
// repeating a step.
func Essence(scenario *conformance.Scenario) (essence conformance.Shape) {
	var outages []string
	for _, kind := range scenario.Protocol.Kinds {
		namesNode := func(field lines.Field) bool { return field.Name == "node" }
		if kind.Role == conformance.Fault && slices.ContainsFunc(lines.Fields(reflect.TypeOf(kind.Zero)), namesNode) {
			outages = append(outages, kind.Zero.Verb())
		}
	}
	for at, step := range scenario.Steps {
		switch role := scenario.Protocol.RoleOf(step); {
		case slices.Contains(outages, step.Verb()):
			essence = append(essence, strings.Join(outages, "|"))
			continue
		case role != conformance.Setting:
			essence = append(essence, conformance.KindFeature(step))
		}
		for _, argument := range argumentsOf(scenario.Steps[at : at+1]) {
			value, _ := argument.Text(reflect.ValueOf(step))
			switch name := step.Verb() + "." + argument.Name; {
			case argument.OneOf != nil:
				essence = append(essence, name+":"+value)
			case !argument.Required && argument.Name != "count":
				essence = append(essence, name)
			}
		}
	}
	slices.Sort(essence)
	return slices.Compact(essence)
}

// Without returns the scenario less some features of a conformance.Shape. A step
// goes whole if it cannot do without the argument. A fault whose node is gone
// moves to the first.
func Without(scenario *conformance.Scenario, features ...string) *conformance.Scenario {
	steps := slices.Clone(scenario.Steps)
	for _, feature := range features {
		for plain := range conformance.Alternatives(feature) {
			without(plain)(steps)
		}
	}
	moved := slices.Clone(steps)
	together(plainFaults(scenario.Protocol, moved)...)(moved)
	inPlace, relocated := vetted(scenario, steps), vetted(scenario, moved)
	if len(relocated.Steps) > len(inPlace.Steps) {
		return relocated
	}
	return inPlace
}

func without(feature string) edit {
	name, wanted, byValue := strings.Cut(feature, ":")
	verb, name, byArgument := strings.Cut(name, ".")
	return func(steps []conformance.Step) {
		for at, step := range steps {
			if step == nil || step.Verb() != verb {
				continue
			}
			if !byArgument {
				if !byValue || conformance.KindFeature(step) == feature {
					steps[at] = nil
				}
				continue
			}
			value := reflect.ValueOf(step)
			for _, field := range lines.Fields(value.Type()) {
				switch text, _ := field.Text(value); {
				case field.Name != name || byValue && text != wanted:
				case field.Required:
					steps[at] = nil
				default:
					argument{field, at, value.Type()}.set(reflect.Zero(value.FieldByIndex(field.Index).Type()))(steps)
				}
			}
		}
	}
}
