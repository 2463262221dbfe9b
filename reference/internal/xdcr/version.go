package xdcr

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"time"

	"github.com/conform/conform/internal/hlv"
)

const (
	// importXattr is where Sync Gateway notes a write of its own that changed
	// only metadata.
	importXattr = "_mou"
	// pruningWindow is in the unit of a CAS.
	pruningWindow = uint64(720 * time.Hour)
)

// importNote is the content of that attribute.
type importNote struct {
	CAS         string `json:"cas"`
	PreviousRev string `json:"pRev"`
}

// decodeOptional leaves the zero value if an attribute is absent or unreadable.
func decodeOptional[T any](text []byte) (value T) {
	if len(text) > 0 {
		_ = json.Unmarshal(text, &value)
	}
	return value
}

// version is one side of a conflict.
type version struct {
	// metadata has the CAS and rev of the last real change, which for an
	// imported document are not the stored ones.
	metadata
	vector hlv.Vector
	// stale says that the stored vector, if any, predates the last change.
	stale    bool
	imported bool
}

// versionOf works out a document's effective vector from its _vv and _mou
// attributes. A vector that makes no sense counts as none.
func versionOf(stored metadata, bucket hlv.Source, vv string, mou importNote) version {
	v := version{metadata: stored}
	if vv != "" {
		v.vector, _ = hlv.Parse([]byte(vv))
	}
	if v.vector.CAS > stored.cas {
		v.vector = hlv.Vector{}
	}
	switch {
	case v.vector.Current.Source == "":
	case mou.CAS == hlv.FormatCAS(stored.cas):
		v.cas, v.imported = v.vector.Current.CAS, true
		v.rev, _ = strconv.ParseUint(mou.PreviousRev, 10, 64)
		return v
	case v.vector.CAS == stored.cas:
		v.cas = v.vector.Current.CAS
		return v
	}
	v.vector, v.stale = advanced(v.vector, hlv.Version{Source: bucket, CAS: stored.cas}), true
	return v
}

// advanced returns a vector after a local write.
func advanced(old hlv.Vector, write hlv.Version) hlv.Vector {
	retired := old.Merged
	if len(retired) == 0 && old.Current.Source != "" {
		retired = []hlv.Version{old.Current}
	}
	// Of each source, the newest version comes first and stays.
	previous := slices.Concat(old.Previous, retired)
	slices.SortFunc(previous, func(a, b hlv.Version) int {
		return cmp.Or(cmp.Compare(a.Source, b.Source), cmp.Compare(b.CAS, a.CAS))
	})
	previous = slices.CompactFunc(previous, func(a, b hlv.Version) bool { return a.Source == b.Source })
	previous = slices.DeleteFunc(previous, func(v hlv.Version) bool { return v.Source == write.Source })
	return hlv.Vector{CAS: write.CAS, Current: write, Previous: previous}
}

func pruned(v hlv.Vector) hlv.Vector {
	v.Previous = slices.DeleteFunc(slices.Clone(v.Previous), func(old hlv.Version) bool {
		return old.CAS < v.CAS && v.CAS-old.CAS > pruningWindow
	})
	return v
}

// has reports whether a vector has seen a version, or a later one from the same
// source.
func has(v hlv.Vector, wanted hlv.Version) bool {
	for _, versions := range [][]hlv.Version{{v.Current}, v.Merged, v.Previous} {
		for _, known := range versions {
			if known.Source == wanted.Source {
				return known.CAS >= wanted.CAS
			}
		}
	}
	return false
}

func contains(v, other hlv.Vector) bool {
	lacks := func(input hlv.Version) bool { return !has(v, input) }
	return has(v, other.Current) || len(other.Merged) > 0 && !slices.ContainsFunc(other.Merged, lacks)
}

// concurrent reports whether each version was written without sight of the other.
func concurrent(a, b hlv.Vector) bool { return !contains(a, b) && !contains(b, a) }

// beats foresees the target's conflict resolution.
func beats(incoming, stored metadata, lww bool) bool {
	first, second := cmp.Compare(incoming.rev, stored.rev), cmp.Compare(incoming.cas, stored.cas)
	if lww {
		first, second = second, first
	}
	if incoming.deleted {
		return cmp.Or(first, second) > 0
	}
	order := cmp.Or(first, second, cmp.Compare(incoming.expiry, stored.expiry), cmp.Compare(incoming.flags, stored.flags))
	return order > 0 || order == 0 && incoming.hasXattrs && !stored.hasXattrs
}
