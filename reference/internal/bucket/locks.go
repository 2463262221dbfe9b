package bucket

import (
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// A lock asked for with no time, or with too long a one, gets the default.
const (
	defaultLockSeconds = 15
	maxLockSeconds     = 30
)

var lockCommands = []command{
	{opcode: memd.CmdGetLocked, needs: needBucket, privilege: MayRead, run: getAndLock},
	{opcode: memd.CmdUnlockKey, needs: needBucket, privilege: MayRead, run: unlock},
}

// shownCAS is what a reader is told, who must not learn how to undo a lock.
func (vb *vbucket) shownCAS(it *item) uint64 {
	if vb.locked(it) {
		return mcbp.LockedCAS
	}
	return it.cas
}

func getAndLock(s *session, request *mcbp.Frame) mcbp.Frame {
	seconds, err := mcbp.ParseUint32(request.Extras)
	if (err != nil && len(request.Extras) > 0) || len(request.Value) > 0 {
		return request.Reply(memd.StatusInvalidArgs)
	}
	vb, key, status := s.locate(request)
	if status != memd.StatusSuccess {
		return request.Reply(status)
	}
	it := vb.lookup(key)
	if status := vb.mayChange(it, 0); status != memd.StatusSuccess {
		return request.Reply(status)
	}
	if seconds == 0 || seconds > maxLockSeconds {
		seconds = defaultLockSeconds
	}
	it.lock = &lock{until: s.cluster.now().Add(time.Duration(seconds) * time.Second), cas: vb.nextCAS()}
	reply := s.found(request, it)
	reply.CAS = it.lock.cas
	return reply
}

func unlock(s *session, request *mcbp.Frame) mcbp.Frame {
	if request.CAS == 0 || len(request.Extras)+len(request.Value) > 0 {
		return request.Reply(memd.StatusInvalidArgs)
	}
	vb, key, status := s.locate(request)
	if status != memd.StatusSuccess {
		return request.Reply(status)
	}
	it := vb.lookup(key)
	if it.live() && !vb.locked(it) {
		if s.cluster.since(V76) {
			return request.Reply(memd.StatusNotLocked)
		}
		return request.Reply(memd.StatusTmpFail)
	}
	if status = vb.mayChange(it, request.CAS); status != memd.StatusSuccess {
		return request.Reply(status)
	}
	if s.cluster.knobs.Has(bugLockCASBackfilled) {
		it.lock.until = time.Time{}
	} else {
		it.lock = nil
	}
	return request.Reply(status)
}
