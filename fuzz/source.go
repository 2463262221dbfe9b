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
	// What a hardship brings out depends mostly on the order of the faults, which a batch shares.
	hardshipBatch = 6
	// The first batches on clusters have one fault and nothing that waits, if possible,
	// so that a short campaign hears of them. quickProbes of a skeleton tell that.
	quickBatches, quickProbes = 4, 8
	// skeletonTries and recipeTries bound the search for what the target can
	// play and the options allow.
	skeletonTries = 64
	recipeTries   = 16
	// A skeleton is given up if so many bodies in a row are of no use.
	hopelessTries = 256
)

// source produces one protocol's scenarios, a wave at a time. It learns from
// the reference alone, so that timing has no say in what comes next.
type source struct {
	generator *generate.Generator
	pool      *generate.Pool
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
	size := s.session.Info().BatchSize
	if cluster {
		size = min(size, clusterBatch)
		s.clusterWaves++
	}
	for tries := range skeletonTries {
		skeleton := generate.Skeleton{Seed: s.dice.NextUint64(), Cluster: cluster}
		quick := cluster && s.clusterWaves <= quickBatches && tries < skeletonTries*3/4
		if quick && !s.isQuick(skeleton) {
			continue
		}
		if batch := s.batch(skeleton, size); len(batch) > 0 {
			if s.barren[cluster] = 0; cluster && batch[0].scenario.Has(hardship) {
				batch = batch[:min(len(batch), hardshipBatch)]
			}
			return batch
		}
	}
	s.barren[cluster]++
	return nil
}

var hardship = conformance.Shape{"partition|pause|damage|power-loss|stop.power-loss"}

// slow scenarios wait for deliveries, copies or a node that does not answer.
var slow = conformance.Shape{"consumer|stream.name|publish.expect-last-id|server.nodes|partition|pause"}

func (s *source) isQuick(skeleton generate.Skeleton) bool {
	for range quickProbes {
		if probe := s.generator.Write(s.generator.Draw(s.dice, skeleton)); countFaults(probe) != 1 || probe.Has(slow) {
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
