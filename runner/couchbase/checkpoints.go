package couchbase

import (
	"context"
	"fmt"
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
}

func readCheckpoints(ctx context.Context, client *kv.Client, vbucket uint16) (found checkpoints, err error) {
	stats, err := client.Stats(ctx, fmt.Sprintf("checkpoint %d", vbucket))
	if err != nil {
		return found, err
	}
	prefix := fmt.Sprintf("vb_%d:", vbucket)
	for name, id := range stats {
		if strings.HasPrefix(name, prefix+"eq_dcpq:conform-") && strings.HasSuffix(name, ":cursor_checkpoint_id") && id != stats[prefix+"open_checkpoint_id"] {
			found.lagging++
		}
	}
	found.count, err = stats.Number(prefix + "num_checkpoints")
	return found, err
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
