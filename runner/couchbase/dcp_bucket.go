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
	// nodes has a connection to each node, and owners names each vbucket's.
	nodes  map[string]*kv.Client
	owners []string
	// streams has each node's DCP stats, which grow with the batch.
	streams map[string]*cluster.SharedReading[kv.Stats]
	// spares has a vbucket on each node that no scenario uses. It is the last,
	// which a server's tasks come to last. Ballasts has another, if one is needed.
	spares, ballasts map[string]uint16
	// free are the vbuckets for scenarios, and used those that have one.
	free, used []uint16
	// weights counts the documents written on each node to raise its used memory.
	weights map[string]int
	// newestID is that of the scope or collection last created.
	newestID uint32
}

func (t *live) openShared(ctx context.Context, lease *lease, kind dcpBucket) (_ *sharedBucket, err error) {
	s := &sharedBucket{cluster: t.clusters[xdcr.Source], kind: kind, patience: t.patience.Provocation, nodes: map[string]*kv.Client{}}
	s.streams, s.weights = map[string]*cluster.SharedReading[kv.Stats]{}, map[string]int{}
	spec := cluster.BucketSpec{Name: t.names.next(dcpRole), Ephemeral: kind.ephemeral}
	if !resizesBackfillBuffer(s.cluster.Version) {
		spec.BackfillBuffer = kind.backfillBuffer
	}
	if err := lease.create(ctx, s.cluster, spec); err != nil {
		return nil, err
	}
	if s.Bucket, err = lease.open(ctx, s.cluster, spec.Name); err != nil {
		return nil, err
	}
	if err := s.shareOut(); err != nil {
		return nil, err
	}
	for address := range s.spares {
		client, err := s.Connect(ctx, address)
		if err != nil {
			return nil, err
		}
		lease.onEnd(func(context.Context) { client.Close() })
		s.nodes[address], s.streams[address] = client, &cluster.SharedReading[kv.Stats]{}
	}
	if err := s.set(ctx, s.settings()); err != nil {
		return nil, err
	}
	return s, s.loadBallast(ctx)
}

func (s *sharedBucket) shareOut() error {
	s.owners, s.spares, s.ballasts = make([]string, s.VBuckets), map[string]uint16{}, map[string]uint16{}
	for at := range slices.Backward(s.owners) {
		vbucket := uint16(at)
		node, err := s.Owner(vbucket)
		if err != nil {
			return err
		}
		s.owners[vbucket] = node.KV
		if _, has := s.spares[node.KV]; !has {
			s.spares[node.KV] = vbucket
		} else if _, has := s.ballasts[node.KV]; s.kind.ballast && !has {
			s.ballasts[node.KV] = vbucket
		} else {
			s.free = append(s.free, vbucket)
		}
	}
	if slices.Reverse(s.free); len(s.free) == 0 {
		return fmt.Errorf("bucket %s has only %d vbuckets, and the kit needs more on each node", s.Name, s.VBuckets)
	}
	return nil
}

// resizesBackfillBuffer reports whether a release can do so in a running bucket.
func resizesBackfillBuffer(version cluster.Version) bool { return version.AtLeast("7.6") }

func (s *sharedBucket) settings() (settings []parameter) {
	version := s.cluster.Version
	if s.kind.tinyCheckpoints {
		settings = append(settings, parameter{family: mcbp.ParamCheckpoint, name: "checkpoint_max_size", value: "1"})
	}
	if s.kind.backfillBuffer > 0 && resizesBackfillBuffer(version) {
		settings = append(settings, parameter{family: mcbp.ParamDCP, name: cluster.BackfillBufferField, value: strconv.Itoa(s.kind.backfillBuffer)})
	}
	if version.AtLeast("7.2.1") {
		// Left to itself, the server finds a scenario's collections too small for it.
		settings = append(settings, parameter{family: mcbp.ParamDCP, name: "dcp_oso_backfill", value: "enabled"})
	}
	return settings
}

// set gives parameters their values on every node.
func (s *sharedBucket) set(ctx context.Context, parameters []parameter) error {
	for _, p := range parameters {
		for _, client := range s.nodes {
			if err := p.send(ctx, client); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p parameter) send(ctx context.Context, client *kv.Client) error {
	_, err := client.Do(ctx, mcbp.Frame{Opcode: mcbp.CmdSetParam, Extras: mcbp.Uint32(p.family), Key: []byte(p.name), Value: []byte(p.value)})
	if refused, ok := errors.AsType[*kv.StatusError](err); ok {
		return unproven(fmt.Sprintf("the server refused the parameter %s=%s: %s", p.name, p.value, mcbp.StatusName(refused.Status)))
	}
	return err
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
