package conformance

import (
	"reflect"
	"strings"

	"github.com/conform/conform/internal/lines"
)

// Scenario is a list of steps for one protocol: written, generated or shrunk.
type Scenario struct {
	// Name is a slash-separated path, such as jetstream/purge/by-subject.
	Name string
	// File is where it was read from, if anywhere.
	File string
	// Story holds the comment lines that open the file.
	Story    []string
	Protocol *Protocol
	Steps    []Step

	// source has an entry for each step of a parsed scenario.
	source   []lines.Line
	trailing []string
}

// With returns a scenario that differs in its steps and has no source file.
func (s *Scenario) With(steps []Step) *Scenario {
	return &Scenario{Name: s.Name, Protocol: s.Protocol, Steps: steps}
}

// Line returns the line of a step in the scenario's file, or in its printed
// form if it has no file.
func (s *Scenario) Line(step int) int {
	if step < len(s.source) {
		return s.source[step].Number
	}
	return s.PrintedLine(step)
}

// PrintedLine returns the line of a step in what String prints.
func (s *Scenario) PrintedLine(step int) int {
	line := len(s.Story) + 2 + step
	for _, source := range s.source[:min(step+1, len(s.source))] {
		line += len(source.Above)
	}
	return line
}

// String prints the scenario in the .scn format, comments included.
func (s *Scenario) String() string {
	var out strings.Builder
	comment := func(texts []string) {
		for _, text := range texts {
			out.WriteString(strings.TrimRight("# "+lineBreaks.Replace(text), " ") + "\n")
		}
	}
	comment(s.Story)
	out.WriteString("protocol " + s.Protocol.Name + "\n")
	for i, step := range s.Steps {
		var source lines.Line
		if i < len(s.source) {
			source = s.source[i]
		}
		comment(source.Above)
		out.WriteString(FormatStep(step))
		if source.Beside != "" {
			out.WriteString("  # " + source.Beside)
		}
		out.WriteByte('\n')
	}
	comment(s.trailing)
	return out.String()
}

// A break in a story would turn the rest of it into a step.
var lineBreaks = strings.NewReplacer("\n", " ", "\r", " ")

// FormatStep prints one step as its line.
func FormatStep(step Step) string {
	return lines.Format(step.Verb(), reflect.ValueOf(step))
}
