package mgmt

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/conform/conform/reference/internal/bucket"
	"github.com/conform/conform/reference/internal/xdcr"
)

const (
	pauseField       = "pauseRequested"
	expressionField  = "filterExpression"
	rulesField       = "colMappingRules"
	compressionField = "compressionType"
)

// settings are a replication's, as the API sees them.
type settings struct {
	xdcr.Settings
	inert inertSettings
}

// inertSettings are checked and shown, but change nothing. They are kept by
// name, as a form gave them, and only where they were given.
type inertSettings map[string]string

func defaultSettings(community bool) settings {
	s := settings{Settings: xdcr.DefaultSettings(), inert: inertSettings{}}
	if community {
		s.Compression = "None"
	}
	return s
}

// setting is one field of the settings' form and of their JSON.
type setting struct {
	name string
	// known is nil if every release knows it. The others ignore it.
	known func(bucket.Version) bool
	// enterprise says that the Community edition allows only its default.
	enterprise bool
	codec
}

// codec moves a setting in from a form, and out as a value for JSON.
type codec struct {
	read func(f form, name string, into *settings)
	show func(name string, from *settings) any
}

func since(first bucket.Version) func(bucket.Version) bool {
	return func(v bucket.Version) bool { return v >= first }
}

// hasBinaryFilter is true from 7.1.5, except in 7.2.0, which is older.
func hasBinaryFilter(v bucket.Version) bool { return v >= bucket.V71+5 && v != bucket.V72 }

var allSettings = []setting{
	{name: pauseField, codec: flag(func(s *settings) *bool { return &s.Paused })},
	{name: "checkpointInterval", codec: interval(time.Second, 60, 14400, func(s *settings) *time.Duration { return &s.CheckpointInterval })},
	{name: "optimisticReplicationThreshold", codec: codec{
		func(f form, name string, s *settings) { s.OptimisticThreshold = f.integer(name, 0, 0, 20*mebibyte) },
		func(_ string, s *settings) any { return s.OptimisticThreshold },
	}},
	{name: expressionField, enterprise: true, codec: codec{
		func(f form, name string, s *settings) { s.FilterExpression = f.Form.Get(name) },
		func(_ string, s *settings) any { return s.FilterExpression },
	}},
	{"filterDeletion", since(bucket.V65), true, flag(func(s *settings) *bool { return &s.FilterDeletion })},
	{"filterExpiration", since(bucket.V65), true, flag(func(s *settings) *bool { return &s.FilterExpiration })},
	{"filterBypassExpiry", since(bucket.V65), true, flag(func(s *settings) *bool { return &s.FilterBypassExpiry })},
	{"filterBinary", hasBinaryFilter, true, flag(func(s *settings) *bool { return &s.FilterBinary })},
	{"collectionsExplicitMapping", since(bucket.V70), true, flag(func(s *settings) *bool { return &s.ExplicitMapping })},
	{rulesField, since(bucket.V70), false, codec{readRules, showRules}},
	{"preReplicateVBMasterCheck", since(bucket.V71), false, flag(func(s *settings) *bool { return &s.PullOnStart })},
	{"replicateCkptIntervalMin", since(bucket.V71), false, interval(time.Minute, 1, 4320, func(s *settings) *time.Duration { return &s.PushInterval })},
	{"mobile", since(bucket.V766), false, codec{
		func(f form, name string, s *settings) { s.Mobile = f.choice(name, "Off", "Active") == "Active" },
		func(_ string, s *settings) any { return map[bool]string{false: "Off", true: "Active"}[s.Mobile] },
	}},
	{name: compressionField, enterprise: true, codec: codec{
		func(f form, name string, s *settings) { s.Compression = f.choice(name, "Auto", "None", "Snappy") },
		func(_ string, s *settings) any { return s.Compression },
	}},

	{name: "type", codec: inertChoice("xmem")},
	{name: "logLevel", codec: inertChoice("Info", "Fatal", "Error", "Warn", "Debug", "Trace")},
	{name: "statsInterval", codec: inertNumber(1000, 200, 600_000)},
	{name: "workerBatchSize", codec: inertNumber(500, 10, 10_000)},
	{name: "docBatchSizeKb", codec: inertNumber(2048, 10, 10_000)},
	{name: "failureRestartInterval", codec: inertNumber(10, 1, 300)},
	{name: "sourceNozzlePerNode", codec: inertNumber(2, 1, 100)},
	{name: "targetNozzlePerNode", codec: inertNumber(2, 1, 100)},
	{name: "networkUsageLimit", enterprise: true, codec: inertNumber(0, 0, 1_000_000)},
	{"priority", since(bucket.V65), true, inertChoice("High", "Medium", "Low")},
	// Any other value would change what is replicated, which must not pass unsaid.
	{"collectionsMigrationMode", since(bucket.V70), false, codec{
		func(f form, name string, _ *settings) {
			if f.flag(name) {
				f.problems[name] = "The reference has no migration mode"
			}
		},
		func(string, *settings) any { return false },
	}},
}

