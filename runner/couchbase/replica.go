package couchbase

import (
	"cmp"
	"context"
	"fmt"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/wire"
)

// replica is the replication of a vbucket, held back in the kit. A failover
// that loses writes feeds all but those to a new vbucket, over DCP.
type replica struct {
	source *kv.Client
	// changes has a message for each seqno, from 1.
	changes []*mcbp.Frame
	// failovers counts those still to come, up to the last that may lose writes.
	failovers int
}

func newReplica(scenario *conformance.Scenario) (r replica) {
	seen := 0
	for _, step := range scenario.Steps {
		if _, is := step.(dcp.Failover); is {
			seen++
		}
		if losesWrites(step) {
			r.failovers = seen
		}
	}
	return r
}

// Changed fetches a change before a later one can replace it.
func (p *dcpPlace) Changed(ctx context.Context, seqno uint64) (err error) {
	r := &p.replica
	if r.failovers <= 0 {
		return nil
	}
	if r.source == nil {
		if r.source, err = p.openDCP(ctx, "source", memd.DcpOpenFlagProducer); err != nil {
			return err
		}
	}
	log, err := p.failoverLog(ctx)
	if err != nil {
		return err
	}
	from := uint64(len(r.changes))
	extras := mcbp.StreamRequest{Start: from, End: seqno, UUID: log[0].UUID, SnapStart: from, SnapEnd: from}
	if _, err := r.source.Do(ctx, mcbp.Frame{Opcode: memd.CmdDcpStreamReq, VBucket: p.vbucket, Extras: extras.Append(nil)}); err != nil {
		return unproven("the stream for the replica: " + err.Error())
	}
	for deadline := r.source.Deadline(); ; {
		frame, err := r.source.Receive(ctx, deadline)
		switch {
		case err != nil:
			return fmt.Errorf("the stream for the replica: %w", err)
		case mcbp.IsEvent(frame.Opcode) && uint64(len(r.changes)) < seqno:
			r.changes = append(r.changes, frame.Clone())
		case frame.Opcode != memd.CmdDcpStreamEnd:
		case uint64(len(r.changes)) < seqno:
			return unproven(fmt.Sprintf("the stream for the replica ended before seqno %d", seqno))
		default:
			return nil
		}
	}
}

func (p *dcpPlace) failoverLog(ctx context.Context) (log mcbp.FailoverLog, err error) {
	err = p.withClient(ctx, func(client *kv.Client) (err error) {
		log, err = client.FailoverLog(ctx, p.vbucket)
		return err
	})
	return log, err
}

func (p *dcpPlace) openDCP(ctx context.Context, role string, flags memd.DcpOpenFlag) (*kv.Client, error) {
	client, err := p.Connect(ctx, p.node, memd.FeatureJSON, memd.FeatureSnappy)
	if err != nil {
		return nil, err
	}
	name := fmt.Sprintf("replica-%s:%s:%d", role, p.Name, p.vbucket)
	if _, err := client.Do(ctx, mcbp.Frame{Opcode: memd.CmdDcpOpenConnection, Key: []byte(name), Extras: mcbp.AppendOpen(nil, flags|memd.DcpOpenFlagIncludeDeleteTimes)}); err != nil {
		client.Close()
		return nil, err
	}
	return client, nil
}

// replaceByReplica leaves a replica vbucket that lacks the newest changes, and
// has persisted the others.
func (p *dcpPlace) replaceByReplica(ctx context.Context, lose int) error {
	log, err := p.failoverLog(ctx)
	if err != nil {
		return err
	}
	for _, request := range []mcbp.Frame{
		mcbp.SetVBucket(p.vbucket, mcbp.VBucketDead),
		{Opcode: mcbp.CmdDeleteVBucket, VBucket: p.vbucket, Value: []byte("async=0")},
		mcbp.SetVBucket(p.vbucket, mcbp.VBucketReplica),
	} {
		if err := p.do(ctx, request); err != nil {
			return err
		}
	}
	r := &p.replica
	r.changes = r.changes[:len(r.changes)-lose]
	consumer, err := p.openDCP(ctx, "consumer", 0)
	if err != nil {
		return err
	}
	defer consumer.Close()
	opaque, err := p.addStream(ctx, consumer, log)
	if err != nil {
		return fmt.Errorf("starting to feed the replica: %w", err)
	}
	for i, change := range r.changes {
		marker := mcbp.Frame{Opcode: memd.CmdDcpSnapshotMarker, VBucket: p.vbucket, Opaque: opaque}
		marker.Extras, _ = mcbp.Marker{Start: uint64(i + 1), End: uint64(i + 1), Flags: mcbp.MarkerMemory | mcbp.MarkerCheckpoint}.Encode(nil)
		message := *change
		message.Opaque = opaque
		if err := cmp.Or(consumer.Forward(&marker), consumer.Forward(&message)); err != nil {
			return fmt.Errorf("feeding the replica: %w", err)
		}
	}
	return p.awaitReplica(ctx, uint64(len(r.changes)))
}

// addStream plays a producer that agrees to everything, until the server has its
// stream. It returns that stream's opaque.
func (p *dcpPlace) addStream(ctx context.Context, consumer *kv.Client, log mcbp.FailoverLog) (opaque uint32, err error) {
	err = consumer.Send(&mcbp.Frame{Opcode: memd.CmdDcpAddStream, VBucket: p.vbucket, Extras: mcbp.Uint32(uint32(0))})
	for deadline := consumer.Deadline(); err == nil; {
		var frame *mcbp.Frame
		switch frame, err = consumer.Receive(ctx, deadline); {
		case err != nil:
		case frame.Magic.IsResponse() && frame.Status != memd.StatusSuccess:
			err = &kv.StatusError{Opcode: frame.Opcode, Status: frame.Status}
		case frame.Magic.IsResponse():
			return opaque, nil
		case frame.Opcode == memd.CmdDcpStreamReq:
			reply := frame.Reply(memd.StatusSuccess)
			opaque, reply.Value = frame.Opaque, log.Append(nil)
			err = consumer.Send(&reply)
		default:
			err = consumer.Send(new(frame.Reply(memd.StatusSuccess)))
		}
	}
	return 0, err
}

func (p *dcpPlace) awaitReplica(ctx context.Context, seqno uint64) error {
	stat := "last_persisted_seqno"
	if p.kind.ephemeral {
		stat = "high_seqno"
	}
	reached, err := wire.Poll(ctx, wire.RealTime{}, p.patience, func() (bool, error) {
		now, _, err := readSeqno(ctx, p.own, p.vbucket, stat)
		return now == seqno, err
	})
	if err == nil && !reached {
		return unproven(fmt.Sprintf("the replica did not reach seqno %d within %v", seqno, p.patience))
	}
	return err
}
