package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/runner"
)

// loadPaths returns the suite if there are none.
func loadPaths(paths []string) ([]*conformance.Scenario, error) {
	if slices.ContainsFunc(paths, func(path string) bool { return strings.Contains(path, "://") }) {
		return nil, errors.New("an address stands where a file belongs; put --target before it")
	}
	if at := slices.IndexFunc(paths, func(path string) bool { return strings.Contains(path, ".pcap") && !strings.HasSuffix(path, ".scn") }); at >= 0 {
		return nil, fmt.Errorf("%s is no scenario; to judge a capture, use conform check", paths[at])
	}
	return runner.Load(paths...)
}

// scenarios returns this shard's, and a digest of the names in all shards.
func (f *runFlags) scenarios(paths []string) (selected []*conformance.Scenario, digest string, err error) {
	all, err := loadPaths(paths)
	if err != nil {
		return nil, "", err
	}
	for i, glob := range slices.Concat(f.run, f.skip) {
		flag := "--run"
		if i >= len(f.run) {
			flag = "--skip"
		}
		if err := checkGlob(flag, glob, all); err != nil {
			return nil, "", err
		}
	}
	names, position := sha256.New(), 0
	for _, scenario := range all {
		named := func(glob string) bool { return selects(glob, scenario) }
		if (f.run == nil || slices.ContainsFunc(f.run, named)) && !slices.ContainsFunc(f.skip, named) {
			if f.shard.Holds(position) {
				selected = append(selected, scenario)
			}
			fmt.Fprintln(names, scenario.Name)
			position++
		}
	}
	if len(selected) == 0 {
		return nil, "", errors.New("nothing is selected: --skip and --shard leave no scenario")
	}
	return selected, fmt.Sprintf("%.4x", names.Sum(nil)), nil
}

// A glob that names a folder selects what is in it.
func selects(glob string, scenario *conformance.Scenario) bool {
	return glob == scenario.Name || doublestar.MatchUnvalidated(strings.TrimSuffix(glob, "/")+"/**", scenario.Name) ||
		doublestar.MatchUnvalidated(glob, scenario.Name)
}

// A glob that matches nothing is most likely a typing mistake.
func checkGlob(flag, glob string, scenarios []*conformance.Scenario) error {
	if !doublestar.ValidatePattern(glob) {
		return fmt.Errorf("%s: %q is not a valid glob", flag, glob)
	}
	var names []string
	for _, scenario := range scenarios {
		if selects(glob, scenario) {
			return nil
		}
		names = append(names, scenario.Protocol.Name, path.Dir(scenario.Name), scenario.Name)
	}
	return fmt.Errorf("%s matches nothing: %w\nconform list scenarios names the built-in ones", flag, text.Unknown("case", glob, names))
}
