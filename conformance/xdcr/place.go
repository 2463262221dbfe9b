package xdcr

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/text"
)

// DefaultCollection is where documents go unless a step says otherwise.
const DefaultCollection = mcbp.DefaultName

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
