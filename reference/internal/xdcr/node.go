package xdcr

import (
	"slices"
	"time"
)

// restartPause is how long a failed pipeline stays down.
const restartPause = time.Second

// node is the replicator's process on one node of the source cluster.
type node struct {
	r     *Replication
	id    int
	owned []uint16
	// records, one for each vbucket of the bucket, outlive the process.
	records []record

	pipelines [pipelineKinds]*pipeline
	counters  [pipelineKinds]Stats
	// lastBackfill has the counters that were wiped when a backfill ended.
	lastBackfill Stats
	lastMerged   map[exchange][]stamp
	// targetBranches has the UUID that each of the target's vbuckets had at the start.
	targetBranches map[uint16]uint64
	// backfillDue says that there may be a task with no stream.
	backfillDue bool

	// The periodic timers tick from started, but are set only while they would
	// find something to do.
	started                         time.Time
	restartAt, checkpointAt, pushAt time.Time

	pipelinesStarted int
}

type stopMode bool

const (
	saveCheckpoints stopMode = true
	abandon         stopMode = false
)

func (n *node) claimVBuckets() {
	n.owned = nil
	for vbucket := range uint16(len(n.records)) {
		if n.r.source.owner(vbucket) == n.id {
			n.owned = append(n.owned, vbucket)
		}
	}
	if len(n.owned) == 0 {
		n.counters = [pipelineKinds]Stats{}
	}
}

func (n *node) start() {
	r := n.r
	if r.settings.Paused || r.closed || len(n.owned) == 0 {
		return
	}
	n.started, n.restartAt, n.counters, n.lastBackfill = r.Now(), never, [pipelineKinds]Stats{}, Stats{}
	if r.settings.PullOnStart {
		n.pull()
	}
	for _, vbucket := range n.owned {
		n.checkTarget(vbucket)
	}
	n.cover()
	main := newPipeline(n, Main)
	n.pipelines[Main] = main
	for _, vbucket := range n.owned {
		from := n.records[vbucket].newest()
		if from.seqno > 0 {
			r.Knobs.Reach("xdcr/start-from-checkpoint")
			n.schedule(&n.pushAt, r.settings.PushInterval)
		}
		main.open(&stream{vbucket: vbucket}, from)
	}
	n.backfillDue = true
}

// checkTarget gives up the progress that a failover of the target has undone.
func (n *node) checkTarget(vbucket uint16) {
	rec := &n.records[vbucket]
	n.targetBranches[vbucket] = latest(n.r.Target, vbucket).UUID
	usable := func(c checkpoint) bool { return c.seqno == 0 || stillHolds(n.r.Target, vbucket, c.target) }
	if rec.retreat(usable) {
		n.r.Knobs.Reach("xdcr/target-lost-checkpoint")
	}
	if len(rec.tasks) > 0 && !usable(rec.tasks[0].resume) {
		rec.setResume(checkpoint{})
	}
}

func (n *node) stop(mode stopMode) {
	n.stopPipeline(Backfill, mode)
	n.stopPipeline(Main, mode)
	n.restartAt, n.checkpointAt, n.pushAt = never, never, never
}

func (n *node) stopPipeline(kind Pipeline, mode stopMode) {
	if p := n.pipelines[kind]; p != nil {
		if mode == saveCheckpoints {
			p.checkpoint()
		}
		p.close()
		n.pipelines[kind] = nil
	}
}

func (n *node) stream(kind Pipeline, vbucket uint16) *stream {
	if p := n.pipelines[kind]; p != nil {
		return p.streams[vbucket]
	}
	return nil
}

// cover raises a backfill for each owned vbucket whose main stream has passed
// documents that only now have a route. It reports whether it raised any.
func (n *node) cover() (raised bool) {
	r := n.r
	for _, vbucket := range n.owned {
		rec := &n.records[vbucket]
		if rec.covered == r.routing {
			continue
		}
		end := rec.newest().seqno
		if r.Knobs.Has(backfillEndFromTracker) {
			end = 0
		}
		if live := n.stream(Main, vbucket); live != nil {
			end = max(end, live.tracker.received.seqno)
		}
		if end > 0 {
			if collections := r.uncovered(rec.covered); len(collections) > 0 {
				rec.tasks = append(slices.Clip(rec.tasks), task{id: r.stamp(), end: end, collections: collections})
				raised = true
			}
		}
		rec.covered = r.routing
		// An empty record must not pass for newer than a peer's full one.
		if end > 0 {
			n.wrote(rec)
		}
	}
	if raised {
		r.Knobs.Reach("xdcr/backfill-raised")
		n.backfillDue = true
	}
	return raised
}

