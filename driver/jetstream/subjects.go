package jetstream

import (
	"cmp"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
)

// The judge sees a subject without the prefix of its stream. A stream with sources
// holds those of several, so there it starts with the name of its origin, and a
// scenario's filter covers that subject from any origin.

const anyOrigin = "*."

func (s stream) label() string { return cmp.Or(s.settings.Name, "main") }

// absolute takes a subject or filter as the judge sees it.
func (s stream) absolute(filter string) string {
	switch rest, isAny := strings.CutPrefix(filter, anyOrigin); {
	case filter == "":
		return ""
	case s.settings.Sources == "":
		return s.prefix + filter
	case isAny:
		return strings.Repeat(anyOrigin, strings.Count(s.prefix, ".")) + rest
	}
	return s.prefix + strings.TrimPrefix(filter, s.label()+".")
}

func (s stream) relative(subject string) string {
	if s.settings.Sources != "" {
		for _, origin := range s.kin.sites {
			if rest, ok := strings.CutPrefix(subject, origin.stream.prefix); ok {
				return origin.stream.label() + "." + rest
			}
		}
	}
	if rest, ok := strings.CutPrefix(subject, s.prefix); ok || subject == "" {
		return rest
	}
	return subject + " (outside the stream)"
}

// local puts a step's subjects into the judge's terms.
func (s stream) local(step conformance.Step) conformance.Step {
	if s.settings.Sources == "" {
		return step
	}
	widen := func(filter string) string {
		if filter == "" {
			return ""
		}
		return anyOrigin + filter
	}
	switch step := step.(type) {
	case js.Publish:
		step.Subject, step.ExpectSubject = s.label()+"."+step.Subject, widen(step.ExpectSubject)
		return step
	case js.Purge:
		step.Filter = widen(step.Filter)
		return step
	case js.Get:
		step.Last, step.Next = widen(step.Last), widen(step.Next)
		return step
	case js.Info:
		step.Subjects = widen(step.Subjects)
		return step
	case js.Consumer:
		step.Filter = slices.Clone(step.Filter)
		for i, filter := range step.Filter {
			step.Filter[i] = widen(filter)
		}
		return step
	}
	return step
}
