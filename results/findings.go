package results

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/conform/conform/internal/text"
)

const (
	findingsFolder = "findings"
	longestSlug    = 80
)

var (
	// findingPath matches what saveFindings writes. Any other path in a report
	// is neither linked, copied nor removed.
	findingPath = regexp.MustCompile(`^` + findingsFolder + `/[a-z0-9][a-z0-9._-]*\.(scn|pcap|record|tar\.gz)$`)
	notInSlug   = regexp.MustCompile(`[^a-z0-9.]+`)
)

func saveFindings(dir string, report *Report) error {
	taken := map[string]bool{}
	for i := range report.Cases {
		c := &report.Cases[i]
		if c.File != "" && strings.Contains(c.Replay, path.Base(c.File)) {
			c.Replay = "" // it names a file that is about to move
		}
		c.File, c.Capture, c.Record, c.Servers = "", "", "", ""
		if len(c.Findings) == 0 {
			continue
		}
		stem := uniqueStem(c, taken)
		if err := saveScenario(dir, stem+".scn", c, report.target(c.Target)); err != nil {
			return err
		}
		err := errors.Join(
			attach(dir, stem+".pcap", &c.Capture, &c.CaptureSource),
			attach(dir, stem+".record", &c.Record, &c.RecordSource),
			attach(dir, stem+".servers.tar.gz", &c.Servers, &c.ServersSource),
		)
		if err != nil {
			return err
		}
	}
	return nil
}

// uniqueStem names a case's files so that they are legal and distinct on every
// file system, including those that ignore letter case.
func uniqueStem(c *Case, taken map[string]bool) string {
	base := findingsFolder + "/" + slug(strings.TrimSuffix(c.Name, ".scn")) + "_" + slug(c.Target)
	stem := base
	for n := 2; taken[stem]; n++ {
		stem = fmt.Sprintf("%s_%d", base, n)
	}
	taken[stem] = true
	return stem
}

// slug keeps the end of a long name, which is where paths differ.
func slug(name string) string {
	plain := notInSlug.ReplaceAllString(strings.ToLower(name), "-")
	plain = strings.Trim(plain[max(0, len(plain)-longestSlug):], "-.")
	if plain == "" {
		return "unnamed"
	}
	return plain
}

func saveScenario(dir, file string, c *Case, target Target) error {
	if c.Scenario == "" {
		return nil
	}
	c.File = file
	saved := filepath.Join(dir, file)
	if c.Replay == "" {
		if strings.HasPrefix(saved, "-") {
			saved = "./" + saved
		}
		run := []string{"conform", "run", "--target", cmp.Or(target.Given, target.Name)}
		c.Replay = text.Command(slices.Concat(run, target.Flags, []string{filepath.ToSlash(saved)})...)
	}
	return writeFile(saved, strings.NewReader(c.Scenario))
}

// attach copies a case's file to its place, if it has one, and names it there.
func attach(dir, file string, name, source *string) error {
	if *source == "" {
		return nil
	}
	content, err := os.Open(*source)
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	saved := filepath.Join(dir, file)
	if !sameFile(*source, saved) {
		if err := writeFile(saved, content); err != nil {
			return err
		}
	}
	*name, *source = file, saved
	return nil
}

func removeStale(dir string, replaced, current *Report) error {
	kept := map[string]bool{}
	for _, c := range current.Cases {
		if c.Source != "" && sameFile(filepath.Dir(c.Source), filepath.Join(dir, findingsFolder)) {
			return nil
		}
		kept[c.File], kept[c.Capture], kept[c.Record], kept[c.Servers] = true, true, true, true
	}
	for _, c := range replaced.Cases {
		if !findingPath.MatchString(c.File) || !holds(filepath.Join(dir, c.File), c.Scenario) {
			continue
		}
		for _, file := range []string{c.File, c.Capture, c.Record, c.Servers} {
			if kept[file] || !findingPath.MatchString(file) {
				continue
			}
			if err := os.Remove(filepath.Join(dir, file)); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return nil
}

func holds(path, content string) bool {
	data, err := os.ReadFile(path)
	return err == nil && string(data) == content
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
