package couchbase

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
)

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
