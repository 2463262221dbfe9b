package shrink

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/lines"
)

// size orders scenarios. Each edit must lower it, so shrinking ends, and
// findings of one bug drift toward one text.
type size struct {
	steps, arguments int
	// choices sums the places of the values in their oneof lists.
	choices int
	// kinds lists the place of each step's kind in its protocol.
	kinds []int
}

func sizeOf(scenario *conformance.Scenario) size {
	total := size{steps: len(scenario.Steps)}
	for _, step := range scenario.Steps {
		total.kinds = append(total.kinds, slices.IndexFunc(scenario.Protocol.Kinds, func(kind conformance.StepKind) bool {
			return kind.Zero.Verb() == step.Verb()
		}))
		value := reflect.ValueOf(step)
		for _, field := range lines.Fields(value.Type()) {
			if text, given := field.Text(value); given {
				total.arguments++
				total.choices += max(0, slices.Index(field.OneOf, text))
			}
		}
	}
	return total
}

func (c candidate) compare(other candidate) int {
	return cmp.Or(
		cmp.Compare(c.size.steps, other.size.steps),
		cmp.Compare(c.size.arguments, other.size.arguments),
		cmp.Compare(c.size.choices, other.size.choices),
		slices.Compare(c.size.kinds, other.size.kinds),
		cmp.Compare(len(c.text), len(other.text)),
		strings.Compare(c.text, other.text),
	)
}

func (c candidate) smallerThan(other candidate) bool { return c.compare(other) < 0 }
