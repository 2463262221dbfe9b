package jetstream

import (
	"errors"
	"fmt"
	"slices"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/natswire"
)

// silentRounds is how many times replyLimit a request may go unanswered by a
// leader that answers others.
const silentRounds = 3

// mostTries is how often a request that is safe to repeat is sent. On some
// releases the request itself costs the leader its place.
const mostTries = 8

// errIgnored is silence from a leader that answered other requests meanwhile.
var errIgnored = errors.New("the request was ignored")

// prepare takes any request but a publish.
func (p *player) prepare(step conformance.Step) (outgoing, error) {
	request := js.Request{Step: step}
	to := func(subject string, body []byte) (outgoing, error) {
		return outgoing{request, natswire.Op{Subject: subject + p.stream.name, Payload: body}}, nil
	}
	switch step := step.(type) {
	case js.Purge:
		purge := natswire.PurgeRequest{Filter: p.stream.absolute(step.Filter), Seq: step.Seq, Keep: step.Keep}
		if step.Outside {
			purge.Filter = "outside_" + purge.Filter
		}
		if purge == (natswire.PurgeRequest{}) && !step.EmptyJSON {
			return to(natswire.APIStreamPurge, nil)
		}
		return to(natswire.APIStreamPurge, encode(purge))
	case js.Delete:
		return to(natswire.APIMessageDelete, encode(natswire.DeleteRequest{Seq: step.Seq, NoErase: !step.Erase}))
	case js.Get:
		get := natswire.GetRequest{Seq: step.Seq, LastBySubject: p.stream.absolute(step.Last), NextBySubject: p.stream.absolute(step.Next)}
		switch {
		case !step.Direct:
			return to(natswire.APIMessageGet, encode(get))
		case step.Last != "" && step.Seq == 0 && step.Next == "":
			return outgoing{request, natswire.Op{Subject: natswire.APIDirectGet + p.stream.name + "." + get.LastBySubject}}, nil
		}
		return to(natswire.APIDirectGet, encode(get))
	case js.Info:
		if step == (js.Info{}) {
			return to(natswire.APIStreamInfo, nil)
		}
		return to(natswire.APIStreamInfo, encode(natswire.StreamInfoRequest{SubjectsFilter: p.stream.absolute(step.Subjects), DeletedDetails: step.Deleted, Offset: int(step.Offset)}))
	case js.Update:
		request.Config = p.stream.asked(step.Applied(p.stream.settings))
		return to(natswire.APIStreamUpdate, p.stream.config(step.Applied(p.stream.settings)))
	case js.Stepdown:
		if step.Consumer != "" {
			return outgoing{request, natswire.Op{Subject: p.consumerSubject(natswire.APIConsumerStepDown, step.Consumer)}}, nil
		}
		return to(natswire.APIStepDown, nil)
	}
	return outgoing{}, target.Unhandled(step)
}

// perform makes a request and has its outcome judged, or holds it for the
// fault that follows.
func (p *player) perform(step conformance.Step, hold bool) error {
	message, err := p.prepare(step)
	if err == nil {
		err = p.ready(step)
	}
	if err != nil {
		return err
	}
	return p.send(message, hold)
}

func (p *player) send(message outgoing, hold bool) (err error) {
	switch {
	case p.loose != nil:
		err = p.overlap(message)
	case hold:
		p.held, p.heldAt = &message, p.site
	default:
		_, err = p.request(message)
	}
	return err
}

// get asks the leader where direct gets are not allowed, as nats.go does, and also
// where a mirror might answer from a copy that rightly differs.
func (p *player) get(step js.Get, hold bool) error {
	isMirrored := slices.ContainsFunc(p.copies(), func(s *site) bool { return s.stream.settings.Mirror != "" })
	if step.Direct = step.Direct && p.stream.settings.AllowDirect && !isMirrored; step.Direct && p.clustered() && p.loose == nil {
		// Any replica may answer, so none may lag.
		if err := p.verify(); err != nil {
			return err
		}
	}
	return p.perform(step, hold)
}

func (p *player) now() int64 { return p.servers.Clock.Now().UnixNano() }

// request returns the reply, or nil if the outcome is unknown.
func (p *player) request(message outgoing) (*js.Reply, error) {
	request, repeatable := message.Request, true
	switch step := request.Step.(type) {
	case js.Get, js.Info, js.Nak, js.Progress:
	case js.Consumer, js.DeleteConsumer, js.Ack, js.Term:
		if p.stream.hasRetention() {
			p.changed()
		}
	case js.Update:
		p.changed()
		// Sealing changes other settings too, which the same request would then undo.
		repeatable = step.Sealed == nil
	case js.Delete:
		p.changed()
	default:
		p.changed()
		repeatable = false
	}
	for tries, ignored := 1, 0; ; tries++ {
		request.Sent = p.now()
		reply, err := p.deliver(request, message.op)
		switch {
		case err == nil:
			request.Returned = p.now()
			return &reply, p.answered(request, reply)
		case errors.Is(err, errIgnored):
			// In a cluster a request can be lost between nodes, so once is no proof.
			if ignored++; ignored > 1 || !p.clustered() {
				p.judge.Ignored(request, p.framesAbout(message.op.Subject, 2))
				return nil, errOver
			}
		case !passing(err):
			return nil, err
		}
		p.unanswered(request)
		if _, err := p.awaitLeader(false); err != nil || !repeatable {
			p.balance[request.Step.Verb()]--
			return nil, err
		}
		if tries == mostTries {
			p.history.Doubt(fmt.Sprintf("%q went unanswered %d times, as the leader kept changing", conformance.FormatStep(request.Step), tries))
			return nil, nil
		}
	}
}

