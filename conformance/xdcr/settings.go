package xdcr

import (
	"cmp"
	"strings"
)

// Mapping pairs a source collection with a target collection. It is written
// FROM:TO, or as one name if both are the same.
type Mapping struct{ From, To string }

// MarshalText implements encoding.TextMarshaler.
func (m Mapping) MarshalText() ([]byte, error) {
	if m.From == m.To {
		return []byte(m.From), nil
	}
	return []byte(m.From + ":" + m.To), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (m *Mapping) UnmarshalText(pair []byte) error {
	from, to, renamed := strings.Cut(string(pair), ":")
	if !renamed {
		to = from
	}
	*m = Mapping{from, to}
	return nil
}

// Rules returns the mapping as colMappingRules, or nil if it is implicit.
func (r Replicate) Rules() map[string]string {
	if r.Map == nil {
		return nil
	}
	const scope = "_default."
	rules := make(map[string]string, len(r.Map))
	for _, mapping := range r.Map {
		rules[scope+mapping.From] = scope + mapping.To
	}
	return rules
}

// Expression returns the filterExpression, which may be empty.
func (r Replicate) Expression() string {
	if r.KeyPrefix == "" {
		return ""
	}
	return `REGEXP_CONTAINS(META().id, "^` + r.KeyPrefix + `")`
}

// After returns the settings that a change leaves.
func (r Replicate) After(change Change) Replicate {
	if change.Map != nil {
		r.Map = change.Map
	}
	r.FilterBinary = *cmp.Or(change.FilterBinary, &r.FilterBinary)
	r.FilterDeletion = *cmp.Or(change.FilterDeletion, &r.FilterDeletion)
	r.FilterExpiration = *cmp.Or(change.FilterExpiration, &r.FilterExpiration)
	r.BypassExpiry = *cmp.Or(change.BypassExpiry, &r.BypassExpiry)
	r.Mobile = *cmp.Or(change.Mobile, &r.Mobile)
	r.SkipPull = *cmp.Or(change.SkipPull, &r.SkipPull)
	if r.KeyPrefix = cmp.Or(change.KeyPrefix, r.KeyPrefix); r.KeyPrefix == AnyKey {
		r.KeyPrefix = ""
	}
	return r
}

// Origins returns the sides from which it replicates.
func (r Replicate) Origins() []Side {
	if r.TwoWay {
		return []Side{Source, Target}
	}
	return []Side{Source}
}
