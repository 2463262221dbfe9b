package bucket

import (
	"strconv"
	"testing"

	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/knobs"
)

func TestAStreamThatNobodyReadsHoldsNoCopyOfItsVBucket(t *testing.T) {
	const documents = 20 * itemsPerStep
	for _, evicted := range []bool{false, true} {
		b := must.Get(NewCluster(wire.NewSim().Now, &knobs.Knobs{}, Options{}).CreateBucket(Spec{Name: "b"}))
		vb := b.vbucket(0)
		for i := range documents {
			vb.revise(&item{key: docKey{name: strconv.Itoa(i)}})
		}
		if evicted {
			b.DropCheckpoints(0)
		}
		p := &producer{cluster: b.cluster, session: &session{}, streams: map[streamKey]*stream{}, streamed: map[uint16]bool{}}
		p.startStream(&streamRequest{StreamRequest: mcbp.StreamRequest{End: mcbp.NoEnd}, vb: vb})
		st := vb.streams[0]
		for st.scheduled {
			st.work()
		}
		if queued := st.ready.len(); queued == 0 || queued > itemsPerStep || st.backfill != nil && &st.backfill.whole.items[0] != &vb.log[0] {
			t.Errorf("evicted=%t: %d messages are queued, or the backfill has a log of its own", evicted, queued)
		}
		sent := 0
		for m, ok := st.next(); ok || st.scheduled; m, ok = st.next() {
			if m.item != nil {
				sent++
			}
			if st.scheduled {
				st.work()
			}
		}
		if sent != documents {
			t.Errorf("evicted=%t: %d of %d documents were sent", evicted, sent, documents)
		}
	}
}
