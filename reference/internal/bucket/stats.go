package bucket

import (
	"fmt"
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
		for _, st := range p.streams {
			w.prefix = fmt.Sprintf("eq_dcpq:%s:stream_%d_", p.name, st.vb.id)
			w.add("state", st.state)
			w.add("cursor_registered", st.hasCursor)
			w.add("last_sent_seqno", st.lastSent)
			w.add("last_read_seqno", st.lastRead)
			w.add("backfill_buffer_bytes", st.backfillBytes)
			w.add("readyQ_items", st.ready.len())
		}
	}
}
