package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/internal/wire"
)

const (
	// quorumlessLimit is ample for a leader that acknowledges without its followers.
	quorumlessLimit = time.Second
	// sharedPullLimit is how long a pull among others waits, if its step does not say.
	sharedPullLimit = time.Second
	// A line is listened to for so long at a time, since the servers may be simulated.
	lineTurn, longestLineTurn = time.Millisecond, 32 * time.Millisecond
)

// crowd is the requests of a scenario that are not made one at a time: those that are
// async or come while such are outstanding, and those that may find no majority.
type crowd struct {
	// loose is the sender of the step that is being played, if that is one of them.
	loose *route
	// busy says that some have not been awaited, and overlaps that some have been sent
	// since the streams were read.
	busy, overlaps bool
	// queued ones are sent with the next step that is not async, so that they meet its fault.
	queued []*flight
	lines  []*line
	// clients are in the order of their first requests.
	clients []string
	latest  int64
}

// instant never repeats, so that what the kit did first is seen to have come first.
func (p *player) instant() int64 {
	p.latest = max(p.now(), p.latest+1)
	return p.latest
}

type route struct {
	js.Sender
	node int
}

// line is a client's connection to a node.
type line struct {
	*client
	route
	flights []*flight
}

// flight is a request on its way.
type flight struct {
	js.Operation
	route   route
	site    *site
	op      natswire.Op
	subject string
	// puller is set for a pull, which has a subscription of its own.
	puller *durable
	sid    string
	// over says that it has been answered or given up, and turnedAway that nothing took it up.
	over, turnedAway bool
}

// makeWayFor sends what is queued, and before a step that needs the streams at rest, awaits it.
func (p *player) makeWayFor(step conformance.Step, sender js.Sender) error {
	expect, expects := step.(js.Expect)
	_, waits := step.(js.Wait)
	switch {
	case sender.Async:
		return nil
	case waits || expects && !expect.NeedsReading() || js.MayOverlap(step) && (p.busy || !p.hasQuorum() || sender.Via != ""):
		return p.launch()
	}
	if err := p.await(); err != nil || p.hasQuorum() || step == (js.Await{}) {
		return err
	}
	p.history.Doubt(fmt.Sprintf("%q found no majority that was bound to answer", conformance.FormatStep(step)))
	return errOver
}

// as plays a step for its sender.
func (p *player) as(sender js.Sender, step conformance.Step, hold bool, play func() error) error {
	if sender == (js.Sender{}) && !p.busy && p.hasQuorum() {
		return play()
	}
	to, err := p.routeFor(sender)
	if err != nil {
		return err
	}
	if js.MayOverlap(step) && (sender.Async || p.busy || !p.hasQuorum() || !p.servers.isRunning(to.node)) {
		p.loose, p.busy = &to, p.busy || sender.Async
		p.loose.Async = sender.Async || hold
		defer func() { p.loose = nil }()
		return play()
	}
	if js.MayOverlap(step) {
		if err := p.await(); err != nil {
			return err
		}
	}
	p.hangUp()
	p.sender, p.node = sender.Client, to.node
	defer func() { p.hangUp(); p.sender, p.node = "", 0 }()
	return play()
}

func (p *player) routeFor(sender js.Sender) (route, error) {
	if sender.Client != "" && !slices.Contains(p.clients, sender.Client) {
		p.clients = append(p.clients, sender.Client)
	}
	if sender.Via == "" {
		return route{sender, p.servers.servingNode(slices.Index(p.clients, sender.Client) + 1)}, nil
	}
	var info natswire.StreamInfo
	var err error
	if isRole(sender.Via) && p.servers.boundTo(sender.Via) < 0 && p.hasQuorum() {
		info, err = p.awaitLeader(false)
	}
	node := p.nodeFor(sender.Via, info)
	if node < 0 {
		node = p.servers.servingNode(0)
	}
	return route{sender, node}, err
}

// overlap queues a request. Unless it is async it is then sent and waited for, and
// repeated while it is turned away by nodes that may yet elect a leader.
func (p *player) overlap(message outgoing) error {
	return p.fly(flight{Operation: js.Operation{Request: message.Request}, op: message.op})
}

