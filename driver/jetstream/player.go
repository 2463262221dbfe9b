package jetstream

import (
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/batch"
)

// errOver ends a scenario whose history already says why.
var errOver = errors.New("the scenario is over")

// player plays one scenario.
type player struct {
	session
	scenario *conformance.Scenario
	member   batch.Member
	stream   stream
	judge    *js.Judge

	published int
	// held is the request that the next step sends just before its fault.
	held *js.Request
	// reading is the latest, or nil if the stream may have changed since.
	reading *js.Reading
	// forgotten says that a stream in memory has rightly been lost.
	forgotten bool
	streams   int
	// firstUsed says when each message id was, if the window is short.
	firstUsed map[string]time.Time
}

func (p *player) play() error {
	if unmet := p.servers.Lacks(p.scenario); unmet != "" {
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
	if len(p.servers.stopped) > 0 {
		if err := p.start(js.All); err != nil {
			return err
		}
	}
	return p.finalReading()
}

func (p *player) setUp() error {
	var settings js.Stream
	for i, step := range p.scenario.Steps {
		if given, ok := step.(js.Stream); ok {
			settings = given
			p.history.Begin(i)
		}
	}
	p.stream = newStream(p.id, settings)
	p.judge = js.NewJudge(p.history, p.stream.settings, p.clustered())
	if err := p.createStream(); err != nil {
		return err
	}
	if !p.servers.fresh || !p.clustered() || target.Faults(p.scenario) == "" {
		return nil
	}
	if err := p.placeLeader(); err != nil {
		return err
	}
	return p.member.Meet(p.ctx, func() error { return p.servers.addSpares(p.ctx) })
}

func (p *player) clustered() bool { return p.servers.Nodes > 1 }

func (p *player) createStream() error {
	p.stream.fit.ample = bytesAtMost(p.scenario)
	info, err := p.create(&p.stream)
	// Alone on servers of the kit's own, only its spares and earlier streams can be in the way.
	if errors.As(err, new(roomError)) && p.servers.fresh && p.servers.members == 1 {
		if others := p.servers.owned[:len(p.servers.owned)-1]; len(others) > 0 && p.servers.Remove(p.ctx, others) == nil {
			info, err = p.create(&p.stream)
		}
	}
	if err != nil {
		return err
	}
	if info.Config.FirstSeq != p.stream.settings.FirstSeq {
		p.history.Skip("this server ignores first_seq, which came with nats-server 2.10")
		return errOver
	}
	if p.clustered() {
		_, err = p.awaitLeader(true)
	}
	return err
}

// recreateStream takes a new name, so that no trace of the old stream matters.
func (p *player) recreateStream() error {
	p.streams++
	p.stream, p.forgotten = newStream(p.id+"_"+strconv.Itoa(p.streams), p.stream.settings), false
	p.judge.Recreated(p.stream.settings)
	return p.createStream()
}

func (p *player) playStep(step conformance.Step, hold bool) error {
	if fault, ok := outageOf(step); ok {
		return p.takeDown(fault)
	}
	switch step := step.(type) {
	case js.Server, js.Stream:
		return nil
	case js.Expect:
		return p.expect(step)
	case js.Start:
		return p.start(step.Node)
	case js.Stepdown:
		return p.stepDown(step)
	case js.KV:
		return p.callKV(step)
	case js.Object:
		return p.callObject(step)
	case js.Publish:
		return p.publish(step, hold)
	case js.Update:
		// The driver must know the settings, so an update is never left in flight.
		return unavailable(p.update(step))
	default:
		return p.perform(js.Request{Step: step}, hold)
	}
}

func strikesInFlight(step conformance.Step) bool {
	fault, _ := outageOf(step)
	return fault.inflight || step == conformance.Step(js.Stepdown{Inflight: true})
}

func (p *player) nextBody() string {
	p.published++
	return "m" + strconv.Itoa(p.published)
}

func (p *player) publish(step js.Publish, holdLast bool) error {
	count := max(step.Count, 1)
	step.Count = 0
	for i := range count {
		if err := p.perform(js.Request{Step: step, Body: p.nextBody()}, holdLast && i == count-1); err != nil {
			return err
		}
	}
	return nil
}

func (p *player) expect(step js.Expect) error {
	var reading js.Reading
	if step.NeedsReading() {
		if err := p.verify(); err != nil {
			return err
		}
		reading = *p.reading
	}
	p.judge.Expect(step, reading)
	return nil
}

// finalReading also looks subjects up, which takes another path through a store
// than a consumer does.
func (p *player) finalReading() error {
	const mostLookups = 8
	if err := p.verify(); err != nil {
		return err
	}
	var subjects []string
	for _, step := range p.scenario.Steps {
		if publish, ok := step.(js.Publish); ok && len(subjects) < mostLookups && !slices.Contains(subjects, publish.Subject) {
			subjects = append(subjects, publish.Subject)
			if err := p.perform(js.Request{Step: js.Get{Last: publish.Subject}}, false); err != nil {
				return err
			}
		}
	}
	return nil
}
