package jetstream

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/batch"
	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/internal/wire"
)

// errOver ends a scenario whose history already says why.
var errOver = errors.New("the scenario is over")

// mortal is a scenario whose messages may expire.
var mortal = conformance.Shape{"stream.max-age|update.max-age|publish.ttl"}

// player plays one scenario. It acts on the site that it was last turned to.
type player struct {
	session
	*site
	scenario  *conformance.Scenario
	member    batch.Member
	judge     *js.Judge
	directory js.Directory
	sites     []*site

	published, streams int
	// held is the request that the next step sends just before its fault, to heldAt.
	held   *outgoing
	heldAt *site
	// hasty says that nodes have been started and not waited for, and touring that a
	// reading is to pass the lead around if it must.
	hasty, touring bool
	// lagging counts, during a reading, how long a follower has held it up.
	lagging *stopwatch
	crowd
	// harmed nodes have lost some of their disk, and have not been read since. damaged
	// says that one of them lost more than it had left unsynced.
	harmed  []string
	damaged bool
	// firstUsed says when each message id was, if the window is short.
	firstUsed map[string]time.Time
	// twins counts the requests for a consumer that made two.
	twins int
	// balance has for each verb how many more requests were answered than given up
	// on. Those that a fault was meant to cut off do not count.
	balance map[string]int

	release
	maxPayload int
}

func (p *player) play() error {
	if unmet := p.servers.Lacks(p.scenario); unmet != "" && !p.rehearses() {
		p.history.Skip(unmet)
		return nil
	}
	err := p.playSteps()
	if malformed, ok := errors.AsType[malformedError](err); ok {
		p.judge.Malformed(malformed)
		return nil
	}
	if errors.Is(err, errOver) {
		return nil
	}
	return err
}

func (p *player) playSteps() error {
	if err := p.setUp(); err != nil {
		return err
	}
	steps := p.scenario.Steps
	for i, step := range steps {
		p.history.Begin(i)
		if err := p.playStep(step, i+1 < len(steps) && strikesInFlight(steps[i+1])); err != nil {
			return err
		}
		if p.judge.Done() {
			return errOver
		}
	}
	p.history.Begin(len(steps))
	if err := p.mendAll(); err != nil {
		return err
	}
	if err := p.at(p.sites, p.finalReading); err != nil {
		return err
	}
	if err := p.at(p.sites, p.outlive); err != nil {
		return err
	}
	if err := p.finishUpgrade(); err != nil {
		return err
	}
	for _, verb := range slices.Sorted(maps.Keys(p.balance)) {
		if p.balance[verb] < 0 {
			p.history.Doubt("most of the " + verb + " requests, if not all, were never answered")
		}
	}
	return nil
}

func (p *player) setUp() error {
	var settings js.Stream
	var ahead js.Directory
	for i, step := range p.scenario.Steps {
		at, _ := ahead.Locate(step)
		if given, ok := step.(js.Stream); ok && at == 0 {
			settings = given
			p.history.Begin(i)
		}
	}
	p.site, p.balance = &site{stream: p.nameStream(settings)}, map[string]int{}
	p.sites = []*site{p.site}
	p.judge = js.NewJudge(p.history, p.stream.settings, p.clustered())
	c, err := p.connected()
	if err != nil {
		return err
	}
	p.release, p.maxPayload = release(cmp.Or(p.servers.Version, c.greeting.Version)), c.greeting.MaxPayload
	if reason := p.lacking(p.scenario); reason != "" {
		p.history.Skip(reason)
		return errOver
	}
	if err := p.checkStorage(); err != nil {
		return err
	}
	if err := p.createStream(); err != nil {
		return err
	}
	if p.servers.fresh && p.clustered() && target.Faults(p.scenario) != "" {
		if err := p.placeLeader(); err != nil {
			return err
		}
		if err := p.member.Meet(p.ctx, func() error { return p.servers.addSpares(p.ctx) }); err != nil {
			return err
		}
	}
	return p.writeBackSetUp()
}

func (p *player) clustered() bool { return p.servers.Nodes > 1 }

// rehearses reports whether it plays a scenario for a cluster on a lone server.
func (p *player) rehearses() bool { return p.servers.Nodes < SetupFor(p.scenario).Nodes }

// disturbed ends a playing that timing has spoilt. A real server gets another.
func (p *player) disturbed(reason string) error {
	p.history.Doubt(reason)
	if _, simulated := p.servers.Clock.(*wire.Sim); simulated {
		return errOver
	}
	return target.ErrRegroup
}

