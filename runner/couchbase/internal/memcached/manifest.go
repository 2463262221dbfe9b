package memcached

import (
	"errors"
	"slices"
	"strconv"

	"github.com/conform/conform/internal/mcbp"
)

// firstID follows those that the server keeps for itself.
const firstID = 8

var errNoScope = errors.New("no such scope")

// manifest lists a bucket's scopes and collections, as memcached takes it.
type manifest struct {
	UID    id       `json:"uid"`
	Scopes []*scope `json:"scopes"`

	nextScope, nextCollection id
}

type scope struct {
	named
	Collections []named `json:"collections"`
}

type named struct {
	Name string `json:"name"`
	UID  id     `json:"uid"`
}

type id uint64

func (i id) MarshalText() ([]byte, error) { return strconv.AppendUint(nil, uint64(i), 16), nil }

func (i *id) take() id {
	*i++
	return *i - 1
}

func newManifest() manifest {
	standard := named{Name: mcbp.DefaultName}
	return manifest{Scopes: []*scope{{standard, []named{standard}}}, nextScope: firstID, nextCollection: firstID}
}

// change adds or drops a collection, or its scope if it has no name.
func (m *manifest) change(add bool, scopeName, name string) error {
	at := slices.IndexFunc(m.Scopes, func(s *scope) bool { return s.Name == scopeName })
	switch {
	case add && name == "":
		m.Scopes = append(m.Scopes, &scope{named{scopeName, m.nextScope.take()}, []named{}})
	case at < 0:
		return errNoScope
	case name == "":
		m.Scopes = slices.Delete(m.Scopes, at, at+1)
	case add:
		m.Scopes[at].Collections = append(m.Scopes[at].Collections, named{name, m.nextCollection.take()})
	default:
		m.Scopes[at].Collections = slices.DeleteFunc(m.Scopes[at].Collections, func(c named) bool { return c.Name == name })
	}
	m.UID++
	return nil
}
