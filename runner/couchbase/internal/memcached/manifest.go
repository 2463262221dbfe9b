package memcached

import (
	"errors"
	"net/http"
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
	Name   string `json:"name"`
	UID    id     `json:"uid"`
	MaxTTL int    `json:"maxTTL,omitempty"`
}

type id uint64

func (i id) MarshalText() ([]byte, error) { return strconv.AppendUint(nil, uint64(i), 16), nil }

// take gives out the next id, or a later one that is wanted.
func (i *id) take(wanted id) id {
	*i = max(*i, wanted) + 1
	return *i - 1
}

func newManifest() manifest {
	standard := named{Name: mcbp.DefaultName}
	return manifest{Scopes: []*scope{{standard, []named{standard}}}, nextScope: firstID, nextCollection: firstID}
}

// change adds, modifies or drops a collection, or its scope if it has no name.
func (m *manifest) change(method, scopeName string, subject named) error {
	at := slices.IndexFunc(m.Scopes, func(s *scope) bool { return s.Name == scopeName })
	switch {
	case method == http.MethodPost && subject.Name == "":
		m.Scopes = append(m.Scopes, &scope{named{Name: scopeName, UID: m.nextScope.take(subject.UID)}, []named{}})
	case at < 0:
		return errNoScope
	case subject.Name == "":
		m.Scopes = slices.Delete(m.Scopes, at, at+1)
	case method == http.MethodPost:
		subject.UID = m.nextCollection.take(subject.UID)
		m.Scopes[at].Collections = append(m.Scopes[at].Collections, subject)
	case method == http.MethodPatch:
		for i, c := range m.Scopes[at].Collections {
			if c.Name == subject.Name {
				m.Scopes[at].Collections[i].MaxTTL = subject.MaxTTL
			}
		}
	default:
		m.Scopes[at].Collections = slices.DeleteFunc(m.Scopes[at].Collections, func(c named) bool { return c.Name == subject.Name })
	}
	m.UID++
	return nil
}
