package shrink

import (
	"reflect"
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/fuzz/internal/generate"
)

// edit changes steps in place. It removes one by leaving nil, and must cope
// with whatever other edits have left.
type edit func(steps []conformance.Step)

func together(edits ...edit) edit {
	return func(steps []conformance.Step) {
		for _, change := range edits {
			change(steps)
		}
	}
}

func remove(from, to int) edit {
	return func(steps []conformance.Step) { clear(steps[from:to]) }
}

// removals drops every step of a kind, then ever shorter runs of steps, the
// later ones first since nothing depends on them.
func removals(steps []conformance.Step) []edit {
	var edits []edit
	var verbs []string
	for _, step := range steps {
		if !slices.Contains(verbs, step.Verb()) {
			verbs = append(verbs, step.Verb())
			edits = append(edits, without(step.Verb()))
		}
	}
	for length := len(steps) / 2; length > 0; length /= 2 {
		for to := len(steps); to > 0; to -= length {
			edits = append(edits, remove(max(0, to-length), to))
		}
	}
	for at := range steps {
		edits = append(edits, together(remove(at, at+1), countDown(at+1, 1)))
	}
	return edits
}

// simplifications gives one argument a plainer value.
func simplifications(steps []conformance.Step) []edit {
	var edits []edit
	for _, argument := range argumentsOf(steps) {
		for _, value := range plainer(argument.Field, argument.in(steps)) {
			edits = append(edits, argument.set(value))
			if old := argument.in(steps); isNumber(old) && number(old) > 1 {
				edits = append(edits, together(argument.set(value), countDown(argument.step+1, number(old)-max(1, number(value)))))
			}
		}
	}
	return edits
}

// relocations simplifies a setting and, at the same time, every fault: one that
// names the third node stands in the way of a lone server.
func relocations(protocol *conformance.Protocol, steps []conformance.Step) []edit {
	var edits []edit
	faults := plainFaults(protocol, steps)
	for _, argument := range argumentsOf(steps) {
		if faults != nil && protocol.RoleOf(steps[argument.step]) == conformance.Setting && !argument.Required {
			edits = append(edits, together(together(faults...), argument.set(reflect.Zero(argument.in(steps).Type()))))
		}
	}
	return edits
}

func plainFaults(protocol *conformance.Protocol, steps []conformance.Step) (edits []edit) {
	for _, argument := range argumentsOf(steps) {
		if protocol.RoleOf(steps[argument.step]) == conformance.Fault && argument.OneOf != nil && argument.in(steps).Kind() == reflect.String {
			edits = append(edits, argument.set(reflect.ValueOf(argument.OneOf[0])))
		}
	}
	return edits
}

// countDown lowers the numbers in later steps, which may be positions that
// counted a write that is now gone.
func countDown(from int, by uint64) edit {
	return func(steps []conformance.Step) {
		for _, argument := range argumentsOf(steps) {
			if old := argument.in(steps); argument.step >= from && isNumber(old) && number(old) >= by+max(1, argument.Min) {
				argument.set(withNumber(old, number(old)-by))(steps)
			}
		}
	}
}

// renamings replaces a name, such as a key or a subject, with another that the
// same argument has elsewhere: everywhere at once, or in one place.
func renamings(steps []conformance.Step) []edit {
	var names []argument
	for _, argument := range argumentsOf(steps) {
		if argument.in(steps).Kind() == reflect.String && argument.OneOf == nil {
			names = append(names, argument)
		}
	}
	var everywhere, once []edit
	seen := map[[2]string]bool{}
	for _, argument := range names {
		var offered []string
		for _, other := range names {
			old, name := argument.in(steps).String(), other.in(steps).String()
			if other.Name != argument.Name || name == old || slices.Contains(offered, name) {
				continue
			}
			offered = append(offered, name)
			once = append(once, argument.set(reflect.ValueOf(name)))
			if pair := [2]string{old, name}; !seen[pair] {
				seen[pair] = true
				everywhere = append(everywhere, rename(map[string]string{old: name}), rename(map[string]string{old: name, name: old}))
			}
		}
	}
	return append(everywhere, once...)
}

func rename(names map[string]string) edit {
	return func(steps []conformance.Step) {
		for _, argument := range argumentsOf(steps) {
			if old := argument.in(steps); old.Kind() == reflect.String && argument.OneOf == nil && names[old.String()] != "" {
				argument.set(reflect.ValueOf(names[old.String()]))(steps)
			}
		}
	}
}

// subsets keeps a random share of the actions, and so stays in the same batch.
func subsets(dice generate.Dice, protocol *conformance.Protocol, steps []conformance.Step, count int) []edit {
	var edits []edit
	for range count {
		var drops []edit
		eighths := dice.Between(2, 6)
		for at, step := range steps {
			if step != nil && protocol.RoleOf(step) == conformance.Action && dice.Below(8) < eighths {
				drops = append(drops, remove(at, at+1))
			}
		}
		edits = append(edits, together(drops...))
	}
	return edits
}

// pairs removes a step along with a second change, for steps that only go
// together, such as a pause and its resume. There are many, so a long scenario
// gets none.
func pairs(steps []conformance.Step) []edit {
	const longest = 24
	if len(steps) > longest {
		return nil
	}
	var edits []edit
	seconds := slices.Concat(renamings(steps), simplifications(steps))
	for at := range steps {
		for other := range at {
			edits = append(edits, together(remove(other, other+1), remove(at, at+1)))
		}
		for _, second := range seconds {
			edits = append(edits, together(second, remove(at, at+1)))
		}
	}
	return edits
}

// swaps exchanges neighbours, which may free a step for removal.
func swaps(steps []conformance.Step) []edit {
	var edits []edit
	for at := 1; at < len(steps); at++ {
		edits = append(edits, func(steps []conformance.Step) { steps[at-1], steps[at] = steps[at], steps[at-1] })
	}
	return edits
}
