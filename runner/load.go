package runner

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/all"
	"github.com/conform/conform/fixtures"
	"github.com/conform/conform/internal/lines"
	"github.com/conform/conform/reference/inprocess"
)

const scenarioExtension = ".scn"

// Protocols lists the protocols that the kit speaks.
func Protocols() []*conformance.Protocol { return slices.Clone(all.Protocols) }

// Load reads scenario files, and every .scn file below a folder. With no paths
// it returns the built-in suite.
func Load(paths ...string) ([]*conformance.Scenario, error) {
	if len(paths) == 0 {
		return fixtures.Scenarios()
	}
	var scenarios []*conformance.Scenario
	read, named := map[string]bool{}, map[string]bool{}
	for _, root := range paths {
		files, base, err := scenarioFiles(root)
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			if read[filepath.Clean(file)] {
				continue
			}
			scenario, err := loadFile(file)
			if err != nil {
				return nil, err
			}
			if scenario.Name = caseName(base, file, scenario.Protocol); named[scenario.Name] {
				scenario.Name = strings.TrimSuffix(filepath.ToSlash(filepath.Clean(file)), scenarioExtension)
			}
			read[filepath.Clean(file)], named[scenario.Name] = true, true
			scenarios = append(scenarios, scenario)
		}
	}
	return scenarios, nil
}

func loadFile(file string) (*conformance.Scenario, error) {
	data, err := lines.ReadFile(file)
	if err != nil {
		return nil, err
	}
	return conformance.Parse(file, data, all.Protocols...)
}

// scenarioFiles also returns the folder that their names are relative to.
func scenarioFiles(root string) (files []string, base string, err error) {
	info, err := os.Stat(root)
	if err != nil {
		return nil, "", err
	}
	if !info.IsDir() {
		return []string{root}, filepath.Dir(root), nil
	}
	// The separator makes the walk follow a root that is a link.
	err = filepath.WalkDir(root+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		// macOS leaves ._NAME beside the files that it copies.
		if err == nil && !entry.IsDir() && strings.EqualFold(filepath.Ext(path), scenarioExtension) && !strings.HasPrefix(entry.Name(), ".") {
			files = append(files, path)
		}
		return err
	})
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("%s: no %s files in this folder", root, scenarioExtension)
	}
	return files, root, err
}

// caseName starts at a folder named for the protocol if there is one, so that
// a file of the suite has one name however it is reached.
func caseName(base, file string, protocol *conformance.Protocol) string {
	name := "/" + filepath.ToSlash(filepath.Clean(file))
	if at := strings.LastIndex(name, "/"+protocol.Name+"/"); at >= 0 {
		name = name[at+1:]
	} else if relative, err := filepath.Rel(base, file); err == nil {
		name = filepath.ToSlash(relative)
	}
	if strings.EqualFold(filepath.Ext(name), scenarioExtension) {
		return name[:len(name)-len(scenarioExtension)]
	}
	return name
}

// isBuiltIn reports whether --run NAME selects this very scenario.
func isBuiltIn(scenario *conformance.Scenario) bool {
	suite, _ := fixtures.Scenarios()
	return slices.ContainsFunc(suite, func(builtIn *conformance.Scenario) bool {
		return builtIn.Name == scenario.Name && builtIn.String() == scenario.String()
	})
}

// LoadKnown reads a known-failure list from a file.
func LoadKnown(file string) (conformance.KnownFailures, error) {
	data, err := lines.ReadFile(file)
	if err != nil {
		return nil, err
	}
	list, err := conformance.ParseKnown(file, data, all.Protocols...)
	for _, entry := range list {
		if _, err := inprocess.New(inprocess.Options{Bugs: []string{entry.Bug}}); entry.Bug != "" && err != nil {
			return nil, fmt.Errorf("%s: %w", entry.Source, err)
		}
	}
	return list, err
}