func (p *player) fly(plan flight) error {
	plan.route, plan.site = *p.loose, p.site
	limit, patience := replyLimit, electionLimit
	if !p.servers.outages.MayServe(p.stream.settings.Replicas) || !p.servers.isRunning(plan.route.node) {
		limit, patience = quorumlessLimit, 0
	}
	_, err := wire.Poll(p.ctx, p.servers.Clock, patience, func() (bool, error) {
		f := new(plan)
		if p.queued = append(p.queued, f); plan.route.Async {
			return true, nil
		}
		err := p.launch()
		if err == nil {
			err = p.listen(limit+f.expires(), func() bool { return f.over })
		}
		return !f.turnedAway, err
	})
	return err
}

func (f *flight) expires() time.Duration {
	pull, _ := f.Request.Step.(js.Pull)
	return pull.Expires
}

func (p *player) overlapPull(c *durable, step js.Pull) error {
	if step.Batch = max(step.Batch, 1); !step.NoWait {
		step.Expires = cmp.Or(step.Expires, sharedPullLimit)
	}
	return p.fly(flight{Operation: js.Operation{Request: js.Request{Step: step}}, puller: c, op: natswire.Op{
		Subject: p.consumerSubject(natswire.APIConsumerNext, step.Name), Payload: encode(natswire.PullRequest{Batch: step.Batch, Expires: step.Expires, NoWait: step.NoWait}),
	}})
}

// overlapKV sends the publish that nats.go would, since its calls wait for their replies.
func (p *player) overlapKV(step js.KV) error {
	publish := js.Publish{Subject: step.Key}
	switch step.Call {
	case "create", "update":
		publish.ExpectLastSubjectSeq = &step.Revision
	case "delete":
		publish.Headers, publish.Size = "KV-Operation:DEL", new(uint32)
	case "purge":
		publish.Headers, publish.Size, publish.Rollup = "KV-Operation:PURGE", new(uint32), natswire.RollupSubject
	}
	return p.publish(publish, false)
}

// overlapStepDown does not wait for the election.
func (p *player) overlapStepDown(step js.Stepdown) error {
	if err := p.launch(); err != nil {
		return err
	}
	reply, err := p.askToStepDown(step)
	if err != nil && !passing(err) && !turnedAway(err) {
		return err
	}
	if p.balance[step.Verb()]--; err == nil && reply.Error == 0 {
		p.balance[step.Verb()] += 2
	}
	p.judge.Tick(p.now())
	p.judge.Fault("the leader", "was asked to give way")
	p.overlaps, p.reading = true, nil
	return nil
}

// launch sends the queued requests, a client at a time in turn.
func (p *player) launch() error {
	queued := p.queued
	p.queued = nil
	turns, lines := map[*flight]int{}, map[*flight]*line{}
	for i, f := range queued {
		turns[f] = len(slices.DeleteFunc(slices.Clone(queued[:i]), func(other *flight) bool { return other.route.Client != f.route.Client }))
		l, err := p.lineFor(f.route)
		if lines[f] = l; err != nil {
			return err
		}
	}
	slices.SortStableFunc(queued, func(a, b *flight) int { return turns[a] - turns[b] })
	defer p.turn(p.site)
	for _, f := range queued {
		p.turn(f.site)
		p.changed()
		p.judge.Launched()
		p.overlaps = true
		lines[f].carry(f, p.instant())
	}
	return nil
}

func (p *player) lineFor(to route) (*line, error) {
	if to.Via == "" {
		to.node = p.servers.servingNode(to.node)
	}
	for _, l := range p.lines {
		// An idle line may have been cut by a fault.
		if l.Client == to.Client && l.node == to.node && len(l.flights) > 0 && l.client != nil {
			return l, nil
		}
	}
	c, err := p.dialPatiently(to.node, cmp.Or(to.Client, clientName), true)
	if err == nil {
		p.lines = append(p.lines, &line{client: c, route: to})
		return p.lines[len(p.lines)-1], nil
	}
	return nil, err
}

// carry leaves a failure to send for the listening to find.
func (l *line) carry(f *flight, now int64) {
	f.Client, f.Node, f.Request.Sent, f.subject = l.name, nodeNames[l.node], now, l.newSubject()
	if l.flights = append(l.flights, f); f.puller != nil {
		f.subject, f.sid = f.subject+".pull", strconv.Itoa(l.requests+1)
		_ = l.send(natswire.Op{Kind: natswire.Sub, Subject: f.subject, SID: f.sid})
	}
	f.op.Kind, f.op.Reply = natswire.Pub, f.subject
	_ = l.send(f.op)
}

