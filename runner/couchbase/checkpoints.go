package couchbase

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
)

// closesCheckpoints reports whether a release closes a checkpoint on request.
// The others have to be given checkpoints that one write fills.
func closesCheckpoints(version cluster.Version) bool { return !version.AtLeast("7.6") }

func (s *sharedBucket) closeCheckpoint(ctx context.Context, client *kv.Client, vbucket uint16) error {
	if !closesCheckpoints(s.cluster.Version) {
		return nil
	}
	_, err := client.Do(ctx, mcbp.Frame{Opcode: mcbp.CmdCreateCheckpoint, VBucket: vbucket})
	return err
}

// checkpoints is what a vbucket has in memory.
type checkpoints struct {
	count uint64
	// lagging counts the scenario's cursors in closed checkpoints. A server drops
	// no other.
	lagging int
	// awaited is the lowest seqno that a cursor stands before, at the start of a
	// checkpoint, or 0.
	awaited uint64
}

func readCheckpoints(ctx context.Context, client *kv.Client, vbucket uint16) (checkpoints, error) {
	stats, err := client.Stats(ctx, fmt.Sprintf("checkpoint %d", vbucket))
	if err != nil {
		return checkpoints{}, err
	}
	return parseCheckpoints(stats, vbucket)
}

func parseCheckpoints(stats kv.Stats, vbucket uint16) (found checkpoints, err error) {
	prefix := fmt.Sprintf("vb_%d:", vbucket)
	for name, id := range stats {
		cursor, is := strings.CutSuffix(name, ":cursor_checkpoint_id")
		if !is || !strings.HasPrefix(name, prefix+"eq_dcpq:conform-") {
			continue
		}
		if id != stats[prefix+"open_checkpoint_id"] {
			found.lagging++
		}
		// These items have the seqno of the change that will follow them.
		if slices.Contains([]string{"empty", "checkpoint_start", "set_vbucket_state"}, stats[cursor+":cursor_op"]) {
			seqno, err := stats.Number(cursor + ":cursor_seqno")
			if err != nil {
				return found, err
			}
			found.awaited = min(seqno, cmp.Or(found.awaited, seqno))
		}
	}
	found.count, err = stats.Number(prefix + "num_checkpoints")
	return found, err
}

// lags reports whether lack of memory would cost a vbucket a cursor. Where the kit
// cannot close a checkpoint, the newest write is in the open one until that lack does.
func (s *sharedBucket) lags(ctx context.Context, vbucket uint16) (bool, error) {
	client := s.nodes[s.owners[vbucket]]
	found, err := readCheckpoints(ctx, client, vbucket)
	if err != nil || found.lagging > 0 || found.awaited == 0 || closesCheckpoints(s.cluster.Version) {
		return found.lagging > 0, err
	}
	_, high, err := readSeqno(ctx, client, vbucket, "high_seqno")
	return found.awaited <= high, err
}

// evict waits until the closed checkpoints are gone, unless a stream needs them.
func (s *sharedBucket) evict(ctx context.Context, client *kv.Client, vbucket uint16) error {
	if err := s.closeCheckpoint(ctx, client, vbucket); err != nil {
		return err
	}
	// The remover runs once a second at best, and a batch has many who wait.
	_, err := wire.Poll(ctx, wire.RealTime{}, s.patience, func() (bool, error) {
		if err := (wire.RealTime{}).Sleep(ctx, 200*time.Millisecond); err != nil {
			return false, err
		}
		found, err := readCheckpoints(ctx, client, vbucket)
		return found.count == 1 || found.lagging > 0, err
	})
	return err
}
