package jetstream

import (
	"errors"
	"fmt"
	"strconv"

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

func (p *player) encodeRequest(request js.Request) (natswire.Op, error) {
	name := p.stream.name
	switch step := request.Step.(type) {
	case js.Publish:
		return natswire.Op{Subject: p.stream.prefix + step.Subject, Header: publishHeader(step), Payload: []byte(request.Body)}, p.withinWindow(request)
	case js.Purge:
		purge := natswire.PurgeRequest{Filter: p.absolute(step.Filter), Seq: step.Seq, Keep: step.Keep}
		if step.Outside {
			purge.Filter = "outside_" + purge.Filter
		}
		if purge == (natswire.PurgeRequest{}) && !step.EmptyJSON {
			return natswire.Op{Subject: natswire.APIStreamPurge + name}, nil
		}
		return natswire.Op{Subject: natswire.APIStreamPurge + name, Payload: encode(purge)}, nil
	case js.Delete:
		return natswire.Op{Subject: natswire.APIMessageDelete + name, Payload: encode(natswire.DeleteRequest{Seq: step.Seq, NoErase: !step.Erase})}, nil
	case js.Get:
		return natswire.Op{Subject: natswire.APIMessageGet + name, Payload: encode(natswire.GetRequest{Seq: step.Seq, LastBySubject: p.absolute(step.Last)})}, nil
	case js.Update:
		return natswire.Op{Subject: natswire.APIStreamUpdate + name, Payload: p.stream.config(step.Applied(p.stream.settings))}, nil
	case js.Stepdown:
		return natswire.Op{Subject: natswire.APIStepDown + name}, nil
	}
	return natswire.Op{}, target.Unhandled(request.Step)
}

func (p *player) absolute(filter string) string {
	if filter == "" {
		return ""
	}
	return p.stream.prefix + filter
}

func publishHeader(step js.Publish) (header natswire.Header) {
	if step.ID != "" {
		header = header.With(natswire.HeaderMsgID, step.ID)
	}
	if step.Rollup != "" {
		header = header.With(natswire.HeaderRollup, step.Rollup)
	}
	if step.ExpectLastSeq != nil {
		header = header.With(natswire.HeaderExpectedLastSeq, strconv.FormatUint(*step.ExpectLastSeq, 10))
	}
	if step.ExpectLastSubjectSeq != nil {
		header = header.With(natswire.HeaderExpectedLastSubjectSeq, strconv.FormatUint(*step.ExpectLastSubjectSeq, 10))
	}
	return header
}

// anyReply has the fields of the replies to all requests.
type anyReply struct {
	natswire.Reply
	Seq       uint64                  `json:"seq"`
	Duplicate bool                    `json:"duplicate"`
	Purged    uint64                  `json:"purged"`
	Message   *natswire.StoredMessage `json:"message"`
}

// decodeReply returns a refusal that will pass as the error.
func (p *player) decodeReply(payload []byte) (js.Reply, error) {
	raw, err := decode[anyReply](payload)
	switch {
	case err != nil:
		return js.Reply{}, err
	case raw.Error != nil && errors.As(p.servers.limited(raw.Error), new(roomError)):
		return js.Reply{}, p.servers.limited(raw.Error)
	case raw.Error != nil && (passing(raw.Error) || raw.Error.Code == natswire.CodeStreamNotFound):
		return js.Reply{}, raw.Error
	case raw.Error != nil && raw.Error.Code == 0:
		return js.Reply{}, malformedError{fmt.Errorf("an error with no err_code: %w", raw.Error)}
	case raw.Error != nil:
		return js.Reply{Error: uint16(raw.Error.Code), Description: raw.Error.Description}, nil
	case raw.Message != nil:
		return js.Reply{Message: p.stream.message(raw.Message.Seq, raw.Message.Subject, raw.Message.Data)}, nil
	}
	return js.Reply{Seq: raw.Seq, Duplicate: raw.Duplicate, Purged: raw.Purged}, nil
}

// perform makes a request and has its outcome judged, or holds it for the
// fault that follows.
func (p *player) perform(request js.Request, hold bool) error {
	if hold {
		p.held = &request
		return nil
	}
	_, err := p.request(request)
	return err
}

// request returns the reply, or nil if the outcome is unknown.
func (p *player) request(request js.Request) (*js.Reply, error) {
	message, err := p.encodeRequest(request)
	if err != nil {
		return nil, err
	}
	_, isGet := request.Step.(js.Get)
	_, isUpdate := request.Step.(js.Update)
	_, isDelete := request.Step.(js.Delete)
	repeatable := isGet || isUpdate || isDelete
	if !isGet {
		p.reading = nil
	}
	for tries, ignored := 1, 0; ; tries++ {
		reply, err := p.deliver(request, message)
		switch {
		case err == nil:
			return &reply, p.answered(request, reply)
		case errors.Is(err, errIgnored):
			// In a cluster a request can be lost between nodes, so once is no proof.
			if ignored++; ignored > 1 || !p.clustered() {
				p.judge.Ignored(request, p.framesAbout(message.Subject, 2))
				return nil, errOver
			}
		case !passing(err):
			return nil, err
		}
		p.judge.Unanswered(request)
		if _, err := p.awaitLeader(false); err != nil || !repeatable {
			return nil, err
		}
		if tries == mostTries {
			p.history.Doubt(fmt.Sprintf("%q went unanswered %d times, as the leader kept changing", conformance.FormatStep(request.Step), tries))
			return nil, nil
		}
	}
}

func (p *player) answered(request js.Request, reply js.Reply) error {
	if err := p.withinWindow(request); err != nil {
		return err
	}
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
	for deadline := p.servers.Clock.Now().Add(recoveryLimit); ; {
		returned := p.history.Call(clientName)
		payload, err := p.exchangePatiently(message)
		returned()
		var reply js.Reply
		if err == nil {
			reply, err = p.decodeReply(payload)
		}
		if !turnedAway(err) {
			return reply, err
		}
		if refusalMayMislead && !errors.Is(err, errNoResponders) {
			p.judge.Unanswered(request)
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
func (p *player) exchangePatiently(request natswire.Op) ([]byte, error) {
	c, err := p.connected()
	if err != nil {
		return nil, err
	}
	subject, err := c.askPatiently(request)
	if err != nil {
		return nil, p.checked(err)
	}
	leader := ""
	for round := 0; ; round++ {
		payload, err := c.await(subject, replyLimit, nil)
		if err = p.checked(err); !errors.Is(err, errSilence) || p.client != c {
			return payload, err
		}
		if round == silentRounds-1 {
			if c.caught != nil {
				return c.caught, nil
			}
			return nil, errIgnored
		}
		info, infoErr := p.info(replyLimit)
		if infoErr != nil || p.client != c || (round > 0 && leaderOf(info) != leader) {
			return nil, err
		}
		// Proving that a cluster ignores a request takes half a minute, which the
		// rest of the batch need not wait for.
		if p.clustered() && p.member.Awaited() {
			return nil, target.ErrRegroup
		}
		leader = leaderOf(info)
	}
}

func (p *player) update(step js.Update) error {
	// Limits set on one replica mean nothing until the others have its messages.
	rescaled := step.Replicas != 0 && step.Replicas != p.stream.settings.Replicas
	if rescaled {
		if err := p.verify(); err != nil {
			return err
		}
	}
	reply, err := p.request(js.Request{Step: step})
	switch {
	case err != nil:
		return err
	case reply == nil:
		p.history.Doubt("an update went unanswered, so the stream's settings are unknown")
		return errOver
	case reply.Error == 0:
		p.stream.settings = step.Applied(p.stream.settings)
	}
	if p.clustered() {
		// Each replica applies an update on its own, outside the stream's log.
		return p.verify()
	}
	return p.settle()
}
