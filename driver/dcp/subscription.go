package dcp

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/wire"
)

const (
	// Each rollback goes to an older branch or to 0, and the judge fails any
	// that does not, so this bound is never met.
	maxRollbacks = 30
	unknownUUID  = 0xbadc0ffee
)

var streamFlags = map[string]memd.DcpStreamAddFlag{
	"disk-only": memd.DcpStreamAddFlagDiskOnly, "to-latest": memd.DcpStreamAddFlagLatest,
	"active-only": memd.DcpStreamAddFlagActiveOnly, "strict-uuid": memd.DcpStreamAddFlagStrictVBUUID,
	"from-latest": mcbp.StreamFromLatest, "ignore-purged": mcbp.StreamIgnorePurgedTombstones, "undefined": 0x08,
}

// wish is what a stream step asks for, apart from where to start.
type wish struct {
	step  dcp.Stream
	flags memd.DcpStreamAddFlag
	end   uint64
}

// subscription is a named stream of the scenario. It outlives requests and
// connections.
type subscription struct {
	name string
	id   uint16
	wish wish
	// position counts only while feed is nil.
	position dcp.Position
	feed     *dcp.Feed
	// done says that the consumer wants no more of it.
	done bool
	// since is what has happened since a step last named it.
	since transcript
}

func (s *subscription) open() bool { return s.feed != nil && s.feed.Outcome().Open }

func (s *subscription) forget() {
	s.since, s.done = transcript{}, false
	if s.open() {
		s.since.feeds = append(s.since.feeds, s.feed)
	}
}

func (p *player) subscription(name string) *subscription {
	for _, known := range p.subscriptions {
		if known.name == name {
			return known
		}
	}
	added := &subscription{name: name, id: uint16(len(p.subscriptions) + 1)}
	p.subscriptions = append(p.subscriptions, added)
	return added
}

// consume plays a step of the consumer's. One that finds the connection gone
// is left undone, and the next request connects again.
func (p *player) consume(step conformance.Step) error {
	err := p.consumerStep(step)
	if errors.Is(err, errOver) {
		p.disconnect()
		return nil
	}
	return err
}

func (p *player) consumerStep(step conformance.Step) (err error) {
	switch step := step.(type) {
	case dcp.Disconnect:
		p.disconnect()
		return nil
	case dcp.Connect:
		p.disconnect()
		p.options = step
	case dcp.Resume:
		if p.subscription(step.Name).open() {
			p.disconnect()
		}
	case dcp.Read, dcp.Stall, dcp.Ack:
		if p.consumer == nil {
			return nil
		}
	}
	if p.consumer == nil {
		if p.consumer, err = p.connect(consumerName, p.options); err != nil {
			return err
		}
	}
	return p.consumer.step(step)
}

func (p *player) disconnect() {
	if p.consumer == nil {
		return
	}
	p.consumer.close()
	p.consumer = nil
	for _, s := range p.subscriptions {
		s.done = true
	}
}

func (c *consumer) step(step conformance.Step) error {
	switch step := step.(type) {
	case dcp.Stream:
		return c.stream(step)
	case dcp.Resume:
		s := c.subscription(step.Name)
		s.forget()
		return c.resume(s)
	case dcp.Close:
		return c.closeStream(c.subscription(step.Name))
	case dcp.Read:
		return c.read(reading{acknowledge: true, exact: step.Exact, events: step.Events})
	case dcp.Query:
		return c.query(step)
	case dcp.Stall:
		return c.read(reading{})
	case dcp.Ack:
		return c.acknowledge(cmp.Or(step.Bytes, math.MaxInt))
	case dcp.Listen:
		return c.listen(step)
	case dcp.Connect:
		return nil
	}
	return target.Unhandled(step)
}

func (c *consumer) stream(step dcp.Stream) error {
	wanted := wish{step: step, end: c.judge.Seqno(cmp.Or(step.To, "max"))}
	for _, name := range step.Flags {
		wanted.flags |= streamFlags[name]
	}
	from := dcp.Position{
		UUID: c.uuid(step.UUID), Seqno: c.judge.Seqno(step.From), Purge: c.judge.Seqno(step.PurgeSeqno),
		SnapshotStart: c.judge.Seqno(cmp.Or(step.SnapshotStart, step.From)),
		SnapshotEnd:   c.judge.Seqno(cmp.Or(step.SnapshotEnd, step.From)),
	}
	s := c.subscription(step.Name)
	s.forget()
	if !s.open() {
		s.id, s.wish, s.position, s.feed = cmp.Or(step.ID, s.id), wanted, from, nil
	}
	_, err := c.request(s, wanted, from)
	return err
}

