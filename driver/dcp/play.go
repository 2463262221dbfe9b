package dcp

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/wire"
)

// The parties, as findings and traces name them.
const (
	serverName   = "producer"
	writerName   = "writer"
	consumerName = "consumer"
	probeName    = "probe"
)

// highOpaques shows a producer that keeps fewer than 32 bits of an opaque.
const highOpaques = 4_000_000_000

// errAbandoned ends a scenario quietly. The history has been told why.
var errAbandoned = errors.New("the scenario was abandoned")

// player plays one scenario.
type player struct {
	ctx     context.Context
	site    Site
	bucket  dcp.Bucket
	history *conformance.History
	judge   *dcp.Judge

	writer *writer
	// consumer is nil until a step needs it, and again once it is gone.
	consumer      *consumer
	connections   int
	options       dcp.Connect
	subscriptions []*subscription

	vbucket dcp.VBucket
	log     mcbp.FailoverLog
	// settled is the seqno below which a failover loses nothing.
	settled       uint64
	backfillsHeld bool
	// trouble is the first error from a place that could not return it.
	trouble error
}

// Play runs a scenario to its end, or to its first broken rule.
func Play(ctx context.Context, site Site, scenario *conformance.Scenario, history *conformance.History) error {
	if unmet := NeedsOf(scenario).Unmet(site.offers()); unmet != "" {
		history.Skip(unmet)
		return nil
	}
	p := &player{ctx: ctx, site: site, bucket: dcp.BucketOf(scenario), history: history}
	p.vbucket = dcp.VBucket{Persistent: !p.bucket.Ephemeral(), Borrowed: site.Borrowed}
	defer p.hangUp()
	err := p.play(scenario.Steps)
	if errors.Is(err, errAbandoned) {
		return nil
	}
	return err
}

func (p *player) play(steps []conformance.Step) error {
	if err := p.begin(); err != nil {
		return err
	}
	for i, step := range steps {
		p.history.Begin(i)
		if err := errors.Join(p.step(step), p.trouble); err != nil || p.history.Failed() {
			return p.blameWriterSide(err)
		}
	}
	p.history.Begin(len(steps))
	return p.blameWriterSide(errors.Join(p.finish(), p.trouble))
}

// blameWriterSide makes a finding of bad bytes on the writer's connection, which
// the judge does not watch.
func (p *player) blameWriterSide(err error) error {
	if err != nil && blame(p.judge.Connect(writerName), err) {
		return nil
	}
	return err
}

// blame reports whether an error is about the server's bytes, and if so tells
// the judge.
func blame(connection *dcp.Connection, err error) bool {
	switch {
	case errors.Is(err, mcbp.ErrMalformed):
		connection.Garbled(err)
	case errors.Is(err, kv.ErrOutOfTurn):
		connection.OutOfTurn(err)
	default:
		return false
	}
	return true
}

func (p *player) begin() error {
	client, err := p.dial(writerName, p.history)
	if err != nil {
		return err
	}
	p.writer = newWriter(p, client)
	if err := client.Open(p.ctx, p.login(p.site.Offers.Has(dcp.Collections), writerFeatures...)); err != nil {
		return err
	}
	if err := p.readVBucket("active"); err != nil {
		return err
	}
	p.settled = p.vbucket.High
	p.judge = dcp.NewJudge(p.history, p.site.Offers, p.site.VBucket, p.vbucket, p.readPurge)
	return nil
}

func (p *player) step(step conformance.Step) error {
	if f, ok := faults[step.Verb()]; ok {
		return f.strike(p, step)
	}
	if handled, err := p.writer.step(step); handled {
		return err
	}
	switch step := step.(type) {
	case dcp.Bucket:
		return nil
	case dcp.Expect:
		p.expect(step)
		return nil
	default:
		return p.consume(step)
	}
}

// finish stops the faults and reads everything.
func (p *player) finish() error {
	for _, verb := range slices.Sorted(maps.Keys(faults)) {
		if heal := faults[verb].heal; heal != nil {
			if err := heal(p); err != nil {
				return err
			}
		}
	}
	return p.consume(dcp.Read{})
}

func (p *player) hangUp() {
	p.disconnect()
	if p.writer != nil {
		p.writer.client.Close()
	}
}

func (p *player) dial(name string, recorder kv.Recorder) (*kv.Client, error) {
	conn, err := p.site.Target.Dial(p.ctx)
	if err != nil {
		return nil, err
	}
	options := kv.Options{Clock: p.site.Clock, Timeout: p.site.Patience.Reply, Recorder: recorder, Client: name, Server: serverName}
	if name != writerName {
		options.Opaques = highOpaques
	}
	return kv.New(conn, options), nil
}

func (p *player) login(collections bool, features ...memd.HelloFeature) kv.Login {
	if collections {
		features = append(slices.Clip(features), memd.FeatureCollections)
	}
	login := p.site.Login
	login.Features = features
	return login
}

// await polls for a proof, and doubts the scenario if none comes.
func (p *player) await(missing string, proven func() (bool, error)) (bool, error) {
	return p.awaitWithin(p.site.Patience.Provocation, missing, proven)
}

func (p *player) awaitWithin(limit time.Duration, missing string, proven func() (bool, error)) (bool, error) {
	ok, err := wire.Poll(p.ctx, p.site.Clock, limit, proven)
	if !ok && err == nil {
		p.history.Doubt(fmt.Sprintf("%s within %v", missing, limit))
	}
	return ok, err
}

// abandon gives up on a scenario that has lost track of its vbucket.
func (p *player) abandon(format string, args ...any) error {
	p.history.Doubt(fmt.Sprintf(format, args...))
	return errAbandoned
}
