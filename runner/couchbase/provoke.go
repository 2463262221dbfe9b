package couchbase

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/internal/driver/kv"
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

// parameter is a setting of one bucket's engine, with the value that provokes
// something and the value that it usually has.
type parameter struct {
	family              uint32
	name, value, normal string
}

// sharedBucket is the bucket of a DCP batch. Its methods affect every vbucket,
// and are called by one member at a time.
type sharedBucket struct {
	*cluster.Bucket
	cluster  *cluster.Cluster
	kind     dcpBucket
	patience time.Duration
	// nodes has a connection to each node, and spares a vbucket there that no
	// scenario uses. It is the last, which a server's tasks come to last.
	nodes  map[string]*kv.Client
	spares map[string]uint16
	// newestID is that of the scope or collection last created.
	newestID uint32
}

func (t *live) openShared(ctx context.Context, lease *lease, kind dcpBucket) (*sharedBucket, error) {
	s := &sharedBucket{cluster: t.clusters[xdcr.Source], kind: kind, patience: t.patience.Provocation, nodes: map[string]*kv.Client{}}
	name := t.names.next(dcpRole)
	err := lease.create(ctx, s.cluster, cluster.BucketSpec{Name: name, Ephemeral: kind.ephemeral})
	if err != nil {
		return nil, err
	}
	if s.Bucket, err = lease.open(ctx, s.cluster, name); err != nil {
		return nil, err
	}
	if s.spares, err = s.LastVBuckets(); err != nil {
		return nil, err
	}
	if len(s.spares) == s.VBuckets {
		return nil, fmt.Errorf("bucket %s has only %d vbuckets, and the kit needs more than one on each node", name, s.VBuckets)
	}
	for address := range s.spares {
		client, err := s.Connect(ctx, address)
		if err != nil {
			return nil, err
		}
		lease.onEnd(func(context.Context) { client.Close() })
		s.nodes[address] = client
	}
	return s, s.set(ctx, s.settings())
}

func (s *sharedBucket) settings() (settings []parameter) {
	if s.kind.evicting {
		settings = s.smallCheckpoints()
	}
	if s.kind.backfillBuffer > 0 {
		settings = append(settings, parameter{family: mcbp.ParamDCP, name: "dcp_backfill_byte_limit", value: strconv.Itoa(s.kind.backfillBuffer)})
	}
	return settings
}

func (s *sharedBucket) smallCheckpoints() []parameter {
	if s.cluster.Version.AtLeast("7.1") {
		return []parameter{{mcbp.ParamCheckpoint, "checkpoint_max_size", "1", "0"}}
	}
	return []parameter{{mcbp.ParamCheckpoint, "chk_max_items", "10", "10000"}, {mcbp.ParamCheckpoint, "chk_period", "1", "5"}}
}

// set gives parameters their values on every node.
func (s *sharedBucket) set(ctx context.Context, parameters []parameter) error {
	for _, p := range parameters {
		for _, client := range s.nodes {
			_, err := client.Do(ctx, mcbp.Frame{Opcode: mcbp.CmdSetParam, Extras: mcbp.Uint32(p.family), Key: []byte(p.name), Value: []byte(p.value)})
			if refused, ok := errors.AsType[*kv.StatusError](err); ok {
				return unproven(fmt.Sprintf("the server refused the parameter %s=%s: %s", p.name, p.value, mcbp.StatusName(refused.Status)))
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// under polls with some parameters set. It sends them before every look, since
// the cluster manager resets some every ten seconds, and puts them back after.
func (s *sharedBucket) under(ctx context.Context, parameters []parameter, limit time.Duration, done func() (bool, error)) (bool, error) {
	ok, err := wire.Poll(ctx, wire.RealTime{}, limit, func() (bool, error) {
		if err := s.set(ctx, parameters); err != nil {
			return false, err
		}
		return done()
	})
	var normal []parameter
	for _, p := range slices.Backward(parameters) {
		normal = append(normal, parameter{family: p.family, name: p.name, value: p.normal})
	}
	return ok, cmp.Or(err, s.set(ctx, normal))
}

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
