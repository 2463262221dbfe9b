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
	unbatchedWave = 8
	// A wave ends with its slowest scenario, so it should fill a target's slots
	// several times over.
	turnsPerSlot = 3
	// A batching target gets some skeletons in a wave, each filling a batch. Small
	// batches mostly wait, so a wave on lone servers has more of them.
	loneWave                           = 800
	fewestSkeletons, mostLoneSkeletons = 4, 16
	clusterSkeletons                   = 2
	// The first wave on clusters is a trial, with small batches that have one
	// fault if possible, since a full batch takes long to say anything.
	trialSkeletons = 3
	trialBatch     = 40
	// A cluster's wave takes far longer than a lone server's, so it is rarer.
	// The first comes early, so that a short campaign has one.
	wavesPerClusterWave = 6
	firstClusterWave    = 2
	// skeletonTries and recipeTries bound the search for what the target can
	// play and the options allow.
	skeletonTries = 64
	recipeTries   = 16
	// A skeleton is given up if so many bodies in a row are of no use.
	hopelessTries = 256
)

// source produces one protocol's scenarios, a wave at a time. It learns only
// between waves, so that timing has no say in what comes next.
type source struct {
	generator *generate.Generator
	pool      *generate.Pool
	dice      generate.Dice
	waves     int
	// metCluster says that a wave on clusters has been made.
	metCluster bool

	session       *runner.Session
	with, without conformance.Shape
}

// specimen is a generated scenario and the way to make it again.
type specimen struct {
	recipe   generate.Recipe
	scenario *conformance.Scenario
	plan     target.Plan
}

// wave is empty only if hardly any scenario of the protocol is acceptable. The
// first on real clusters is a trial.
func (s *source) wave() (wave []specimen, trial bool) {
	s.waves++
	if s.session.Info().BatchSize == 1 {
		return s.loose(), false
	}
	cluster := !s.generator.Lone && s.waves%wavesPerClusterWave == firstClusterWave
	if wave = s.batches(cluster); len(wave) == 0 {
		cluster = !cluster
		wave = s.batches(cluster)
	}
	trial = cluster && !s.metCluster
	s.metCluster = s.metCluster || cluster
	return wave, trial
}

// loose gives each scenario a skeleton of its own.
func (s *source) loose() []specimen {
	size := max(unbatchedWave, turnsPerSlot*s.session.Info().Parallel)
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

func (s *source) batches(cluster bool) []specimen {
	size, trial := s.session.Info().BatchSize, cluster && !s.metCluster
	wanted := min(max(loneWave/size, fewestSkeletons), mostLoneSkeletons)
	switch {
	case trial:
		wanted, size = trialSkeletons, min(size, trialBatch)
	case cluster:
		wanted = clusterSkeletons
	}
	var wave []specimen
	for tries := 0; wanted > 0 && tries < skeletonTries; tries++ {
		batch := s.batch(generate.Skeleton{Seed: s.dice.NextUint64(), Cluster: cluster}, size)
		if len(batch) == 0 || trial && tries < skeletonTries/2 && countFaults(batch[0].scenario) != 1 {
			continue
		}
		wave, wanted = append(wave, batch...), wanted-1
	}
	return wave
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
