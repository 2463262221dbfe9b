// Package bisect finds the release at which a scenario starts or stops failing.
package bisect

import (
	"context"
	"fmt"
	"math"
	"slices"
)

const (
	// firstTries measure how often the bad release fails. A race that misses them
	// all gets mostTries.
	firstTries, mostTries = 8, 192
	// doubt is the chance that a release with the bug passes every one of its tries.
	doubt = 0.01
)

// Result is how some tries went on one release.
type Result struct {
	// Hits broke the rule, and Passes broke none.
	Hits, Passes int
	// Lacks says that the release has no such feature, and so no such bug.
	Lacks bool
	// Trouble says why some tries were neither, or why there were none.
	Trouble string
}

// Search looks between two releases.
type Search struct {
	// Releases go from the oldest to the newest. One end is good, and the other bad.
	Releases []string
	// ForFix says that the oldest is the bad one.
	ForFix bool
	// Play plays the scenario so many times. Its error ends the search.
	Play func(ctx context.Context, release string, tries int) (Result, error)
	// IsCheap says that a release has been built already.
	IsCheap func(release string) bool
	// Tell hears the verdict on each release.
	Tell func(release, verdict string)
}

// Run returns the first release that differs from the oldest. Those before it in
// the result could not be told, so the change may be in any of them.
func (s Search) Run(ctx context.Context) (first []string, err error) {
	low, high := 0, len(s.Releases)-1
	bad, good := s.Releases[high], s.Releases[low]
	if s.ForFix {
		bad, good = good, bad
	}
	tries, err := s.triesFor(ctx, bad)
	if err != nil {
		return nil, err
	}
	switch isBad, known, err := s.judge(ctx, good, tries); {
	case err != nil:
		return nil, err
	case isBad:
		return nil, fmt.Errorf("the scenario fails on %s too, which was given as good", good)
	case !known:
		s.Tell(good, "taken as good, since it was given so")
	}
	var unknown []int
	for at := s.next(low, high, unknown); at >= 0; at = s.next(low, high, unknown) {
		switch isBad, known, err := s.judge(ctx, s.Releases[at], tries); {
		case err != nil:
			return nil, err
		case !known:
			unknown = append(unknown, at)
		case isBad == s.ForFix:
			low = at
		default:
			high = at
		}
	}
	return s.Releases[low+1 : high+1], nil
}

// triesFor returns how many passes in a row show that a release lacks the bug.
func (s Search) triesFor(ctx context.Context, bad string) (int, error) {
	var result Result
	for _, tries := range []int{firstTries, mostTries} {
		var err error
		if result, err = s.Play(ctx, bad, tries); err != nil {
			return 0, err
		}
		if result.Hits > 0 {
			s.Tell(bad, fmt.Sprintf("bad, %d of %d tries failed", result.Hits, result.Hits+result.Passes))
			// The measured rate is itself uncertain, so a lower one is assumed.
			rate := float64(result.Hits) / float64(result.Hits+result.Passes+2) * 0.8
			return min(int(math.Ceil(math.Log(doubt)/math.Log(1-rate))), mostTries), nil
		}
		if result.Passes == 0 {
			return 0, fmt.Errorf("%s, which was given as bad: %s", bad, result.Trouble)
		}
	}
	return 0, fmt.Errorf("the scenario passes %d times on %s, which was given as bad", result.Passes, bad)
}

func (s Search) judge(ctx context.Context, release string, tries int) (isBad, known bool, err error) {
	result, err := s.Play(ctx, release, tries)
	switch {
	case err != nil:
		return false, false, err
	case result.Hits > 0:
		s.Tell(release, fmt.Sprintf("bad, %d of %d tries failed", result.Hits, result.Hits+result.Passes))
		return true, true, nil
	case result.Lacks:
		s.Tell(release, "good, since the scenario "+result.Trouble)
	case 2*result.Passes > tries:
		s.Tell(release, fmt.Sprintf("good, %d of %d tries passed", result.Passes, tries))
	default:
		s.Tell(release, "stepped over: "+result.Trouble)
		return false, false, nil
	}
	return false, true, nil
}

// next returns the release to try between two, or -1. One that is built is worth
// being off the middle by a quarter.
func (s Search) next(low, high int, unknown []int) int {
	best, least := -1, math.MaxInt
	for at := low + 1; at < high; at++ {
		cost := max(2*at-low-high, low+high-2*at)
		if s.IsCheap(s.Releases[at]) {
			cost -= (high-low)/2 + 1
		}
		if cost < least && !slices.Contains(unknown, at) {
			best, least = at, cost
		}
	}
	return best
}
