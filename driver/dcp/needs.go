package dcp

import (
	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/driver/target"
)

// NeedsOf says what a scenario needs: features of a server, and faults.
func NeedsOf(scenario *conformance.Scenario) target.Needs {
	needs := Features(dcp.Needs(scenario))
	for _, step := range scenario.Steps {
		if f, ok := faults[step.Verb()]; ok {
			needs = needs.With(f.need, true)
		}
	}
	return needs
}

// Features returns the needs that a server of some capabilities meets. Whether
// it can be given a fault is for its target to say.
func Features(capabilities dcp.Capabilities) (features target.Needs) {
	capabilities &^= dcp.Evicting | dcp.Purging | dcp.DroppingCursors | dcp.Hooks
	for one := dcp.Capabilities(1); one != 0; one <<= 1 {
		if capabilities.Has(one) {
			features = append(features, target.Need(one.String()))
		}
	}
	return features
}

func (s Site) offers() target.Needs {
	offers := Features(s.Offers)
	for _, f := range faults {
		offers = offers.With(f.need, f.offeredBy(s))
	}
	return offers
}
