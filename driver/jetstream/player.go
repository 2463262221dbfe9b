package jetstream

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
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
	held *outgoing
	// reading is the latest, or nil if the stream may have changed since.
	reading *js.Reading
	// suspected says that the judge has seen something wrong, and needs a reading.
	suspected bool
	// forgotten says that a stream in memory has rightly been lost.
	forgotten bool
	streams   int
	// firstUsed says when each message id was, if the window is short.
	firstUsed map[string]time.Time
	// twins counts the requests for a consumer that made two.
	twins int
	// balance has for each verb how many more requests were answered than given up
	// on. Those that a fault was meant to cut off do not count.
	balance map[string]int

	version    string
	maxPayload int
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
	if err := p.finalReading(); err != nil {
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
	for i, step := range p.scenario.Steps {
		if given, ok := step.(js.Stream); ok {
			settings = given
			p.history.Begin(i)
		}
	}
	p.stream, p.balance = p.nameStream(p.id, settings), map[string]int{}
	p.judge = js.NewJudge(p.history, p.stream.settings, p.clustered())
	c, err := p.connected()
	if err != nil {
		return err
	}
	p.version, p.maxPayload = cmp.Or(p.servers.Version, c.greeting.Version), c.greeting.MaxPayload
	if reason := p.lacking(); reason != "" {
		p.history.Skip(reason)
		return errOver
	}
	if err := p.checkStorage(); err != nil {
		return err
	}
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

// nameStream gives the subjects one length on every target if bytes are limited,
// since they count toward that.
func (p *player) nameStream(bucket string, settings js.Stream) stream {
	const prefixSize = 48
	s := newStream(bucket, settings)
	if p.scenario.Has(conformance.Shape{"stream.max-bytes|update.max-bytes"}) {
		s.prefix += strings.Repeat("_", max(prefixSize-len(s.prefix)-1, 1)) + "."
	}
	return s
}

func (p *player) createStream() error {
	sent := p.now()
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
	if err := checkType(info.Reply, "stream_create"); err != nil {
		return err
	}
	p.judge.Opened(js.Creation{
		Name: p.stream.name, PrefixSize: len(p.stream.prefix), Config: p.stream.asked(p.stream.settings),
		Info: p.counters(info, &js.Info{}), Sent: sent, Returned: p.now(),
	})
	if p.clustered() {
		_, err = p.awaitLeader(true)
	}
	return err
}

// recreateStream takes a new name, so that no trace of the old stream matters.
func (p *player) recreateStream() error {
	p.streams++
	p.stream.settings.Sealed = false
	p.stream, p.forgotten = p.nameStream(p.id+"_"+strconv.Itoa(p.streams), p.stream.settings), false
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
	case js.Get:
		return p.get(step, hold)
	case js.Wait:
		return p.wait(step.Duration)
	case js.Update:
		// The driver must know the settings, so an update is never left in flight.
		return unavailable(p.update(step))
	default:
		return p.perform(step, hold)
	}
}

func strikesInFlight(step conformance.Step) bool {
	fault, _ := outageOf(step)
	return fault.inflight || step == conformance.Step(js.Stepdown{Inflight: true})
}

func (p *player) wait(duration time.Duration) error {
	return p.member.Idle(func() error { return p.servers.Clock.Sleep(p.ctx, duration) })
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
			if err := p.get(js.Get{Last: publish.Subject, Direct: true}, false); err != nil {
				return err
			}
		}
	}
	if err := p.verify(); err != nil {
		return err
	}
	return p.hearOut()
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
