package xdcr

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/conform/conform/reference/internal/bucket"
)

// route leads from a source collection to a target collection that exists.
type route struct {
	from, to uint32
	toName   string
}

// routing is the settings' mapping applied to both manifests. It is never
// changed in place, so records can share it.
type routing struct {
	// routes are in order of source collection.
	routes []route
	// broken lists the source collections mapped to one that does not exist.
	broken []uint32
	// newestSource is the greatest id in the source's manifest. Ids only rise,
	// so a greater one belongs to a collection created since.
	newestSource uint32
}

func newRouting(settings *Settings, source, target map[string]uint32) *routing {
	r := new(routing)
	for name, id := range source {
		r.newestSource = max(r.newestSource, id)
		toName := settings.destination(name)
		if to, ok := target[toName]; ok {
			r.routes = append(r.routes, route{from: id, to: to, toName: toName})
		} else if toName != "" {
			r.broken = append(r.broken, id)
		}
	}
	slices.SortFunc(r.routes, func(a, b route) int { return cmp.Compare(a.from, b.from) })
	return r
}

func (r *routing) find(from uint32) (route, bool) {
	at, found := slices.BinarySearchFunc(r.routes, from, func(r route, from uint32) int { return cmp.Compare(r.from, from) })
	if !found {
		return route{}, false
	}
	return r.routes[at], true
}

func (r *routing) equal(other *routing) bool {
	return other != nil && r.newestSource == other.newestSource && slices.Equal(r.routes, other.routes)
}

func (r *routing) without(from uint32) *routing {
	rest := slices.DeleteFunc(slices.Clone(r.routes), func(r route) bool { return r.from == from })
	return &routing{routes: rest, newestSource: r.newestSource}
}

// destination returns the name of the target collection for a source
// collection, or "" if it is not replicated.
func (s *Settings) destination(name string) string {
	scope, collection, _ := strings.Cut(name, ".")
	switch to, named := s.MappingRules[name]; {
	case scope == bucket.SystemScope:
		return ""
	case !s.ExplicitMapping:
		return name
	case named:
		return to
	case s.MappingRules[scope] != "":
		return s.MappingRules[scope] + "." + collection
	}
	return ""
}

func checkRules(rules map[string]string) error {
	claimedBy := map[string]string{}
	for _, from := range slices.Sorted(maps.Keys(rules)) {
		to := rules[from]
		switch {
		case !isNamespace(from):
			return fmt.Errorf("%.80q is neither a scope nor scope.collection", from)
		case to == "":
			continue
		case !isNamespace(to) || strings.Contains(from, ".") != strings.Contains(to, "."):
			return fmt.Errorf("%.80q cannot be mapped to %.80q: a scope goes to a scope, a collection to a collection", from, to)
		case claimedBy[to] != "":
			return fmt.Errorf("%.80q and %.80q are both mapped to %.80q", claimedBy[to], from, to)
		}
		claimedBy[to] = from
	}
	return nil
}

func isNamespace(name string) bool {
	parts := strings.Split(name, ".")
	return len(parts) <= 2 && !slices.Contains(parts, "")
}

// reroute applies the settings to the newest manifests, and reports whether
// that raised a backfill.
func (r *Replication) reroute() (raised bool) {
	r.pollAt = never
	routing := newRouting(&r.settings, r.source.Collections, r.target.Collections)
	if routing.equal(r.routing) {
		r.routing.broken = routing.broken
	} else {
		r.routing = routing
	}
	for _, n := range r.nodes {
		raised = n.cover() || raised
	}
	return raised
}

// routeOf finds the target collection for a document. A broken mapping gets a
// second look if the target's manifest is due to be polled.
func (r *Replication) routeOf(collection uint32) (route, bool) {
	if !r.pollAt.IsZero() && slices.Contains(r.routing.broken, collection) {
		r.reroute()
	}
	return r.routing.find(collection)
}

// uncovered lists the source collections whose documents the current routing
// would send where an earlier one did not.
func (r *Replication) uncovered(earlier *routing) []uint32 {
	var collections []uint32
	for _, now := range r.routing.routes {
		then, existed := earlier.find(now.from)
		same := then == now || then.toName == now.toName && r.Knobs.Has(recreatedCollectionMissed)
		if now.from <= earlier.newestSource && (!existed || !same) {
			collections = append(collections, now.from)
		}
	}
	return collections
}
