package target

import (
	"slices"
	"strings"
)

// Need is something that a scenario asks of a target, in words that can follow
// "needs". Each driver names its own, and works out which a scenario has.
type Need string

// Needs is what a scenario asks for, or what a target offers.
type Needs []Need

// Has reports whether a need is among them.
func (n Needs) Has(need Need) bool { return slices.Contains(n, need) }

// With adds a need if a condition holds.
func (n Needs) With(need Need, when bool) Needs {
	if !when || n.Has(need) {
		return n
	}
	return append(slices.Clip(n), need)
}

// Unmet says what is not on offer, as a reason to skip, or returns "". So a
// target that has never heard of a need skips the scenarios that have it.
func (n Needs) Unmet(offers Needs) string {
	var missing []string
	for _, need := range n {
		if !offers.Has(need) {
			missing = append(missing, string(need))
		}
	}
	if missing == nil {
		return ""
	}
	return "needs " + strings.Join(missing, "; ")
}
