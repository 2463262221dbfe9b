package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/results"
)

// release is every playing of every scenario on one release.
type release struct {
	version string
	cases   []results.Case
}

// measureReleases runs several at once, since a run mostly waits for elections.
func measureReleases(ctx context.Context, scenarios []*conformance.Scenario, o options) ([]release, error) {
	var measured []release
	for _, version := range releases {
		if strings.Contains(version, o.only) {
			measured = append(measured, release{version: version})
		}
	}
	var mu sync.Mutex
	runs, ctx := errgroup.WithContext(ctx)
	runs.SetLimit(o.parallel)
	for round := 1; round <= o.rounds; round++ {
		for i := range measured {
			r := &measured[i]
			runs.Go(func() error {
				report, err := playRound(ctx, r.version, round, scenarios, o.reports)
				if err != nil {
					return err
				}
				log.Printf("%s, round %d: %d of %d failed, in %.0f s", r.version, round, report.Count(conformance.Fail), len(report.Cases), report.Seconds)
				mu.Lock()
				defer mu.Unlock()
				r.cases = append(r.cases, report.Cases...)
				return nil
			})
		}
	}
	return measured, runs.Wait()
}

func playRound(ctx context.Context, version string, round int, scenarios []*conformance.Scenario, keptIn string) (*results.Report, error) {
	name := "nats@v" + version
	if keptIn == "" {
		return play(ctx, name, nil, scenarios)
	}
	dir := filepath.Join(keptIn, fmt.Sprintf("%s-%d", version, round))
	kept, err := results.Read(dir)
	if errors.Is(err, fs.ErrNotExist) {
		kept, err = &results.Report{}, nil
	}
	if err != nil {
		return nil, err
	}
	lacking := slices.DeleteFunc(slices.Clone(scenarios), func(s *conformance.Scenario) bool {
		return slices.ContainsFunc(kept.Cases, func(c results.Case) bool { return c.Name == s.Name })
	})
	if len(lacking) == 0 {
		return kept, nil
	}
	report, err := play(ctx, name, nil, lacking)
	if err != nil {
		return nil, err
	}
	report.Cases = append(kept.Cases, report.Cases...)
	return report, results.Write(dir, report)
}