// listen takes replies for a time, or until it has enough.
func (p *player) listen(limit time.Duration, enough func() bool) error {
	defer p.turn(p.site)
	return p.member.Idle(func() error {
		clock := p.servers.Clock
		for deadline, turn := clock.Now().Add(limit), lineTurn; !enough() && clock.Now().Before(deadline); turn = min(2*turn, longestLineTurn) {
			if len(p.lines) == 0 {
				return clock.Sleep(p.ctx, deadline.Sub(clock.Now()))
			}
			for _, l := range slices.Clone(p.lines) {
				if err := p.listenTo(l, turn); err != nil {
					return err
				}
			}
		}
		return context.Cause(p.ctx)
	})
}

func (p *player) listenTo(l *line, turn time.Duration) error {
	for deadline := p.servers.Clock.Now().Add(turn); len(l.flights) > 0; {
		op, err := l.next(deadline)
		switch {
		case errors.Is(err, errSilence):
			return nil
		case errors.Is(err, errDisconnected):
			p.giveUp(l)
			return context.Cause(p.ctx)
		case err == nil && op.Kind == natswire.Msg:
			err = p.take(l, op)
		}
		if err != nil {
			return err
		}
	}
	p.giveUp(l)
	return nil
}

func (p *player) take(l *line, op natswire.Op) (err error) {
	at := slices.IndexFunc(l.flights, func(f *flight) bool { return f.subject == op.Subject || f.sid == op.SID })
	if at < 0 {
		return nil
	}
	f := l.flights[at]
	p.turn(f.site)
	switch status := op.Header.Status(); {
	case status == natswire.StatusNoResponders:
		f.turnedAway = true
	case f.puller == nil:
		f.Reply, err = p.decodeReply(outgoing{f.Request, f.op}, op)
		_, isPublish := f.Request.Step.(js.Publish)
		// Every node hears an API request, and one that sees no leader may refuse what the leader carries out.
		if f.turnedAway = turnedAway(err) && (isPublish || !p.clustered()); turnedAway(err) && !f.turnedAway {
			return nil
		}
	case op.Reply == "" && status != 0:
		// It may overtake the messages that it counts.
		unsent, uncounted := strconv.Atoi(op.Header.Get(natswire.HeaderPendingMessages))
		if status == natswire.StatusControl || uncounted == nil && len(f.Messages)+unsent < f.Request.Step.(js.Pull).Batch {
			return nil
		}
		f.Counted = uncounted == nil && status == natswire.StatusTimeout
	default:
		handed, err := p.handed(f.puller, op)
		handed.Received = p.instant()
		f.Messages, f.puller.deliveries = append(f.Messages, handed), max(f.puller.deliveries, handed.Delivery.Number)
		if err != nil || len(f.Messages) < f.Request.Step.(js.Pull).Batch {
			return err
		}
	}
	if f.over, l.flights = true, slices.Delete(l.flights, at, at+1); f.turnedAway || err != nil {
		return unlessTurnedAway(err)
	}
	f.Request.Returned = p.instant()
	p.judge.Overlapped(f.Operation)
	return nil
}

func unlessTurnedAway(err error) error {
	if turnedAway(err) {
		return nil
	}
	return err
}

// giveUp closes a line, and leaves the outcomes of its requests open.
func (p *player) giveUp(l *line) {
	for _, f := range l.flights {
		if f.over = true; f.puller != nil {
			f.puller.strays = true
		}
		p.turn(f.site)
		p.judge.Overlapped(f.Operation)
	}
	l.close()
	p.lines = slices.DeleteFunc(p.lines, func(other *line) bool { return other == l })
}

func (p *player) closeLines() {
	for _, l := range p.lines {
		l.close()
	}
}

// await has the requests that overlapped judged, if the streams can be read.
func (p *player) await() error {
	if !p.busy && !p.overlaps {
		return nil
	}
	if p.busy = false; p.hasQuorum() {
		return p.recover(true)
	}
	return p.hearAll()
}

func (p *player) hearAll() error {
	if err := p.launch(); err != nil || len(p.lines) == 0 {
		return err
	}
	// Only what is left of each request's time is waited for.
	var until int64
	for _, l := range p.lines {
		for _, f := range l.flights {
			until = max(until, f.Request.Sent+int64(replyLimit+f.expires()))
		}
	}
	return p.listen(max(time.Duration(until-p.now()), lateReplyLimit), func() bool { return len(p.lines) == 0 })
}

// land comes before a reading.
func (p *player) land() error {
	defer p.turn(p.site)
	err := p.hearAll()
	for p.overlaps = false; len(p.lines) > 0; {
		p.giveUp(p.lines[0])
	}
	if err == nil && p.judge.Done() {
		return errOver
	}
	return err
}
