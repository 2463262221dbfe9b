package couchbase

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/conform/conform/internal/kv"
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
	age := parameter{mcbp.ParamFlush, "ephemeral_metadata_purge_age", "0", "259200"}
	return s.under(ctx, []parameter{age}, purgeLimit, func() (bool, error) {
		for _, client := range s.nodes {
			if err := keepPurging(ctx, client); err != nil {
				return false, err
			}
		}
		return s.sparesReach(ctx, "purge_seqno", 1)
	})
}

// keepPurging has a node's purger run every second. Setting its interval mostly
// loses the task, by a race in the server, and setting it once more brings a
// lost task back. So it is never set blindly.
func keepPurging(ctx context.Context, client *kv.Client) error {
	interval := parameter{family: mcbp.ParamFlush, name: "ephemeral_metadata_purge_interval", value: "1"}
	general, err := client.Stats(ctx, "")
	if err != nil {
		return err
	}
	tasks, err := client.Stats(ctx, "tasks")
	// The name of the list differs between releases.
	listed := strings.Contains(strings.Join(slices.Collect(maps.Values(tasks)), ""), "EphTombstoneHTCleaner")
	if err != nil || listed && general["ep_"+interval.name] == interval.value {
		return err
	}
	return interval.send(ctx, client)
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
		if seqno, high, err := readSeqno(ctx, s.nodes[address], vbucket, stat); err != nil || seqno+distance < high {
			return false, err
		}
	}
	return true, nil
}

func readSeqno(ctx context.Context, client *kv.Client, vbucket uint16, stat string) (seqno, high uint64, err error) {
	stats, err := client.Stats(ctx, fmt.Sprintf("vbucket-seqno %d", vbucket))
	if err != nil {
		return 0, 0, err
	}
	high, highErr := stats.Number(fmt.Sprintf("vb_%d:high_seqno", vbucket))
	seqno, err = stats.Number(fmt.Sprintf("vb_%d:%s", vbucket, stat))
	return seqno, high, cmp.Or(highErr, err)
}

// dropCursors keeps the bucket short of memory until no cursor lags. Whether a
// scenario's own went is for its driver to prove.
func (s *sharedBucket) dropCursors(ctx context.Context) error {
	for _, vbucket := range s.used {
		if err := s.closeCheckpoint(ctx, s.nodes[s.owners[vbucket]], vbucket); err != nil {
			return err
		}
	}
	lagging, err := s.whichLag(ctx, s.used)
	if err != nil || len(lagging) == 0 {
		return err
	}
	filler := make([]byte, 4<<10)
	_, err = s.under(ctx, s.memoryPressure(), s.patience, func() (_ bool, err error) {
		if err := s.makeMemoryCount(ctx); err != nil {
			return false, err
		}
		// From 7.1, a server looks at its memory when it is written to.
		for _, vbucket := range s.spares {
			if err := s.Set(ctx, s.KeyIn(vbucket, "filler"), filler); err != nil {
				return false, err
			}
		}
		lagging, err = s.whichLag(ctx, lagging)
		return len(lagging) == 0, err
	})
	return err
}

// makeMemoryCount adds a document on each node whose count of used memory has
// drifted below 0, as it does in an ephemeral bucket of 5.5. No mark is that low.
func (s *sharedBucket) makeMemoryCount(ctx context.Context) error {
	const weightBytes, mostWeights = 1 << 20, 16
	if s.cluster.Version.AtLeast("7.1") {
		return nil
	}
	for address, vbucket := range s.spares {
		stats, err := s.nodes[address].Stats(ctx, "")
		if err != nil {
			return err
		}
		if stats["mem_used"] != "0" || s.weights[address] == mostWeights {
			continue
		}
		s.weights[address]++
		// A value that could be compressed would be.
		weight := make([]byte, weightBytes)
		_, _ = rand.Read(weight) // It never fails.
		if err := s.Set(ctx, s.KeyIn(vbucket, fmt.Sprint("weight", s.weights[address])), weight); err != nil {
			return err
		}
	}
	return nil
}

func (s *sharedBucket) whichLag(ctx context.Context, vbuckets []uint16) (lagging []uint16, err error) {
	for _, vbucket := range vbuckets {
		lags, err := s.lags(ctx, vbucket)
		if err != nil {
			return nil, err
		}
		if lags {
			lagging = append(lagging, vbucket)
		}
	}
	return lagging, nil
}

// In each pair of marks the lower goes down first, and so comes back last.
func (s *sharedBucket) memoryPressure() []parameter {
	if !s.cluster.Version.AtLeast("7.1") {
		const usualLowWater = cluster.BucketMegabytes << 20 * 3 / 4
		return []parameter{
			{mcbp.ParamFlush, "mem_low_wat", "1", strconv.Itoa(usualLowWater)},
			{mcbp.ParamCheckpoint, "cursor_dropping_checkpoint_mem_lower_mark", "0", "30"},
			{mcbp.ParamCheckpoint, "cursor_dropping_checkpoint_mem_upper_mark", "0", "50"},
		}
	}
	return []parameter{
		{mcbp.ParamFlush, "chk_expel_enabled", "false", "true"},
		{mcbp.ParamCheckpoint, "checkpoint_memory_recovery_lower_mark", "0", "0.6"},
		{mcbp.ParamCheckpoint, "checkpoint_memory_recovery_upper_mark", "0", "0.9"},
	}
}

// holdBackfills lowers the share of the quota above which no backfill runs.
func (s *sharedBucket) holdBackfills(ctx context.Context, held bool) error {
	threshold := parameter{family: mcbp.ParamFlush, name: "backfill_mem_threshold", value: "96"}
	if held {
		threshold.value = "0"
	}
	return s.set(ctx, []parameter{threshold})
}

// loadBallast puts on disk a document that fills the backfill buffer. The
// largest that a server takes leaves about 1300 bytes of a stock buffer.
func (s *sharedBucket) loadBallast(ctx context.Context) error {
	const largestDocument = 20 << 20
	for address, vbucket := range s.ballasts {
		// The buffer counts a value as it is stored, which is compressed.
		value := make([]byte, min(cmp.Or(s.kind.backfillBuffer, largestDocument), largestDocument))
		_, _ = rand.Read(value) // It never fails.
		// The newest write may stay in memory.
		if err := cmp.Or(s.Set(ctx, s.KeyIn(vbucket, "ballast"), value), s.Set(ctx, s.KeyIn(vbucket, "newest"), nil)); err != nil {
			return err
		}
		if err := s.evict(ctx, s.nodes[address], vbucket); err != nil {
			return err
		}
	}
	return nil
}