func (p *player) playStep(step conformance.Step, hold bool) error {
	at, err := p.directory.Locate(step)
	if err != nil {
		return err
	}
	if _, pulls := step.(js.Pull); !pulls {
		if err := p.makeUpForHaste(); err != nil {
			return err
		}
	}
	if _, isFault := faultOf(step); isFault {
		p.turn(p.sites[at])
		return p.playFault(step)
	}
	step, sender := js.WithoutSender(step)
	if err := p.makeWayFor(step, sender); err != nil {
		return err
	}
	if settings, creates := step.(js.Stream); creates && at > 0 {
		return p.addStream(settings)
	}
	p.turn(p.sites[at])
	return p.as(sender, step, hold, func() error { return p.playAction(step, hold) })
}

func (p *player) playAction(step conformance.Step, hold bool) (err error) {
	switch step := p.stream.local(step).(type) {
	case js.Server, js.Stream, js.Await:
		return nil
	case js.Expect:
		return p.expect(step)
	case js.Replace:
		return p.replace(step)
	case js.Stepdown:
		return p.stepDown(step)
	case js.KV:
		return p.callKV(step)
	case js.Object:
		return p.callObject(step)
	case js.Publish:
		return p.publish(step, hold)
	case js.Get:
		return p.get(step, hold)
	case js.Wait:
		if p.overlaps {
			return p.listen(step.Duration, func() bool { return false })
		}
		if p.hasQuorum() {
			// Origins may lose messages meanwhile.
			err = p.at(p.sites, p.catchUp)
		}
		return cmp.Or(err, p.wait(step.Duration))
	case js.Update:
		// The driver must know the settings, so an update is never left in flight.
		return unavailable(p.update(step))
	case js.Recreate:
		return p.recreate(step)
	default:
		return p.playRequest(step, hold)
	}
}

func (p *player) playRequest(step conformance.Step, hold bool) error {
	switch step := step.(type) {
	case js.Consumer:
		return unavailable(p.configureConsumer(step))
	case js.DeleteConsumer:
		return p.deleteConsumer(step)
	case js.Pull:
		return p.withDurable(step, step.Name, func(c *durable) error { return p.playPull(c, step) })
	case js.Ack:
		return p.answer(step, natswire.Ack, func(ack js.Ack) conformance.Step { return ack }, hold)
	case js.Term:
		return p.answer(js.Ack(step), natswire.Term, func(ack js.Ack) conformance.Step { return js.Term(ack) }, hold)
	case js.Progress:
		return p.answer(js.Ack(step), natswire.Progress, func(ack js.Ack) conformance.Step { return js.Progress(ack) }, hold)
	case js.Nak:
		return p.nak(step, hold)
	}
	return p.perform(step, hold)
}

func (p *player) wait(duration time.Duration) error {
	return p.member.Idle(func() error { return p.servers.Clock.Sleep(p.ctx, duration) })
}

func (p *player) expect(step js.Expect) error {
	if p.rehearses() {
		return nil
	}
	var reading js.Reading
	if step.NeedsReading() {
		if err := p.verifyEveryReplica(); err != nil {
			return err
		}
		reading = *p.reading
	}
	p.judge.Expect(step, reading)
	// A stall may have let messages expire before their time in the scenario.
	if p.scenario.Has(mortal) {
		if judged := p.history.Judge(nil); judged.Verdict == conformance.Inconclusive {
			return p.disturbed(judged.Reason)
		}
	}
	return nil
}

// finalReading also looks subjects up, which takes another path through a store
// than a consumer does, and takes what the consumers still owe.
func (p *player) finalReading() error {
	const mostLookups = 8
	if err := p.verifyEveryReplica(); err != nil {
		return err
	}
	var subjects []string
	for _, step := range p.scenario.Steps {
		if publish, ok := step.(js.Publish); ok && len(subjects) < mostLookups && !slices.Contains(subjects, publish.Subject) {
			subjects = append(subjects, publish.Subject)
			if err := p.get(p.stream.local(js.Get{Last: publish.Subject, Direct: true}).(js.Get), false); err != nil {
				return err
			}
		}
	}
	for _, c := range p.consumers {
		if err := p.drain(c); err != nil {
			return err
		}
	}
	if err := p.verifyEveryReplica(); err != nil {
		return err
	}
	return p.hearOut()
}

// outlive sees short-lived messages go, so that a verdict does not depend on whether
// a slow run happened to.
func (p *player) outlive() error {
	if !p.judge.Unsettled(p.now() + int64(horizon)) {
		return nil
	}
	if err := p.wait(horizon); err != nil {
		return err
	}
	p.reading = nil
	return p.verifyEveryReplica()
}

// hearOut reads whatever follows the last reply on a connection that is to end.
func (p *player) hearOut() error {
	if p.client == nil {
		return nil
	}
	if err := p.client.ping(p.servers.Clock.Now().Add(replyLimit)); errors.As(err, new(malformedError)) {
		return err
	}
	return nil
}
