package xdcr

import (
	"regexp"
	"slices"
	"strings"
)

// transactionRecord matches the keys of an attempt record, which carry a vbucket
// number up to 1023, and of the clients' record. Any other _txn: key is data.
var transactionRecord = regexp.MustCompile(`^_txn:(atr-(0|[1-9]\d{0,2}|10[01]\d|102[0-3])-#[0-9a-f]+|client-record)$`)

// policy is all that decides where an event goes: the settings, and which of
// the target's collections exist.
type policy struct {
	Replicate
	// turnovers counts the drops and creations of each collection on the target.
	turnovers map[string]int
	// restreamed counts the changes that sent the main pipeline back to seqno 0.
	restreamed int
}

// route is a place in one life of its collection.
type route struct {
	Place
	turnovers int
}

func (p policy) exists(collection string) bool { return p.turnovers[collection]%2 == 0 }

// destination returns the place to which the settings map a document.
func (p policy) destination(origin Place) (Place, bool) {
	if origin.Side == Target && !p.TwoWay {
		return Place{}, false
	}
	for _, mapping := range p.Map {
		if mapping.From == origin.Collection {
			return Place{Target, mapping.To, origin.Key}, mapping.To != Nowhere
		}
	}
	if p.Map == nil || slices.Contains(p.Map, Mapping{WholeScope, WholeScope}) {
		return Place{origin.Side.Other(), origin.Collection, origin.Key}, true
	}
	return Place{}, false
}

// route is the destination, unless its mapping is broken.
func (p policy) route(origin Place) (route, bool) {
	place, mapped := p.destination(origin)
	if !mapped || !p.exists(place.Collection) {
		return route{}, false
	}
	return route{place, p.turnovers[place.Collection]}, true
}

// reroutes reports whether a document has a route that it lacked earlier.
func (p policy) reroutes(earlier policy, origin Place) bool {
	before, _ := earlier.route(origin)
	now, ok := p.route(origin)
	return ok && now != before
}

// restreams reports whether coming from earlier settings starts at seqno 0.
func (p policy) restreams(earlier policy) bool {
	return p.restreamed != earlier.restreamed && (p.Expression() != earlier.Expression() || (p.Map == nil) != (earlier.Map == nil))
}

func (p policy) after(change Change) policy {
	next := p
	next.Replicate = p.After(change)
	if next.Expression() != p.Expression() && !next.SkipRestream || (next.Map == nil) != (p.Map == nil) {
		next.restreamed++
	}
	return next
}

// matches says whether the expression must let a version pass, and whether it
// may. Releases differ on tombstones, and on bodies in which nothing can be found.
func (p policy) matches(v *version) (must, may bool) {
	must = strings.HasPrefix(v.Key, p.KeyPrefix)
	switch {
	case v.isTombstone():
		return must && p.Having == "", true
	case p.Having == "":
		return must, must
	// A write may inherit xattrs, so only its reading shows them.
	case v.NoFields, v.Binary && p.Having == havingTag, p.Having == havingXattr && !v.original.exists():
		return false, true
	}
	must = must && (p.Having == havingTag && v.Tagged || p.Having == havingXattr && v.original.User != "")
	return must, must
}

// passes reports whether neither a filter nor the expression can drop a version.
func (p policy) passes(v *version) bool {
	must, _ := p.matches(v)
	return must && p.filter(v) == ""
}

// filter names the filter that drops a version, leaving the expression aside.
func (p policy) filter(v *version) string {
	switch {
	case transactionRecord.MatchString(v.Key):
		return "the filter on transaction records"
	case p.Mobile && strings.HasPrefix(v.Key, "_sync:") && !strings.HasPrefix(v.Key, "_sync:att"):
		return "mobile's filter on _sync: keys"
	case p.FilterBinary && v.Binary:
		return "filterBinary"
	case p.FilterDeletion && v.Kind == Deletion:
		return "filterDeletion"
	case p.FilterExpiration && v.Kind == expiration:
		return "filterExpiration"
	}
	return ""
}

// exclusion names what keeps a version from a place, if anything must.
func (p policy) exclusion(v *version, place Place) string {
	if destination, mapped := p.destination(v.Place); !mapped || destination != place {
		return "the mapping"
	}
	if _, may := p.matches(v); !may {
		return "the filter expression"
	}
	return p.filter(v)
}