func (c *consumer) uuid(which string) uint64 {
	log := c.log
	switch which {
	case "zero":
		return 0
	case "unknown":
		return unknownUUID
	case "oldest":
		return log[len(log)-1].UUID
	}
	return log[0].UUID
}

// resume asks from where the consumer stands until it is no longer told to roll back.
func (c *consumer) resume(s *subscription) error {
	for range maxRollbacks {
		if s.feed != nil {
			s.position = s.feed.Position()
			s.wish.flags &^= mcbp.StreamFromLatest
		}
		outcome, err := c.request(s, s.wish, s.position)
		if err != nil || memd.StatusCode(outcome.Status) != memd.StatusRollback {
			return err
		}
		to, log := outcome.Rollback, c.log
		s.feed, s.position = nil, dcp.Position{Seqno: to, SnapshotStart: to, SnapshotEnd: to}
		if branch := slices.IndexFunc(log, func(entry mcbp.Token) bool { return entry.Seqno <= to }); branch >= 0 && to > 0 {
			s.position.UUID = log[branch].UUID
		}
	}
	return c.abandon("a stream was told to roll back %d times in a row", maxRollbacks)
}

// request sends one stream request, again while the failure is temporary.
func (c *consumer) request(s *subscription, wanted wish, from dcp.Position) (dcp.Outcome, error) {
	if wanted.flags&memd.DcpStreamAddFlagDiskOnly != 0 {
		if err := c.awaitPersistence(); err != nil {
			return dcp.Outcome{}, err
		}
	}
	extras := mcbp.StreamRequest{
		Flags: wanted.flags, Start: from.Seqno, End: wanted.end,
		UUID: from.UUID, SnapStart: from.SnapshotStart, SnapEnd: from.SnapshotEnd,
	}
	request := mcbp.Frame{Opcode: memd.CmdDcpStreamReq, VBucket: c.site.VBucket, Extras: extras.Append(nil), Value: c.requestJSON(wanted.step, s.id, from.Purge)}
	var status memd.StatusCode
	answered, err := wire.Poll(c.ctx, c.site.Clock, c.site.Patience.Reply, func() (done bool, err error) {
		status, err = c.call(request)
		return !kv.Temporary(status), err
	})
	if err != nil {
		return dcp.Outcome{}, err
	}
	if !answered {
		return dcp.Outcome{}, c.abandon("stream requests were answered with %s for %v", mcbp.StatusName(status), c.site.Patience.Reply)
	}
	if c.judged.Misanswered() {
		_, err := c.receive(c.site.Clock.Now().Add(c.site.Patience.Quiet))
		return dcp.Outcome{}, cmp.Or(err, errOver)
	}
	feed := c.judged.Requested()
	s.since.note(status, feed)
	if status == memd.StatusSuccess {
		s.wish, s.feed = wanted, feed
	}
	return feed.Outcome(), nil
}

func (c *consumer) requestJSON(step dcp.Stream, id uint16, purge uint64) []byte {
	var fields []string
	if step.Filter != nil {
		ids := make([]string, len(step.Filter))
		for i, name := range step.Filter {
			ids[i] = fmt.Sprintf(`"%x"`, c.writer.collectionID(name))
		}
		fields = append(fields, `"collections":[`+strings.Join(ids, ",")+`]`)
	}
	if step.Scope != "" {
		fields = append(fields, fmt.Sprintf(`"scope":"%x"`, c.writer.scopeID(step.Scope)))
	}
	if purge != 0 {
		fields = append(fields, fmt.Sprintf(`"purge_seqno":"%d"`, purge))
	}
	if uid, named := map[string]uint64{"zero": 0, "current": c.writer.manifest, "ahead": c.writer.manifest + 1<<32}[step.Manifest]; named {
		fields = append(fields, fmt.Sprintf(`"uid":"%x"`, uid))
	}
	if step.ExtraKey {
		fields = append(fields, `"unheard_of":true`)
	}
	switch {
	case step.Flaw == "empty-object":
		return []byte("{}")
	case step.Flaw == "not-json":
		return []byte("{collections")
	case step.Flaw == "zero-id":
		fields = append(fields, `"sid":0`)
	case c.streamIDs != (step.Flaw == "wrong-id"):
		fields = append(fields, `"sid":`+strconv.Itoa(int(id)))
	}
	if fields == nil {
		return nil
	}
	return []byte("{" + strings.Join(fields, ",") + "}")
}

func (c *consumer) closeStream(s *subscription) error {
	s.forget()
	s.done = true
	request := mcbp.Frame{Opcode: memd.CmdDcpCloseStream, VBucket: c.site.VBucket}
	if c.streamIDs {
		request.Framing = mcbp.AppendStreamID(nil, s.id)
	}
	status, err := c.call(request)
	s.since.note(status, nil)
	return err
}
