package reference

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/passive"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/knobs"
)

// fault is one way to get a consumer wrong. Those with a ticket or a commit re-enact a real client's.
type fault string

const (
	markerAdoptedEarly fault = "JDCP-95: a marker is adopted before its first event"
	markerEndSaved     fault = "a marker's end is saved as the position"
	boundsNotSaved     fault = "KAFKAC-303: offsets lack the snapshot's bounds"
	unorderedSaved     fault = "positions are saved inside an out-of-order snapshot"
	oldestEntry        fault = "JDCP-23: the oldest failover entry is taken as current"
	uuidZeroed         fault = "go-dcp 154be8f: uuid 0 after a partial rollback"
	rollbackIgnored    fault = "a rollback is answered with the same request"
	reasonUnlisted     fault = "go-dcp b42510e: only listed end reasons reopen the stream"
	unpackedSizesAcked fault = "JDCP-83: decompressed sizes are acknowledged"
	advancesNotAcked   fault = "JDCP-184: seqno-advanced is never acknowledged"
	noopOpaqueDropped  fault = "gocbcore 5518977: the reply to a noop lacks its opaque"
	onlyDocumentsCount fault = "only documents move the position"
	noopsNotEnabled    fault = "collections are used without noops"
)

// bookkeeper keeps a consumer's position, rightly unless it has a fault.
type bookkeeper struct {
	fault fault
	mcbp.StreamRequest
	log mcbp.FailoverLog
	// marked are the latest marker's bounds, and greatest the highest seqno of an out-of-order snapshot.
	marked    [2]uint64
	unordered bool
	greatest  uint64
}

func (b *bookkeeper) request() mcbp.StreamRequest {
	request := b.StreamRequest
	if request.End = mcbp.NoEnd; b.fault == boundsNotSaved {
		request.SnapStart, request.SnapEnd = b.Start, b.Start
	}
	return request
}

func (b *bookkeeper) accepted(log mcbp.FailoverLog) {
	if b.log, b.UUID, b.unordered = log, log[0].UUID, false; b.fault == oldestEntry {
		b.UUID = log[len(log)-1].UUID
	}
}

func (b *bookkeeper) rollBack(to uint64) {
	if b.fault == rollbackIgnored {
		return
	}
	b.Start, b.SnapStart, b.SnapEnd = to, to, to
	if at := slices.IndexFunc(b.log, func(entry mcbp.Token) bool { return entry.Seqno <= to }); b.fault == uuidZeroed || at < 0 {
		b.UUID = 0
	} else {
		b.UUID = b.log[at].UUID
	}
}

func (b *bookkeeper) marker(start, end uint64) {
	switch b.marked = [2]uint64{start, end}; b.fault {
	case markerAdoptedEarly:
		b.SnapStart, b.SnapEnd = start, end
	case markerEndSaved:
		b.Start, b.SnapStart, b.SnapEnd = end, end, end
	}
}

func (b *bookkeeper) event(seqno uint64, isDocument bool) {
	switch {
	case !isDocument && b.fault == onlyDocumentsCount, b.fault == markerEndSaved && !b.unordered:
	case !b.unordered:
		b.Start, b.SnapStart, b.SnapEnd = seqno, b.marked[0], b.marked[1]
	case b.fault == unorderedSaved:
		b.Start, b.SnapStart, b.SnapEnd = seqno, seqno, seqno
		fallthrough
	default:
		b.greatest = max(b.greatest, seqno)
	}
}

func (b *bookkeeper) outOfOrder(begins bool) {
	if b.unordered = begins; begins {
		b.greatest = 0
	} else {
		b.Start, b.SnapStart, b.SnapEnd = b.greatest, b.greatest, b.greatest
	}
}

// rawConsumer has a new name on each connection, and acknowledges every message.
type rawConsumer struct {
	bookkeeper
	filter   string
	conn     net.Conn
	requests uint32
}

func (c *rawConsumer) send(frame mcbp.Frame) { _, _ = c.conn.Write(frame.Append(nil)) }

