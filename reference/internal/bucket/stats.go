package bucket

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// statWriter sends one response for each stat.
type statWriter struct {
	*session
	reply  mcbp.Frame
	prefix string
}

func (w *statWriter) add(name string, value any) {
	w.reply.Key, w.reply.Value = []byte(w.prefix+name), fmt.Append(nil, value)
	w.send(&w.reply)
}

func getStats(s *session, request *mcbp.Frame) mcbp.Frame {
	w := &statWriter{session: s, reply: request.Reply(memd.StatusSuccess)}
	switch group, argument, _ := strings.Cut(string(request.Key), " "); group {
	case "":
		w.general()
	case "dcp":
		w.producers()
	case "tasks":
		w.tasks()
	case "checkpoint":
		return request.Reply(w.vbuckets(argument, w.checkpoints))
	case "vbucket-seqno":
		return request.Reply(w.vbuckets(argument, w.seqnos))
	case "failovers":
		return request.Reply(w.vbuckets(argument, w.failovers))
	default:
		return request.Reply(memd.StatusKeyNotFound)
	}
	return request.Reply(memd.StatusSuccess)
}

func (w *statWriter) general() {
	b := w.bucket
	documents := 0
	for _, vb := range b.inUse {
		if b.Owner(vb.id) != w.node.index {
			continue
		}
		for _, it := range vb.documents {
			if it.live() {
				documents++
			}
		}
	}
	w.add("version", w.cluster.Version().Build())
	w.add("curr_items", documents)
	w.add("mem_used", b.memoryUsed())
	w.add("ep_max_size", b.spec.QuotaBytes)
	w.add("ep_mem_low_wat", b.params.lowWatermark)
	w.add("ep_ephemeral_metadata_purge_interval", int(b.params.purgeInterval.Seconds()))
	w.add("ep_checkpoint_memory", b.checkpointBytes)
	w.add("ep_cursors_dropped", b.cursorsDropped[w.node.index])
}

// vbuckets describes the vbucket that is named, or else all on this node.
func (w *statWriter) vbuckets(named string, describe func(*vbucket)) memd.StatusCode {
	b := w.bucket
	first, last := 0, len(b.vbuckets)-1
	if named != "" {
		id, err := strconv.ParseUint(named, 10, 16)
		if err != nil {
			return memd.StatusInvalidArgs
		}
		if b.stateOn(w.node, uint16(id)) == 0 {
			return memd.StatusNotMyVBucket
		}
		first, last = int(id), int(id)
	}
	for id := first; id <= last; id++ {
		if b.stateOn(w.node, uint16(id)) != 0 {
			w.prefix = fmt.Sprintf("vb_%d:", id)
			describe(b.vbucket(uint16(id)))
		}
	}
	return memd.StatusSuccess
}

func (w *statWriter) seqnos(vb *vbucket) {
	persisted := vb.high
	if w.bucket.spec.Ephemeral {
		persisted = 0
	}
	w.add("high_seqno", vb.high)
	w.add("abs_high_seqno", vb.high)
	w.add("last_persisted_seqno", persisted)
	w.add("purge_seqno", vb.purgeSeqno)
	w.add("uuid", vb.failovers[0].UUID)
}

func (w *statWriter) failovers(vb *vbucket) {
	w.add("num_entries", len(vb.failovers))
	for i, entry := range vb.failovers {
		w.add(fmt.Sprintf("%d:id", i), entry.UUID)
		w.add(fmt.Sprintf("%d:seq", i), entry.Seqno)
	}
}

func (w *statWriter) checkpoints(vb *vbucket) {
	// Each checkpoint has an item for its start, and a closed one for its end.
	edges := 1 + 2*len(vb.closed)
	w.add("open_checkpoint_id", vb.checkpointID(vb.high))
	w.add("num_checkpoints", len(vb.closed)+1)
	w.add("num_checkpoint_items", int(vb.high-vb.memoryStart)+edges)
	w.add("num_open_checkpoint_items", vb.openItems)
	w.add("mem_usage", vb.memoryBytes)
	for _, st := range vb.streams {
		if st.hasCursor {
			w.add(st.statName()+":cursor_checkpoint_id", vb.checkpointID(st.cursor))
		}
	}
}

// tasks lists the one task that a client may have to look for.
func (w *statWriter) tasks() {
	b := w.bucket
	name, list := "ep_tasks:tasks", "[]"
	if w.cluster.since(V76) {
		name += ":" + b.spec.Name
	}
	if b.purger.armed() {
		list = fmt.Sprintf(`[{"bucket":%q,"description":"Eph tombstone hashtable cleaner","name":"EphTombstoneHTCleaner","state":"SNOOZED"}]`, b.spec.Name)
	}
	w.add(name, list)
}

func (st *stream) statName() string {
	if st.id == 0 {
		return "eq_dcpq:" + st.producer.name
	}
	return fmt.Sprintf("eq_dcpq:%ssid:%d", st.producer.name, st.id)
}

func inStreamOrder(a, b *stream) int {
	return cmp.Or(cmp.Compare(a.vb.id, b.vb.id), cmp.Compare(a.id, b.id))
}

func (w *statWriter) producers() {
	for _, s := range w.node.sessions {
		p := s.producer
		if p == nil || s.bucket != w.bucket {
			continue
		}
		w.prefix = "eq_dcpq:" + p.name + ":"
		w.add("type", "producer")
		w.add("max_buffer_bytes", p.window)
		w.add("unacked_bytes", p.unacked)
		for _, st := range slices.SortedFunc(maps.Values(p.streams), inStreamOrder) {
			if st.state == dead && w.cluster.since(V76) {
				continue
			}
			w.prefix = fmt.Sprintf("%s:stream_%d_", st.statName(), st.vb.id)
			w.add("state", st.state)
			w.add("cursor_registered", st.hasCursor)
			w.add("last_sent_seqno", st.lastSent)
			w.add("last_read_seqno", st.lastRead)
			w.add("backfill_buffer_bytes", st.backfillBytes)
			w.add("readyQ_items", st.ready.len())
		}
	}
}
