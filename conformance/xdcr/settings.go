package xdcr

import (
	"cmp"
	"strings"
)

const (
	havingTag   = "tag"
	havingXattr = "xattr"
)

// Mapping pairs a source collection with a target collection. It is written
// FROM:TO, or as one name if both are the same.
type Mapping struct{ From, To string }

// A Mapping of WholeScope pairs all collections by name, but for those that
// another leads Nowhere.
const (
	WholeScope = "*"
	Nowhere    = "!"
)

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

// Rules returns the mapping as colMappingRules, or nil if it is implicit. A
// rule that excludes its source leads to "".
func (r Replicate) Rules() map[string]string {
	if r.Map == nil {
		return nil
	}
	const scope = "_default."
	rules := make(map[string]string, len(r.Map))
	for _, mapping := range r.Map {
		switch mapping.To {
		case WholeScope:
			rules["_default"] = "_default"
		case Nowhere:
			rules[scope+mapping.From] = ""
		default:
			rules[scope+mapping.From] = scope + mapping.To
		}
	}
	return rules
}

// Expression returns the filterExpression, which may be empty.
func (r Replicate) Expression() string {
	var terms []string
	if r.KeyPrefix != "" {
		terms = append(terms, `REGEXP_CONTAINS(META().id, "^`+r.KeyPrefix+`")`)
	}
	switch r.Having {
	case havingTag:
		terms = append(terms, "EXISTS(tag)")
	case havingXattr:
		terms = append(terms, "EXISTS(META().xattrs.user)")
	}
	return strings.Join(terms, " AND ")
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
	if r.Having = cmp.Or(change.Having, r.Having); r.Having == "any" {
		r.Having = ""
	}
	r.SkipRestream = *cmp.Or(change.SkipRestream, &r.SkipRestream)
	r.Threshold = cmp.Or(change.Threshold, r.Threshold)
	return r
}

// Origins returns the sides from which it replicates.
func (r Replicate) Origins() []Side {
	if r.TwoWay {
		return []Side{Source, Target}
	}
	return []Side{Source}
}