// unanswered lets the judge allow for what expired before the request took effect.
func (p *player) unanswered(request js.Request) {
	p.judge.Tick(p.now())
	p.judge.Unanswered(request)
}

func (p *player) answered(request js.Request, reply js.Reply) error {
	if err := p.withinWindow(request); err != nil {
		return err
	}
	p.balance[request.Step.Verb()]++
	if p.judge.Answered(request, reply) && !p.judge.Done() {
		return nil
	}
	if p.reading = nil; p.judge.Done() {
		return errOver
	}
	return p.verify()
}

// deliver repeats a request only while it is turned away.
func (p *player) deliver(request js.Request, message natswire.Op) (js.Reply, error) {
	// Every node hears an API request, and one that sees no leader may refuse
	// what the leader carries out. Only the leader hears a publish.
	_, isPublish := request.Step.(js.Publish)
	refusalMayMislead := p.clustered() && !isPublish
	busy := stopwatch{longestLap: longestAnswer}
	for deadline := p.servers.Clock.Now().Add(recoveryLimit); ; {
		returned := p.history.Call(p.party())
		answer, err := p.exchangePatiently(message)
		returned()
		var reply js.Reply
		if err == nil {
			reply, err = p.decodeReply(outgoing{request, message}, answer)
		}
		if !turnedAway(err) {
			return reply, err
		}
		// No earlier publish is under way for so long.
		if hasCode(err, natswire.CodeDuplicateInProcess) && busy.lap(p.servers.Clock.Now()) >= trailingLimit {
			return js.Reply{Error: uint16(natswire.CodeDuplicateInProcess), Description: err.Error()}, nil
		}
		if refusalMayMislead && !errors.Is(err, errNoResponders) {
			p.unanswered(request)
			refusalMayMislead = false
		}
		if p.servers.Clock.Now().After(deadline) {
			p.judge.Stalled(fmt.Sprintf("the stream has a leader, but turns requests away for %s: %v", recoveryLimit, err))
			return reply, errOver
		}
		if _, err := p.awaitLeader(false); err != nil {
			return reply, err
		}
		if err := p.servers.Clock.Sleep(p.ctx, retryPause); err != nil {
			return reply, err
		}
	}
}

func turnedAway(err error) bool {
	return errors.Is(err, errNoResponders) || errors.As(err, new(*natswire.APIError))
}

// exchangePatiently checks between waits that the stream has the same leader.
func (p *player) exchangePatiently(request natswire.Op) (none natswire.Op, err error) {
	c, err := p.connected()
	if err != nil {
		return none, err
	}
	subject, err := c.askPatiently(request)
	if err != nil {
		return none, p.checked(err)
	}
	leader := ""
	for round := 0; ; round++ {
		reply, err := c.await(subject, replyLimit, nil)
		if err = p.checked(err); !errors.Is(err, errSilence) || p.client != c {
			return reply, err
		}
		if round == silentRounds-1 {
			if c.caught != nil {
				return *c.caught, nil
			}
			return none, errIgnored
		}
		info, infoErr := p.info(replyLimit)
		if errors.As(infoErr, new(malformedError)) {
			return none, infoErr
		}
		if infoErr != nil || p.client != c || (round > 0 && leaderOf(info) != leader) {
			return none, err
		}
		// Proving that a cluster ignores a request takes half a minute, which the
		// rest of the batch need not wait for.
		if p.clustered() && p.member.Awaited() {
			return none, target.ErrRegroup
		}
		leader = leaderOf(info)
	}
}

func (p *player) update(step js.Update) error {
	// Limits set on one replica mean nothing until the others have its messages.
	rescaled := step.Replicas != 0 && step.Replicas != p.stream.settings.Replicas
	err := p.ready(step)
	if err == nil && (rescaled || step.Sources != "") {
		err = p.at(append(p.originsOf(step.Applied(p.stream.settings)), p.site), p.verify)
	}
	if err == nil && step.Retention != "" {
		err = p.awaitReadersGone()
	}
	if err != nil {
		return err
	}
	message, err := p.prepare(step)
	if err != nil {
		return err
	}
	p.unsyncedSettings = true
	reply, err := p.request(message)
	switch {
	case err != nil:
		return err
	case reply == nil:
		p.history.Doubt("an update went unanswered, so the stream's settings are unknown")
		return errOver
	case reply.Error == 0:
		p.stream.settings = step.Applied(p.stream.settings)
		p.behind = p.stream.settings.IsCopy()
	}
	if !p.clustered() {
		return p.settle()
	}
	// Each replica applies an update on its own, outside the stream's log.
	if err := p.verifyWithConsumers(); err != nil {
		return err
	}
	return p.awaitSettings()
}