// wrote follows every change to a record that peers should hear of.
func (n *node) wrote(rec *record) {
	rec.written = n.r.stamp()
	n.schedule(&n.pushAt, n.r.settings.PushInterval)
}

// schedule sets a periodic timer to its next tick, unless it is set already.
func (n *node) schedule(timer *time.Time, interval time.Duration) {
	if timer.IsZero() && n.pipelines[Main] != nil {
		*timer = n.started.Add(n.r.Now().Sub(n.started).Truncate(interval) + interval)
	}
}

// runBackfills gives the first task of each owned vbucket a stream.
func (n *node) runBackfills() {
	n.backfillDue = false
	for _, vbucket := range n.owned {
		rec := &n.records[vbucket]
		for len(rec.tasks) > 0 && n.stream(Backfill, vbucket) == nil {
			first := rec.tasks[0]
			_, high := n.r.Source.History(vbucket)
			s := &stream{vbucket: vbucket, end: min(first.end, high), collections: n.stillRouted(first.collections)}
			if len(s.collections) == 0 {
				if !n.pipelines[Main].trustsTarget(vbucket) {
					return
				}
				n.finishTask(vbucket)
				continue
			}
			if n.pipelines[Backfill] == nil {
				n.pipelines[Backfill], n.counters[Backfill] = newPipeline(n, Backfill), Stats{}
			}
			if first.resume.seqno > 0 {
				n.r.Knobs.Reach("xdcr/backfill-resumed")
			}
			n.pipelines[Backfill].open(s, first.resume)
		}
	}
}

func (n *node) stillRouted(collections []uint32) []uint32 {
	return slices.DeleteFunc(slices.Clone(collections), func(id uint32) bool {
		_, routed := n.r.routing.find(id)
		return !routed
	})
}

func (n *node) finishTask(vbucket uint16) {
	rec := &n.records[vbucket]
	if !n.r.Knobs.Has(stalePeerBackfill) {
		rec.finished = rec.tasks[0].id
	}
	rec.tasks = rec.tasks[1:]
	if !n.r.Knobs.Has(checkpointsIgnoreBackfill) {
		rec.dependOn(latest(n.r.Target, vbucket))
	}
	n.wrote(rec)
}

func (n *node) step(now time.Time) bool {
	main, backfill := n.pipelines[Main], n.pipelines[Backfill]
	switch {
	case main == nil && !due(n.restartAt, now):
		return false
	case main == nil:
		n.start()
	case main.failed || backfill != nil && backfill.failed:
		n.r.Knobs.Reach("xdcr/pipeline-failed")
		n.stop(saveCheckpoints)
		n.restartAt = now.Add(restartPause)
	case n.backfillDue:
		n.runBackfills()
	case backfill != nil && backfill.idle():
		n.stopPipeline(Backfill, abandon)
		n.lastBackfill, n.counters[Backfill] = n.counters[Backfill], Stats{}
	case due(n.checkpointAt, now):
		n.checkpointAt = never
		main.checkpoint()
		if backfill != nil {
			backfill.checkpoint()
		}
	case due(n.pushAt, now):
		n.push()
	case backfill == nil:
		return main.step(now)
	default:
		return stepAny(n.r.Knobs, n.pipelines[:], now)
	}
	return true
}

func (n *node) nextTimer() time.Time {
	next := earliest(n.restartAt, earliest(n.checkpointAt, n.pushAt))
	for _, p := range n.pipelines {
		if p != nil {
			next = earliest(earliest(next, p.scanAt), earliest(p.wakeAt, p.reopenAt))
		}
	}
	return next
}
