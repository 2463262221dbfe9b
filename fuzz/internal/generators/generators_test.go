package generators

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/leanovate/gopter"
	"github.com/leanovate/gopter/prop"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/all"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/fuzz/internal/generate"
	"github.com/conform/conform/fuzz/internal/generate/dcpgen"
	"github.com/conform/conform/internal/lines"
)

func eachGenerator(t *testing.T, test func(*testing.T, *generate.Generator)) {
	for _, generator := range slices.Concat(All, Frames) {
		t.Run(generator.Protocol.Name, func(t *testing.T) { test(t, generator) })
	}
}

// featureOf counts an argument that many steps embed once.
func featureOf(step conformance.Step, field lines.Field) string {
	if len(field.Index) > 1 {
		return "any." + field.Name
	}
	return step.Verb() + "." + field.Name
}

func noteFeatures(seen map[string]bool, step conformance.Step) {
	seen[step.Verb()] = true
	for _, field := range lines.Fields(reflect.TypeOf(step)) {
		if values, given := field.Text(reflect.ValueOf(step)); given {
			seen[featureOf(step, field)] = true
			for value := range strings.SplitSeq(values, ",") {
				seen[featureOf(step, field)+":"+value] = true
			}
		}
	}
}

func TestEveryStepArgumentAndChoiceIsGenerated(t *testing.T) {
	eachGenerator(t, func(t *testing.T, g *generate.Generator) {
		// A generator leaves these to be understood.
		seen := map[string]bool{"bucket.type:persistent": true, "buckets.resolution:seqno": true, "stream.storage:file": true, "stream.discard:old": true,
			"refuse.status:temporary-failure": true, "lose.what:request": true}
		var features []string
		for _, kind := range g.Protocol.Kinds {
			if kind.Role == conformance.Expectation {
				continue
			}
			features = append(features, kind.Zero.Verb())
			for _, field := range lines.Fields(reflect.TypeOf(kind.Zero)) {
				features = append(features, featureOf(kind.Zero, field))
				for _, value := range field.OneOf {
					features = append(features, featureOf(kind.Zero, field)+":"+value)
				}
			}
		}
		dice := generate.NewDice(1)
		for draws := 0; draws < 20_000 && len(features) > 0; draws++ {
			for _, step := range g.Write(g.Draw(dice, generate.Skeleton{Seed: dice.NextUint64(), Cluster: dice.NextBool()})).Steps {
				noteFeatures(seen, step)
			}
			features = slices.DeleteFunc(features, func(feature string) bool { return seen[feature] })
		}
		if len(features) > 0 {
			t.Errorf("never generated: %s", features)
		}
	})
}

func TestGeneratedScenariosSurviveSaving(t *testing.T) {
	eachGenerator(t, func(t *testing.T, g *generate.Generator) {
		parameters := gopter.DefaultTestParametersWithSeed(1)
		parameters.MinSuccessfulTests = 200
		properties := gopter.NewProperties(parameters)
		properties.Property("it parses as itself", prop.ForAll(func(scenario *conformance.Scenario) (bool, error) {
			if len(scenario.Steps) == 0 {
				return true, nil
			}
			parsed, err := conformance.Parse("generated", []byte(scenario.String()), all.Protocols...)
			return err == nil && parsed.String() == scenario.String(), err
		}, g.Scenarios()))
		properties.TestingRun(t)
	})
}

func TestARecipeAlwaysGivesTheSameScenario(t *testing.T) {
	eachGenerator(t, func(t *testing.T, g *generate.Generator) {
		dice := generate.NewDice(2)
		for range 100 {
			recipe := g.Draw(dice, generate.Skeleton{Seed: dice.NextUint64(), Cluster: dice.NextBool()})
			first := g.Write(recipe).String()
			g.Write(g.Mutate(dice, recipe, recipe))
			if second := g.Write(recipe).String(); second != first {
				t.Fatalf("first:\n%s\nthen:\n%s", first, second)
			}
		}
	})
}

func TestMostScenariosOfASkeletonShareTheirFaults(t *testing.T) {
	eachGenerator(t, func(t *testing.T, g *generate.Generator) {
		const bodies = 50
		dice := generate.NewDice(3)
		for seed := range uint64(20) {
			counts, commonest := map[string]int{}, 0
			for range bodies {
				faults := target.Faults(g.Write(g.Draw(dice, generate.Skeleton{Seed: seed, Cluster: seed%2 == 0})))
				counts[faults]++
				commonest = max(commonest, counts[faults])
			}
			if commonest < bodies/2 {
				t.Errorf("skeleton %d: %v", seed, counts)
			}
		}
	})
}

func TestEveryDCPScenarioAsksForAStream(t *testing.T) {
	g, dice := dcpgen.Generator, generate.NewDice(4)
	for range 500 {
		if scenario := g.Write(g.Draw(dice, generate.Skeleton{Seed: dice.NextUint64()})); !scenario.Has(conformance.Shape{"stream"}) {
			t.Fatalf("this proves nothing:\n%s", scenario)
		}
	}
}
