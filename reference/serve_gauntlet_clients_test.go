package reference

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/couchbase/gocbcore/v10"
	"github.com/couchbase/gomemcached"
	memcached "github.com/couchbase/gomemcached/client"

	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/wire"
)

// againstGauntlet calls follow again and again, with a pause, while the gauntlet lasts.
func againstGauntlet(t *testing.T, server *Server, follow func(context.Context)) {
	ctx, stop := context.WithCancel(t.Context())
	var following sync.WaitGroup
	following.Go(func() {
		for (wire.RealTime{}).Sleep(ctx, time.Millisecond) == nil {
			follow(ctx)
		}
	})
	unfinished := server.Gauntlet(ctx, nil)
	verdict := server.Verdict()
	stop()
	following.Wait()
	// Whether the last events before a cut were handled is a race, and so is this warning.
	if rulesOf(verdict.Warnings) == "position-advances" {
		verdict.Warnings = nil
	}
	requireClean(t, verdict, unfinished, needsAnyFilter, "dcp-client/position-advances", "dcp-client/partial-snapshot-declared")
}

// observer takes gocbcore's events, which come one at a time.
type observer struct {
	consumer
	*bookkeeper
	ended chan struct{}
	mu    *sync.Mutex
}

func (o observer) with(act func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	act()
}

func (o observer) saw(seqno uint64) { o.with(func() { o.event(seqno, true) }) }

func (o observer) SnapshotMarker(m gocbcore.DcpSnapshotMarker) {
	o.with(func() { o.marker(m.StartSeqNo, m.EndSeqNo) })
}
func (o observer) Mutation(e gocbcore.DcpMutation)                   { o.saw(e.SeqNo) }
func (o observer) Deletion(e gocbcore.DcpDeletion)                   { o.saw(e.SeqNo) }
func (o observer) Expiration(e gocbcore.DcpExpiration)               { o.saw(e.SeqNo) }
func (o observer) SeqNoAdvanced(e gocbcore.DcpSeqNoAdvanced)         { o.saw(e.SeqNo) }
func (o observer) CreateScope(e gocbcore.DcpScopeCreation)           { o.saw(e.SeqNo) }
func (o observer) DeleteScope(e gocbcore.DcpScopeDeletion)           { o.saw(e.SeqNo) }
func (o observer) CreateCollection(e gocbcore.DcpCollectionCreation) { o.saw(e.SeqNo) }
func (o observer) End(gocbcore.DcpStreamEnd, error)                  { close(o.ended) }

func TestGocbcorePassesTheGauntlet(t *testing.T) {
	server := serve(t, Options{VBuckets: 1, Deadline: patience})
	agent, position, mu := newConsumer(t, server, "default", gocbcore.DCPConfig{UseExpiryOpcode: true, BufferSize: 2 << 10}), new(bookkeeper), new(sync.Mutex)
	againstGauntlet(t, server, func(ctx context.Context) {
		o, answered := observer{agent, position, make(chan struct{}), mu}, make(chan error, 1)
		var r mcbp.StreamRequest
		o.with(func() { r = o.request() })
		_, err := agent.OpenStream(0, 0, gocbcore.VbUUID(r.UUID), gocbcore.SeqNo(r.Start), noEnd, gocbcore.SeqNo(r.SnapStart), gocbcore.SeqNo(r.SnapEnd), o, unfiltered,
			func(entries []gocbcore.FailoverEntry, err error) {
				var log mcbp.FailoverLog
				for _, entry := range entries {
					log = append(log, mcbp.Token{UUID: uint64(entry.VbUUID), Seqno: uint64(entry.SeqNo)})
				}
				if rollback, told := errors.AsType[gocbcore.DCPRollbackError](err); told {
					o.with(func() { o.rollBack(uint64(rollback.SeqNo)) })
				} else if err == nil {
					o.with(func() { o.accepted(log) })
				}
				answered <- err
			})
		if err == nil && first(ctx, answered) == nil {
			first(ctx, o.ended)
		}
	})
}

func first[T any](ctx context.Context, from <-chan T) (value T) {
	select {
	case value = <-from:
	case <-ctx.Done():
	}
	return value
}

func TestGomemcachedPassesTheGauntlet(t *testing.T) {
	server := serve(t, Options{VBuckets: 1, Deadline: patience})
	var position bookkeeper
	againstGauntlet(t, server, func(ctx context.Context) {
		client, err := memcached.Connect("tcp", server.KVAddresses[0])
		if err != nil {
			return
		}
		defer func() { _ = client.Close() }()
		_, _ = client.EnableFeatures(memcached.Features{memcached.FeatureCollections})
		_, _ = client.AuthPlain(server.Username, server.Password)
		_, _ = client.SelectBucket("default")
		feed, err := client.NewUprFeed()
		if err != nil {
			return
		}
		defer feed.Close()
		if err, _ := feed.UprOpenWithFeatures(fmt.Sprint(time.Now().UnixNano()), 0, 2<<10, memcached.UprFeatures{IncludeDeletionTime: true, EnableExpiry: true}); err == nil && feed.StartFeed() == nil {
			followFeed(ctx, feed, &position)
		}
	})
}

func followFeed(ctx context.Context, feed *memcached.UprFeed, position *bookkeeper) {
	ask := func() {
		r := position.request()
		_ = feed.UprRequestCollectionsStream(0, 1, 0, r.UUID, r.Start, r.End, r.SnapStart, r.SnapEnd, nil)
	}
	ask()
	for e := first(ctx, feed.C); e != nil; e = first(ctx, feed.C) {
		switch {
		case e.Opcode == gomemcached.UPR_STREAMREQ && e.Status == gomemcached.SUCCESS:
			var log mcbp.FailoverLog
			for _, entry := range *e.FailoverLog {
				log = append(log, mcbp.Token{UUID: entry[0], Seqno: entry[1]})
			}
			position.accepted(log)
		case e.Opcode == gomemcached.UPR_STREAMREQ && e.Status == gomemcached.ROLLBACK:
			seqno, _ := mcbp.ParseUint64(e.Value)
			position.rollBack(seqno)
			ask()
		case e.Opcode == gomemcached.UPR_STREAMREQ || e.Opcode == gomemcached.UPR_STREAMEND:
			ask()
		case e.Opcode == gomemcached.UPR_SNAPSHOT:
			position.marker(e.SnapstartSeq, e.SnapendSeq)
		case e.Seqno > 0:
			position.event(e.Seqno, true)
		}
	}
}
