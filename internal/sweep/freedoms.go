package sweep

import (
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
)

// Freedom says that any of the changes to any of the messages may go unnoticed.
// A * in a name stands for any text without a slash.
type Freedom struct{ Messages, Changes []string }

const tableHeader = "| Message | Change | Why it is free |"

var quoted = regexp.MustCompile("`([^`]+)`")

// ReadFreedoms reads the table of a Markdown page that is headed
//
//	| Message | Change | Why it is free |
//
// The names are what stands in backquotes in a row's first two cells.
func ReadFreedoms(page string) ([]Freedom, error) {
	content, err := os.ReadFile(page)
	if err != nil {
		return nil, err
	}
	lines := strings.Split(strings.ReplaceAll(string(content), "\r", ""), "\n")
	header := slices.Index(lines, tableHeader)
	if header < 0 {
		return nil, fmt.Errorf("%s has no table headed %q", page, tableHeader)
	}
	var freedoms []Freedom
	for i := header + 2; i < len(lines) && strings.HasPrefix(lines[i], "|"); i++ {
		cells := append(strings.SplitN(lines[i], "|", 4), "", "")
		freedom := Freedom{namesIn(cells[1]), namesIn(cells[2])}
		if freedom.Messages == nil || freedom.Changes == nil || strings.Trim(cells[3], "| ") == "" {
			return nil, fmt.Errorf("%s:%d: a freedom needs a `message`, a `change` and a reason", page, i+1)
		}
		freedoms = append(freedoms, freedom)
	}
	return freedoms, nil
}

func namesIn(cell string) (names []string) {
	for _, match := range quoted.FindAllStringSubmatch(cell, -1) {
		names = append(names, match[1])
	}
	return names
}

func (f Freedom) excuses(change Change) bool {
	return anyMatches(f.Messages, change.Message) && anyMatches(f.Changes, change.What)
}

func anyMatches(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matches, _ := path.Match(pattern, name)
		return matches || pattern == name
	})
}

// parts narrows a freedom to each of its names in turn.
func (f Freedom) parts() (parts []Freedom) {
	for _, message := range f.Messages {
		parts = append(parts, Freedom{[]string{message}, f.Changes})
	}
	if len(f.Changes) > 1 {
		for _, change := range f.Changes {
			parts = append(parts, Freedom{f.Messages, []string{change}})
		}
	}
	return parts
}
