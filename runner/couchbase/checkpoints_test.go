package couchbase

import (
	"testing"

	"github.com/conform/conform/internal/kv"
)

func TestWhereACursorStands(t *testing.T) {
	const cursor = "vb_3:eq_dcpq:conform-1-dcp-1:3-1"
	for _, test := range []struct {
		checkpoint, op string
		want           checkpoints
	}{
		{"5", "mutation", checkpoints{count: 2}},
		{"4", "mutation", checkpoints{count: 2, lagging: 1}},
		{"5", "empty", checkpoints{count: 2, awaited: 9}},
		{"5", "checkpoint_start", checkpoints{count: 2, awaited: 9}},
	} {
		got, err := parseCheckpoints(kv.Stats{
			"vb_3:open_checkpoint_id": "5", "vb_3:num_checkpoints": "2", "vb_3:persistence:cursor_checkpoint_id": "4",
			cursor + ":cursor_checkpoint_id": test.checkpoint, cursor + ":cursor_op": test.op, cursor + ":cursor_seqno": "9",
		}, 3)
		if got != test.want || err != nil {
			t.Errorf("at %s in checkpoint %s: got %+v, %v", test.op, test.checkpoint, got, err)
		}
	}
}
