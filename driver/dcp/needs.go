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
		needs = needs.With(Manager, needsManager(step))
	}
	return needs
}

func needsManager(step conformance.Step) bool {
	switch step := step.(type) {
	case dcp.Set:
		return step.Durable != ""
	case dcp.Delete:
		return step.Durable != ""
	case dcp.CreateScope:
		return step.ID != 0
	case dcp.CreateCollection:
		return step.ID != 0 || step.Expires
	case dcp.ModifyCollection, dcp.Eject:
		return true
	}
	return false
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
	offers := Features(s.Offers).With(Manager, hooked(s))
	for _, f := range faults {
		offers = offers.With(f.need, f.offeredBy(s))
	}
	return offers
}
