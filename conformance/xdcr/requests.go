package xdcr

import (
	"fmt"
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// negotiate follows a HELLO. Requests may come before its reply.
func (x exchange) negotiate() {
	features, err := mcbp.ParseFeatures(x.frame.Value)
	if x.frame.Status != memd.StatusSuccess {
		features = nil
	} else if err != nil {
		x.breaks(wellFormedExchange, "has no list of features", "two bytes for each feature")
	}
	if asked := x.wire.features[x.id.connectionID]; x.frame.Magic.IsResponse() {
		features = slices.DeleteFunc(features, func(granted memd.HelloFeature) bool { return !slices.Contains(asked, granted) })
	}
	x.wire.features[x.id.connectionID] = features
	x.wire.tallies[x.link.From].tapped = true
}

// checkNegotiated holds a lookup or a write against its connection's HELLO.
func (x exchange) checkNegotiated() {
	x.history.Exercise(wellFormedExchange)
	f := x.frame
	for _, need := range []struct {
		used    bool
		feature memd.HelloFeature
		name    string
	}{
		{true, memd.FeatureCollections, "a collection id"},
		{f.Datatype.Has(mcbp.Xattrs) || f.Opcode == memd.CmdSubDocMultiLookup, memd.FeatureXattr, "xattrs"},
		{f.Datatype.Has(mcbp.Snappy), memd.FeatureSnappy, "snappy"},
		{f.Datatype.Has(mcbp.JSON), memd.FeatureJSON, "the JSON datatype"},
		{f.Magic != mcbp.Request, memd.FeatureAltRequests, "framing extras"},
	} {
		if need.used && !slices.Contains(x.wire.features[x.id.connectionID], need.feature) {
			x.breaks(wellFormedExchange, "uses "+need.name+", which its connection has not negotiated", fmt.Sprintf("feature %#x in the HELLO", uint16(need.feature)))
		}
	}
	if f.Datatype&^(mcbp.JSON|mcbp.Snappy|mcbp.Xattrs) != 0 {
		x.breaks(wellFormedExchange, "has an unknown datatype", "JSON, snappy and xattr bits alone")
	}
}

// checkHarmless refuses the writes that would give a document new metadata.
func (x exchange) checkHarmless() {
	switch x.frame.Opcode {
	case memd.CmdSet, memd.CmdAdd, memd.CmdReplace, memd.CmdDelete, memd.CmdTouch, memd.CmdGAT, memd.CmdAppend, memd.CmdPrepend:
		x.breaks(wellFormedExchange, "is not a replicator's way to write", "a with-meta write")
	}
}

// addressed returns the document that a lookup or a write is about. The record is
// nil if no client has written it.
func (x exchange) addressed() (*record, Place) {
	x.checkNegotiated()
	to := x.link.From.Other()
	id, key, err := mcbp.SplitKey(x.frame.Key)
	r := x.records[string(key)]
	if err != nil || r == nil || len(r.versions) == 0 {
		x.breaks(wellFormedExchange, "names a key that nobody wrote", "a key of the "+x.link.From.String())
		return nil, Place{}
	}
	collection, known := x.wire.collections[to][id]
	if !known {
		x.breaks(wellFormedExchange, fmt.Sprintf("names collection %#x, which the %s never had", id, to), "the id that the collection has there")
	}
	if x.frame.VBucket != r.vbucket(to) {
		x.breaks(wellFormedExchange, "goes to the wrong vbucket", fmt.Sprint("vbucket ", r.vbucket(to)))
	}
	if x.link.From == Source {
		x.offered(r)
	}
	return r, Place{to, collection, string(key)}
}

// launch follows a request, unless it repeats one that has had its final answer.
func (x exchange) launch(f *flight) (fresh bool) {
	earlier := x.wire.flights[x.id]
	if earlier != nil {
		same := earlier.record == f.record && earlier.opcode == f.opcode && earlier.lock == f.lock && earlier.stored == f.stored
		if same && earlier.done {
			earlier.open++
			return false
		}
		if !same && !earlier.heard && mcbp.IsMetaWrite(earlier.opcode) {
			x.breaks(wellFormedExchange, "has the opaque of another write, which is still unanswered", "an opaque of its own")
		}
		f.open = earlier.open
	}
	f.open++
	x.wire.flights[x.id], f.record.latest[x.link.From] = f, f
	f.record.remember(x.glimpse())
	return true
}

func (x exchange) lookUp() {
	r, place := x.addressed()
	if r == nil {
		return
	}
	f := &flight{record: r, opcode: x.frame.Opcode}
	var err error
	switch extras := x.frame.Extras; {
	case x.frame.CAS != 0 || x.frame.Datatype != 0:
		x.breaks(wellFormedExchange, "has a CAS or a datatype", "neither")
	case f.opcode == memd.CmdGetMeta:
		if len(x.frame.Value) > 0 || len(extras) > 1 || len(extras) == 1 && extras[0] > mcbp.GetMetaWithDatatype {
			x.breaks(wellFormedExchange, "is malformed", "no value, and at most a version of up to 2 in the extras")
		}
	case len(extras) != 1 || memd.SubdocDocFlag(extras[0]) != memd.SubdocDocFlagAccessDeleted:
		x.breaks(wellFormedExchange, "does not ask for tombstones", "the flag 0x04 alone")
	default:
		if f.paths, err = mcbp.ParseLookupSpecs(slices.Clone(x.frame.Value)); err != nil || len(f.paths) == 0 {
			x.breaks(wellFormedExchange, "is malformed", "a list of paths")
		}
	}
	if !slices.ContainsFunc(r.versions, func(v *version) bool { return x.maySend(x.link.From, v, place) }) {
		x.breaks(excludedNotWritten, "looks for "+place.name()+", where nothing is to be replicated", "no request")
	}
	for _, v := range r.versions {
		if v.Side == x.link.From {
			v.awaitsLookup = false
		}
		v.sends[x.link.From].lookedUp = true
	}
	if x.launch(f); x.fate == Lost {
		// A pipeline may give up on a lookup, and start again.
		x.restarted()
	}
}

// maySend reports whether the mapping lets a side send a version, or its copy of one, to a place.
func (j *Judge) maySend(from Side, v *version, to Place) bool {
	return j.anyPolicy(func(p policy) bool {
		destination, _ := p.destination(Place{from, v.Collection, v.Key})
		return destination == to && (v.Side == from || p.TwoWay)
	})
}
