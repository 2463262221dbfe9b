package xdcr

import (
	"errors"
	"testing"
)

func TestStrongestRuleDecidesTheDestination(t *testing.T) {
	settings := Settings{ExplicitMapping: true, MappingRules: map[string]string{
		"s": "t", "s.moved": "u.v", "s.kept": "", "off": "", "off.on": "u.w",
	}}
	for from, want := range map[string]string{
		"s.c": "t.c", "s.moved": "u.v", "s.kept": "", "off.c": "", "off.on": "u.w", "other.c": "",
	} {
		if got := settings.destination(from); got != want {
			t.Errorf("%s goes to %q, want %q", from, got, want)
		}
	}
}

func TestBadSettingsAreRefusedByName(t *testing.T) {
	r := newRig(t, rigOptions{})
	replication := r.replicate(r.a, r.b, DefaultSettings())
	for _, c := range []struct {
		name string
		edit func(*Settings)
	}{
		{"colMappingRules", func(s *Settings) { s.MappingRules = map[string]string{"a": "b.c"} }},
		{"colMappingRules", func(s *Settings) { s.MappingRules = map[string]string{"a.": ""} }},
		{"colMappingRules", func(s *Settings) { s.MappingRules = map[string]string{"a.b": "c.d", "a.c": "c.d"} }},
		{"filterExpression", func(s *Settings) { s.FilterExpression = "x = 1" }},
		{"filterExpression", func(s *Settings) { s.FilterExpression = `REGEXP_CONTAINS(META().id, "(")` }},
		{"mobile", func(s *Settings) { s.Mobile = true }},
		{"checkpointInterval", func(s *Settings) { s.CheckpointInterval = 0 }},
	} {
		settings := DefaultSettings()
		c.edit(&settings)
		if refusal, ok := errors.AsType[*SettingError](replication.Change(settings, false)); !ok || refusal.Name != c.name {
			t.Errorf("%+v: got %v, want a refusal of %s", settings, refusal, c.name)
		}
	}
}

func TestNewExpressionRestreamsUnlessToldNotTo(t *testing.T) {
	for skipRestream, want := range map[bool]string{false: "1", true: ""} {
		r := newRig(t, rigOptions{})
		settings := DefaultSettings()
		settings.FilterExpression = `REGEXP_CONTAINS(META().id, "^a")`
		replication := r.replicate(r.a, r.b, settings)
		r.a.set(at(0, "b"), "1")
		r.settle()
		settings.FilterExpression = ""
		r.check(replication.Change(settings, skipRestream))
		r.settle()
		r.b.expectValue(at(0, "b"), want)
	}
}

func TestRestartReloadsOnlyTheFilterCounters(t *testing.T) {
	r := newRig(t, rigOptions{})
	settings := DefaultSettings()
	settings.FilterBinary = true
	replication := r.replicate(r.a, r.b, settings)
	r.a.set(at(0, "binary"), "\x00")
	r.a.set(at(0, "json"), "1")
	r.settle()
	replication.Pause()
	r.expect(replication, Main, map[Stat]int64{DocsReceivedFromDCP: 2, DocsWritten: 1, DocsChecked: 2})
	replication.Resume()
	r.settle()
	r.expect(replication, Main, map[Stat]int64{DocsReceivedFromDCP: 0, DocsWritten: 0, DocsFiltered: 1, BinaryFiltered: 1})
}