func (c *rawConsumer) ask() {
	c.requests++
	c.send(mcbp.Frame{Opcode: memd.CmdDcpStreamReq, Opaque: c.requests, Extras: c.request().Append(nil), Value: []byte(c.filter)})
}

func (c *rawConsumer) converse(server *Server) {
	c.send(mcbp.Frame{Opcode: memd.CmdHello, Value: mcbp.AppendFeatures(nil, memd.FeatureXerror, memd.FeatureSnappy, memd.FeatureCollections)})
	c.send(mcbp.PlainLogin(server.Username, server.Password))
	c.send(mcbp.Frame{Opcode: memd.CmdSelectBucket, Key: []byte("default")})
	c.send(mcbp.Frame{Opcode: memd.CmdDcpOpenConnection, Key: fmt.Append(nil, c.requests), Extras: mcbp.AppendOpen(nil, memd.DcpOpenFlagProducer|memd.DcpOpenFlagIncludeDeleteTimes)})
	for key, value := range map[string]any{"enable_noop": c.fault != noopsNotEnabled, "connection_buffer_size": 512, "enable_expiry_opcode": true, "enable_out_of_order_snapshots": true} {
		c.send(mcbp.Frame{Opcode: memd.CmdDcpControl, Key: []byte(key), Value: fmt.Append(nil, value)})
	}
	c.ask()
	reader, rollbacks := mcbp.NewReader(c.conn), 0
	for frame, err := reader.Next(); err == nil; frame, err = reader.Next() {
		switch {
		case frame.Opcode == memd.CmdDcpNoop && c.fault == noopOpaqueDropped:
			c.send(mcbp.Frame{Magic: mcbp.Response, Opcode: memd.CmdDcpNoop})
		case frame.Opcode == memd.CmdDcpNoop:
			c.send(frame.Reply(memd.StatusSuccess))
		case !frame.Magic.IsResponse():
			c.message(frame)
		case frame.Opcode != memd.CmdDcpStreamReq:
		case frame.Status == memd.StatusSuccess:
			c.accepted(must.Get(mcbp.ParseFailoverLog(frame.Value)))
			rollbacks = 0
		case frame.Status == memd.StatusRollback && rollbacks < 5:
			rollbacks++
			c.rollBack(must.Get(mcbp.ParseUint64(frame.Value)))
			c.ask()
		case frame.Status == memd.StatusTmpFail || frame.Status == memd.StatusOutOfMemory:
			c.ask()
		}
	}
}

func (c *rawConsumer) message(frame *mcbp.Frame) {
	size := len(frame.Raw)
	if plain, _, _ := frame.Plain(); c.fault == unpackedSizesAcked {
		size += len(plain) - len(frame.Value)
	}
	if frame.Opcode != memd.CmdDcpSeqNoAdvanced || c.fault != advancesNotAcked {
		c.send(mcbp.Frame{Opcode: memd.CmdDcpBufferAck, Extras: mcbp.Uint32(uint32(size))})
	}
	number, _ := mcbp.ParseUint32(frame.Extras)
	switch reason := memd.StreamEndStatus(number); frame.Opcode {
	case memd.CmdDcpSnapshotMarker:
		marker := must.Get(mcbp.ParseMarker(frame.Extras, frame.Value))
		c.marker(marker.Start, marker.End)
	case memd.CmdDcpOsoSnapshot:
		c.outOfOrder(number == mcbp.OSOBegin)
	case memd.CmdDcpStreamEnd:
		final := []memd.StreamEndStatus{memd.StreamEndOK, memd.StreamEndClosed, memd.StreamEndFilterEmpty, mcbp.StreamEndLostPrivileges}
		if !slices.Contains(final, reason) && (c.fault != reasonUnlisted || reason != mcbp.StreamEndRollback) {
			c.ask()
		}
	default:
		c.event(must.Get(mcbp.ParseUint64(frame.Extras[:8])), frame.Opcode != memd.CmdDcpSeqNoAdvanced && frame.Opcode != memd.CmdDcpEvent)
	}
}

// pipes is a listener in memory, so that a test can run on a clock that never waits.
type pipes struct {
	net.Listener
	conns chan net.Conn
	ctx   context.Context
}

func (p pipes) Close() error { return nil }

