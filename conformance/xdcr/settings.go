package xdcr

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/conform/conform/internal/text"
)

// DefaultCollection is where documents go unless a step says otherwise.
const DefaultCollection = "_default"

// Side is one of the two buckets. It also names the replication that starts
// there.
type Side uint8

// The two sides.
const (
	Source Side = iota
	Target
)

var sideNames = []string{"source", "target"}

// Other returns the opposite side.
func (s Side) Other() Side { return Target - s }

func (s Side) String() string { return sideNames[s] }

// MarshalText implements encoding.TextMarshaler.
func (s Side) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Side) UnmarshalText(name []byte) error {
	at := slices.Index(sideNames, strings.ToLower(string(name)))
	if at < 0 {
		return text.Unknown("side", string(name), sideNames)
	}
	*s = Side(at)
	return nil
}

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

// Place is where a document lives.
type Place struct {
	Side            Side
	Collection, Key string
}

// At returns a place, in the default collection if none is named.
func At(side Side, collection, key string) Place {
	return Place{side, cmp.Or(collection, DefaultCollection), key}
}

// name is the key, with its collection unless that is the default one.
func (p Place) name() string {
	if p.Collection == DefaultCollection {
		return p.Key
	}
	return p.Collection + "/" + p.Key
}

// Places returns the documents that the step writes.
func (s Set) Places() []Place { return At(s.On, s.In, s.Key).numbered(s.Count) }

func (p Place) numbered(count int) []Place {
	if count <= 1 {
		return []Place{p}
	}
	places := make([]Place, count)
	for i := range places {
		places[i] = Place{p.Side, p.Collection, p.Key + "-" + strconv.Itoa(i+1)}
	}
	return places
}
