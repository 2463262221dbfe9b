package fuzz

import (
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/fuzz/internal/generate"
	"github.com/conform/conform/runner"
)

// The sizes of waves are constants, since the scenarios must not depend on the
// number of cores.
const (
	inProcessWave = 128
	// A stream costs a cluster ten times what it costs a lone server, and more in
	// a large batch. Waves take turns between the two.
	clusterBatch = 50
	// More bodies around the same hardship seldom bring out more.
	hardshipBatch = 6
	// The first batches on clusters are small, and have one fault and nothing that can come
	// later, so that a short campaign hears of them. quickProbes of a skeleton tell that.
	quickBatches, quickBatch, quickProbes = 4, 20, 8
	// The tries bound the search for what the target can
	// play and the options allow.
	skeletonTries = 64
	quickTries    = 512
	recipeTries   = 16
	// A skeleton is given up if so many bodies in a row are of no use.
	hopelessTries = 256
)

// source produces one protocol's scenarios, a wave at a time. It learns from
// the reference alone, so that timing has no say in what comes next.
type source struct {
	generator *generate.Generator
	pool      *generate.Pool
	screen    screen
	dice      generate.Dice
	waves     int
	// clusterWaves counts those on clusters, and barren the tries in a row that gave
	// no wave for a cluster, or for a lone server.
	clusterWaves int
	barren       map[bool]int

	session       *runner.Session
	with, without conformance.Shape
}

// specimen is a generated scenario and the way to make it again.
type specimen struct {
	recipe   generate.Recipe
	scenario *conformance.Scenario
	plan     target.Plan
}

// wave is empty only if hardly any scenario of the protocol is acceptable.
func (s *source) wave() []specimen {
	s.waves++
	if s.session.Info().BatchSize == 1 {
		return s.loose()
	}
	cluster := !s.generator.Lone && s.waves%2 == 1
	if s.barren[cluster] > s.barren[!cluster] {
		cluster = !cluster
	}
	if wave := s.anyBatch(cluster); len(wave) > 0 {
		return wave
	}
	return s.anyBatch(!cluster)
}

// loose gives each scenario a skeleton of its own.
func (s *source) loose() []specimen {
	size := 1
	if s.session.Info().Deterministic {
		size = inProcessWave
	}
	var wave []specimen
	for tries := 0; len(wave) < size && tries < (size+skeletonTries)*recipeTries; tries++ {
		skeleton := generate.Skeleton{Seed: s.dice.NextUint64(), Cluster: s.dice.NextBool()}
		if next, ok := s.write(s.pool.Next(s.dice, skeleton)); ok {
			wave = append(wave, next)
		}
	}
	return wave
}

func (s *source) anyBatch(cluster bool) []specimen {
	if cluster {
		s.clusterWaves++
	}
	for tries := range skeletonTries {
		var batch []specimen
		if cluster {
			batch = s.clusterBatch(s.clusterWaves <= quickBatches && tries < skeletonTries/2)
		} else {
			batch = s.batch(generate.Skeleton{Seed: s.dice.NextUint64()}, s.session.Info().BatchSize)
		}
		if len(batch) > 0 {
			s.barren[cluster] = 0
			return batch
		}
	}
	s.barren[cluster]++
	return nil
}

func (s *source) clusterBatch(quick bool) []specimen {
	skeleton := generate.Skeleton{Seed: s.dice.NextUint64(), Cluster: true}
	for tries := 0; quick && tries < quickTries && !s.isQuick(skeleton); tries++ {
		skeleton.Seed = s.dice.NextUint64()
	}
	probe, size := s.probe(skeleton), min(s.session.Info().BatchSize, clusterBatch)
	if s.generator.Hardship != nil && probe.Has(s.generator.Hardship) {
		size = min(size, hardshipBatch)
	}
	candidates := s.batch(skeleton, size*candidatesPerPlace)
	// What is left of a skeleton whose faults the target lacks is not worth a cluster.
	if len(candidates) == 0 || countFaults(candidates[0].scenario) < countFaults(probe) {
		return nil
	}
	if size = (len(candidates) + candidatesPerPlace - 1) / candidatesPerPlace; quick {
		size = min(size, quickBatch)
	}
	return s.screen.choose(candidates, size)
}

func (s *source) probe(skeleton generate.Skeleton) *conformance.Scenario {
	return s.generator.Write(s.generator.Draw(s.dice, skeleton))
}

func (s *source) isQuick(skeleton generate.Skeleton) bool {
	for range quickProbes {
		if probe := s.probe(skeleton); countFaults(probe) != 1 || s.generator.Later != nil && probe.Has(s.generator.Later) {
			return false
		}
	}
	return true
}

func countFaults(scenario *conformance.Scenario) (faults int) {
	for _, step := range scenario.Steps {
		if scenario.Protocol.RoleOf(step) == conformance.Fault {
			faults++
		}
	}
	return faults
}

// batch draws bodies around one skeleton until those of one plan fill a batch.
// The few whose bodies changed the plan are dropped: each would cost a restart.
func (s *source) batch(skeleton generate.Skeleton, size int) []specimen {
	byPlan := map[string][]specimen{}
	var fullest []specimen
	for tries := 0; trialsOf(fullest) < size && tries < size*recipeTries; tries++ {
		recipe := s.pool.Next(s.dice, skeleton)
		recipe.Skeleton = skeleton
		if next, ok := s.write(recipe); ok {
			key := next.plan.Batch
			if byPlan[key] = append(byPlan[key], next); len(byPlan[key]) > len(fullest) {
				fullest = byPlan[key]
			}
		} else if fullest == nil && tries >= hopelessTries {
			break
		}
	}
	return fullest
}

// trialsOf counts a race once for each attempt at it.
func trialsOf(batch []specimen) int {
	if len(batch) == 0 {
		return 0
	}
	return len(batch) * max(batch[0].plan.Attempts, 1)
}

func (s *source) write(recipe generate.Recipe) (specimen, bool) {
	scenario := s.generator.Write(recipe)
	has := func(feature string) bool { return scenario.Has(conformance.Shape{feature}) }
	if len(scenario.Steps) == 0 || len(s.with) > 0 && !scenario.Has(s.with) || slices.ContainsFunc(s.without, has) {
		return specimen{}, false
	}
	plan := s.session.Plan(scenario)
	return specimen{recipe, scenario, plan}, plan.Skip == ""
}