func (p pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return conn, nil
	case <-p.ctx.Done():
		return nil, net.ErrClosed
	}
}

func runGauntlet(t *testing.T, c *rawConsumer, freedoms uint64) (verdict Verdict, unfinished error) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		server := &Server{Username: "u", Password: "p", host: wire.NewHost()}
		must.Do(server.buildCluster(knobs.New(nil, freedoms, nil), Options{VBuckets: 1}))
		listener := pipes{conns: make(chan net.Conn), ctx: ctx}
		server.host.ServeObserved(listener, server.cluster.Node(0).Accept, server.judge)
		go func() {
			for (wire.RealTime{}).Sleep(ctx, judgeInterval) == nil {
				var far net.Conn
				c.conn, far = net.Pipe()
				select {
				case listener.conns <- far:
					c.converse(server)
				case <-ctx.Done():
				}
			}
		}()
		limited, cancel := context.WithTimeout(ctx, 2*patience)
		defer cancel()
		unfinished = server.Gauntlet(limited, nil)
		stop()
		server.Close()
		verdict = server.Verdict()
	})
	return verdict, unfinished
}

func rulesOf(findings []conformance.Finding) string {
	var names []string
	for _, finding := range findings {
		names = append(names, strings.TrimPrefix(finding.Rule, "dcp-client/"))
	}
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), " ")
}

// requireClean also wants every rule to have been put to the test, but for some.
func requireClean(t *testing.T, verdict Verdict, unfinished error, untested ...string) {
	t.Helper()
	if unfinished != nil || len(verdict.Violations)+len(verdict.Warnings) > 0 {
		t.Errorf("%v\nviolations: %+v\nwarnings: %+v", unfinished, verdict.Violations, verdict.Warnings)
	}
	for _, rule := range passive.Clients.Spec {
		kept := slices.ContainsFunc(verdict.Connections, func(o passive.Outcome) bool { return slices.Contains(o.Rules, rule.ID) })
		if !kept && !slices.Contains(untested, rule.ID) {
			t.Errorf("%s was not judged", rule.ID)
		}
	}
}

const (
	defaultOnly    = `{"collections":["0"]}`
	needsAnyFilter = "dcp-client/unordered-snapshot-finished"
)

func TestACorrectConsumerPassesTheGauntlet(t *testing.T) {
	verdict, unfinished := runGauntlet(t, &rawConsumer{filter: defaultOnly}, 0)
	requireClean(t, verdict, unfinished)
	for freedoms := range uint64(3) {
		verdict, unfinished = runGauntlet(t, &rawConsumer{}, freedoms)
		// With freedoms, a cut may fall between two snapshots.
		requireClean(t, verdict, unfinished, needsAnyFilter, "dcp-client/partial-snapshot-declared")
	}
}

func TestTheGauntletCatchesAFaultyConsumerForEachRule(t *testing.T) {
	var covered []string
	for fault, want := range map[fault]string{
		markerAdoptedEarly: "request-in-range", markerEndSaved: "resume-skips-nothing", boundsNotSaved: "partial-snapshot-declared",
		unorderedSaved: "unordered-snapshot-finished", oldestEntry: "uuid-belongs-to-position", uuidZeroed: "uuid-belongs-to-position",
		rollbackIgnored: "rollback-obeyed", reasonUnlisted: "stream-end-handled", unpackedSizesAcked: "acks-only-what-was-sent",
		advancesNotAcked: "acks-everything", noopOpaqueDropped: "noop-answered", onlyDocumentsCount: "position-advances", noopsNotEnabled: "negotiation-kept",
	} {
		verdict, _ := runGauntlet(t, &rawConsumer{bookkeeper: bookkeeper{fault: fault}, filter: defaultOnly}, 0)
		raised := verdict.Violations
		if fault == onlyDocumentsCount {
			raised = append(raised, verdict.Warnings...)
		}
		shows(t, string(fault), rulesOf(raised), want)
		covered = append(covered, want)
	}
	shows(t, "rules covered", len(slices.Compact(slices.Sorted(slices.Values(covered)))), fmt.Sprint(len(passive.Clients.Spec)))
}