func flag(field func(*settings) *bool) codec {
	return codec{
		func(f form, name string, s *settings) { *field(s) = f.flag(name) },
		func(_ string, s *settings) any { return *field(s) },
	}
}

func interval(unit time.Duration, least, most int, field func(*settings) *time.Duration) codec {
	return codec{
		func(f form, name string, s *settings) {
			*field(s) = time.Duration(f.integer(name, least, least, most)) * unit
		},
		func(_ string, s *settings) any { return int(*field(s) / unit) },
	}
}

func inertNumber(initial, least, most int) codec {
	return codec{
		func(f form, name string, s *settings) {
			s.inert[name] = strconv.Itoa(f.integer(name, initial, least, most))
		},
		func(name string, s *settings) any { return json.Number(cmp.Or(s.inert[name], strconv.Itoa(initial))) },
	}
}

// inertChoice starts as the first of the allowed values.
func inertChoice(allowed ...string) codec {
	return codec{
		func(f form, name string, s *settings) { s.inert[name] = f.choice(name, allowed...) },
		func(name string, s *settings) any { return cmp.Or(s.inert[name], allowed[0]) },
	}
}

// readRules turns a null, which excludes its source, into "".
func readRules(f form, name string, s *settings) {
	s.MappingRules = nil
	if err := json.Unmarshal([]byte(f.Form.Get(name)), &s.MappingRules); err != nil {
		f.problems[name] = "The value must be a JSON object of names and nulls"
	}
}

func showRules(_ string, s *settings) any {
	rules := map[string]*string{}
	for from, to := range s.MappingRules {
		if rules[from] = nil; to != "" {
			rules[from] = &to
		}
	}
	return rules
}

func (s setting) existsIn(version bucket.Version) bool { return s.known == nil || s.known(version) }

// settings returns the given ones with the form's changes.
func (f form) settings(wanted settings) settings {
	free := defaultSettings(true)
	for _, s := range allSettings {
		if !f.Form.Has(s.name) || !s.existsIn(f.Cluster.Version()) {
			continue
		}
		s.read(f, s.name, &wanted)
		if s.enterprise && f.Community && s.show(s.name, &wanted) != s.show(s.name, &free) {
			f.problems[s.name] = "This value " + enterpriseOnly
		}
	}
	return wanted
}

func (s settings) shownBy(version bucket.Version) map[string]any {
	shown := map[string]any{}
	for _, setting := range allSettings {
		if setting.existsIn(version) {
			shown[setting.name] = setting.show(setting.name, &s)
		}
	}
	return shown
}

// checkSettings holds the settings against the buckets.
func (f form) checkSettings(s *settings, source, target xdcr.Bucket) {
	f.blame(s.Check(source.Layout(), target.Layout()))
	if f.failed() || !s.ExplicitMapping || !f.Form.Has(rulesField) || f.flag("collectionsSkipSrcValidation") {
		return
	}
	existing := slices.Collect(maps.Keys(source.Layout().Collections))
	for _, from := range slices.Sorted(maps.Keys(s.MappingRules)) {
		if !slices.ContainsFunc(existing, func(name string) bool { return name == from || strings.HasPrefix(name, from+".") }) {
			f.problems[rulesField] = fmt.Sprintf("The source bucket has no collection under %.100q", from)
		}
	}
}
