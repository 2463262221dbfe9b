package bucket

import (
	"cmp"
	"slices"
	"strings"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

var bucketCommands = []command{
	{opcode: memd.CmdStat, needs: needBucket, privilege: MayRead, run: getStats},
	{opcode: memd.CmdGetAllVBSeqnos, needs: needBucket, privilege: MayRead, run: getSeqnos},
	{opcode: memd.CmdObserveSeqNo, needs: needBucket, privilege: MayRead, run: observeSeqno},
	{opcode: mcbp.CmdGetFailoverLog, needs: needBucket, privilege: MayRead, run: getFailoverLog},
	{opcode: memd.CmdCollectionsGetManifest, needs: needBucket, since: V70, run: getManifest},
	{opcode: memd.CmdCollectionsGetID, needs: needBucket, since: V70, run: getCollectionID},
	{opcode: mcbp.CmdSetParam, needs: needBucket, privilege: MayManage, run: setParam},
	{opcode: mcbp.CmdCompact, needs: needBucket, privilege: MayManage, run: compact},
	{opcode: mcbp.CmdCreateCheckpoint, needs: needBucket, privilege: MayManage, run: createCheckpoint},
}

func getSeqnos(s *session, request *mcbp.Frame) mcbp.Frame {
	query, err := mcbp.ParseSeqnoQuery(request.Extras)
	if err != nil || query.State > memd.VbucketStateDead || (query.HasCollection && !s.hasCollections()) {
		return request.Reply(memd.StatusInvalidArgs)
	}
	b := s.bucket
	reply := request.Reply(memd.StatusSuccess)
	if (query.HasCollection || !s.hasCollections()) && !b.collections[query.Collection].live {
		return reply
	}
	for id := range uint16(len(b.vbuckets)) {
		state := b.stateOn(s.node, id)
		if state == 0 || (state != query.State && (query.State != 0 || state == memd.VbucketStateDead)) {
			continue
		}
		seqno := b.HighSeqno(id)
		switch vb := b.vbuckets[id]; {
		case s.hasCollections() && !query.HasCollection:
		case vb == nil:
			seqno = b.newestEvent(query.Collection)
		case s.hasCollections() || s.cluster.knobs.Has(bugSeqnosCountAborts):
			seqno = vb.collectionHighs[query.Collection]
		default:
			seqno = vb.visibleHigh(0)
		}
		reply.Value = mcbp.VBucketSeqno{VBucket: id, Seqno: seqno}.Append(reply.Value)
	}
	return reply
}

func getFailoverLog(s *session, request *mcbp.Frame) mcbp.Frame {
	switch {
	case len(request.Extras)+len(request.Key)+len(request.Value) > 0:
		return request.Reply(memd.StatusInvalidArgs)
	case s.bucket.stateOn(s.node, request.VBucket) == 0:
		return request.Reply(memd.StatusNotMyVBucket)
	}
	return replyWith(request, memd.StatusSuccess, s.bucket.FailoverLog(request.VBucket).Append(nil))
}

// observeSeqno is how an SDK waits for a write to be persisted or replicated, which here it is at once.
func observeSeqno(s *session, request *mcbp.Frame) mcbp.Frame {
	uuid, err := mcbp.ParseUint64(request.Value)
	switch {
	case err != nil:
		return request.Reply(memd.StatusInvalidArgs)
	case s.bucket.stateOn(s.node, request.VBucket) == 0:
		return request.Reply(memd.StatusNotMyVBucket)
	}
	vb := s.bucket.vbucket(request.VBucket)
	branch := slices.IndexFunc(vb.failovers, func(entry mcbp.Token) bool { return entry.UUID == uuid })
	if branch < 0 {
		return request.Reply(memd.StatusKeyNotFound)
	}
	persisted := vb.high
	if s.bucket.spec.Ephemeral {
		persisted = 0
	}
	value := slices.Concat([]byte{byte(min(branch, 1)), byte(vb.id >> 8), byte(vb.id)}, mcbp.Uint64(vb.failovers[0].UUID), mcbp.Uint64(persisted), mcbp.Uint64(vb.high))
	if branch > 0 {
		value = mcbp.Token{UUID: uuid, Seqno: vb.failovers[branch-1].Seqno}.Append(value)
	}
	return replyWith(request, memd.StatusSuccess, value)
}

func getCollectionID(s *session, request *mcbp.Frame) mcbp.Frame {
	// Early clients sent the path as the key.
	scopeName, name, ok := strings.Cut(cmp.Or(string(request.Value), string(request.Key)), ".")
	if !ok {
		return request.Reply(memd.StatusInvalidArgs)
	}
	manifest := s.bucket.manifest
	unknown := struct {
		UID ID `json:"manifest_uid"`
	}{manifest.UID}
	scope, err := manifest.Scope(cmp.Or(scopeName, mcbp.DefaultName))
	if err != nil {
		return s.replyJSON(request, memd.StatusScopeUnknown, unknown)
	}
	collection, err := scope.Collection(cmp.Or(name, mcbp.DefaultName))
	if err != nil {
		return s.replyJSON(request, memd.StatusCollectionUnknown, unknown)
	}
	reply := request.Reply(memd.StatusSuccess)
	reply.Extras = mcbp.ResolvedCollection{ManifestUID: uint64(manifest.UID), ID: uint32(collection.ID)}.Append(nil)
	return reply
}

func createCheckpoint(s *session, request *mcbp.Frame) mcbp.Frame {
	switch {
	case s.cluster.since(V76):
		return request.Reply(memd.StatusNotSupported)
	case s.bucket.stateOn(s.node, request.VBucket) != memd.VbucketStateActive:
		return request.Reply(memd.StatusNotMyVBucket)
	}
	s.bucket.vbucket(request.VBucket).retireCheckpoint()
	return request.Reply(memd.StatusSuccess)
}

func compact(s *session, request *mcbp.Frame) mcbp.Frame {
	const extrasBytes, dropDeletesAt = 24, 16
	switch {
	case s.cluster.since(V76):
		// Only the cluster manager has the privilege.
		return request.Reply(memd.StatusAccessError)
	case len(request.Extras) != extrasBytes:
		return request.Reply(memd.StatusInvalidArgs)
	case s.bucket.spec.Ephemeral:
		return request.Reply(memd.StatusNotSupported)
	case s.bucket.stateOn(s.node, request.VBucket) == 0:
		return request.Reply(memd.StatusNotMyVBucket)
	case request.Extras[dropDeletesAt] != 0:
		s.bucket.Purge(request.VBucket)
	}
	return request.Reply(memd.StatusSuccess)
}
