package couchbase

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
)

// purgeLimit leaves room for an ephemeral purger that keeps to its usual
// minute, and for compacting a thousand files.
const purgeLimit = 3 * time.Minute

// unproven says that a provocation cannot be shown to have happened.
type unproven string

func (u unproven) Error() string { return string(u) }

// purge returns when the purge is over, so that it takes no later tombstone. It
// knows that by a tombstone of its own in each spare vbucket.
func (s *sharedBucket) purge(ctx context.Context) error {
	for _, vbucket := range s.spares {
		// The newest item is never purged, so another follows the tombstone.
		doomed := s.KeyIn(vbucket, "doomed")
		if err := cmp.Or(s.Set(ctx, doomed, nil), s.Delete(ctx, doomed), s.Set(ctx, s.KeyIn(vbucket, "newest"), nil)); err != nil {
			return err
		}
	}
	purge := s.compact
	if s.kind.ephemeral {
		purge = s.hurryPurger
	}
	ok, err := purge(ctx)
	if err == nil && !ok {
		return unproven(fmt.Sprintf("no purge was seen to finish within %v: purge_seqno did not pass a tombstone in every node's last vbucket", purgeLimit))
	}
	return err
}

func (s *sharedBucket) hurryPurger(ctx context.Context) (bool, error) {
	// The interval is sent once, since each sending restarts it.
	interval := parameter{family: mcbp.ParamFlush, name: "ephemeral_metadata_purge_interval", value: "1"}
	if err := s.set(ctx, []parameter{interval}); err != nil {
		return false, err
	}
	age := parameter{mcbp.ParamFlush, "ephemeral_metadata_purge_age", "0", "259200"}
	return s.under(ctx, []parameter{age}, purgeLimit, func() (bool, error) { return s.sparesReach(ctx, "purge_seqno", 1) })
}

func (s *sharedBucket) compact(ctx context.Context) (bool, error) {
	ok, err := wire.Poll(ctx, wire.RealTime{}, purgeLimit, func() (bool, error) { return s.sparesReach(ctx, "last_persisted_seqno", 0) })
	if err != nil || !ok {
		return false, err
	}
	if err := s.StartPurge(ctx); err != nil {
		return false, err
	}
	return wire.Poll(ctx, wire.RealTime{}, purgeLimit, func() (bool, error) {
		if purged, err := s.sparesReach(ctx, "purge_seqno", 1); err != nil || !purged {
			return false, err
		}
		compacting, err := s.Compacting(ctx)
		return !compacting, err
	})
}

// sparesReach reports whether a seqno of each spare vbucket has come within a
// distance of its high seqno.
func (s *sharedBucket) sparesReach(ctx context.Context, stat string, distance uint64) (bool, error) {
	for address, vbucket := range s.spares {
		stats, err := s.nodes[address].Stats(ctx, fmt.Sprintf("vbucket-seqno %d", vbucket))
		if err != nil {
			return false, err
		}
		high, highErr := stats.Number(fmt.Sprintf("vb_%d:high_seqno", vbucket))
		seqno, err := stats.Number(fmt.Sprintf("vb_%d:%s", vbucket, stat))
		if err := cmp.Or(highErr, err); err != nil || seqno+distance < high {
			return false, err
		}
	}
	return true, nil
}

// dropCursors keeps the bucket short of memory until as many cursors have gone
// as there were. Whether a scenario's own was among them is for its driver to prove.
func (s *sharedBucket) dropCursors(ctx context.Context) error {
	held, droppedBefore, err := s.cursors(ctx)
	if err != nil || held == 0 {
		return err
	}
	filler := make([]byte, 4<<10)
	_, err = s.under(ctx, s.memoryPressure(), s.patience, func() (bool, error) {
		// A server looks at its memory when it is written to.
		for _, vbucket := range s.spares {
			if err := s.Set(ctx, s.KeyIn(vbucket, "filler"), filler); err != nil {
				return false, err
			}
		}
		left, dropped, err := s.cursors(ctx)
		return left == 0 || dropped >= droppedBefore+held, err
	})
	return err
}

func (s *sharedBucket) memoryPressure() []parameter {
	if !s.cluster.Version.AtLeast("7.1") {
		const usualLowWater = cluster.BucketMegabytes << 20 * 3 / 4
		return []parameter{{mcbp.ParamFlush, "mem_low_wat", "1", strconv.Itoa(usualLowWater)}}
	}
	pressure := []parameter{
		{mcbp.ParamFlush, "chk_expel_enabled", "false", "true"},
		{mcbp.ParamCheckpoint, "checkpoint_memory_recovery_lower_mark", "0", "0.6"},
		{mcbp.ParamCheckpoint, "checkpoint_memory_recovery_upper_mark", "0", "0.9"},
	}
	if !s.kind.evicting {
		// Only a cursor in a closed checkpoint can be dropped.
		pressure = append(pressure, s.smallCheckpoints()...)
	}
	return pressure
}

// cursors counts those that the batch's streams hold, and those ever dropped.
func (s *sharedBucket) cursors(ctx context.Context) (held, dropped uint64, err error) {
	for _, client := range s.nodes {
		streams, err := client.Stats(ctx, "dcp")
		if err != nil {
			return 0, 0, err
		}
		for name, state := range streams {
			stream, isState := strings.CutSuffix(name, "_state")
			active := isState && strings.HasPrefix(stream, "eq_dcpq:"+s.Name) && (state == "backfilling" || state == "in-memory")
			// A release that does not report on cursors is taken to hold one.
			if active && streams[stream+"_cursor_registered"] != "false" {
				held++
			}
		}
		engine, err := client.Stats(ctx, "")
		if err != nil {
			return 0, 0, err
		}
		count, err := engine.Number("ep_cursors_dropped")
		if err != nil {
			return 0, 0, unproven(err.Error())
		}
		dropped += count
	}
	return held, dropped, nil
}
