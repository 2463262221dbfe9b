package jetstream

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/internal/natswire"
)

// site is one of a scenario's streams, and what the player knows of it.
type site struct {
	stream stream
	// index is its place in the scenario's directory.
	index     int
	consumers []*durable
	// skew is how far its server's clock is ahead of the kit's.
	skew int64

	// reading is the latest, or nil if the stream may have changed since.
	reading *js.Reading
	// suspected says that the judge has seen something wrong, and needs a reading.
	suspected bool
	// forgotten says that a stream in memory has rightly been lost.
	forgotten bool
	// unsyncedSettings says that a power loss may undo its creation, an update or a change of consumers.
	unsyncedSettings bool
	// behind says that its origins have changed since it was read.
	behind bool
}

func (p *player) turn(to *site) {
	if to != p.site {
		p.site = to
		p.judge.Turn(to.index)
	}
}

// at acts on each of some streams, and turns back.
func (p *player) at(sites []*site, act func() error) error {
	current := p.site
	for _, s := range sites {
		p.turn(s)
		if err := act(); err != nil {
			return err
		}
	}
	p.turn(current)
	return nil
}

func (p *player) originsOf(settings js.Stream) (origins []*site) {
	for _, name := range settings.Origins() {
		origins = append(origins, p.siteCalled(name))
	}
	return origins
}

func (p *player) siteCalled(name string) *site {
	at, _ := p.directory.Find(name)
	return p.sites[at]
}

func (p *player) copies() (copies []*site) {
	for _, s := range p.sites {
		if slices.Contains(p.originsOf(s.stream.settings), p.site) {
			copies = append(copies, s)
		}
	}
	return copies
}

// changed notes that the stream may no longer be as it was read.
func (p *player) changed() {
	p.reading = nil
	for _, s := range p.copies() {
		s.reading, s.behind = nil, true
	}
}

// catchUp waits for a copy to have all that its origins hold.
func (p *player) catchUp() error {
	if !p.behind {
		return nil
	}
	return p.verify()
}

// ready waits out whatever the server is doing to the stream by itself, so that a
// request has few possible outcomes. Copies first get what it may remove.
func (p *player) ready(step conformance.Step) error {
	if !p.hasQuorum() || p.overlaps {
		return nil
	}
	if p.mayRemove(step) {
		if err := p.at(p.copies(), p.catchUp); err != nil {
			return err
		}
	}
	if p.behind || p.judge.Unsettled(p.now()) {
		return p.verify()
	}
	return nil
}

func (p *player) mayRemove(step conformance.Step) bool {
	switch step := step.(type) {
	case js.Publish:
		limits := p.stream.settings
		return step.Rollup != "" || limits.MaxMsgs > 0 || limits.MaxMsgsPerSubject > 0 || limits.MaxBytes > 0
	case js.Purge, js.Delete, js.Update, js.Recreate:
		return true
	}
	return false
}

// nameStream gives the subjects one length on every target if bytes are limited,
// since they count toward that.
func (p *player) nameStream(settings js.Stream) stream {
	const prefixSize = 48
	bucket := p.id
	if p.streams++; p.streams > 1 {
		bucket += "_" + strconv.Itoa(p.streams-1)
	}
	s := newStream(bucket, settings)
	if p.scenario.Has(conformance.Shape{"stream.max-bytes|update.max-bytes"}) {
		s.prefix += strings.Repeat("_", max(prefixSize-len(s.prefix)-1, 1)) + "."
	}
	if s.kin = p; settings.Mirror != "" {
		s.prefix = p.siteCalled(settings.Mirror).stream.prefix
	}
	return s
}

func (p *player) addStream(settings js.Stream) error {
	if err := p.at(p.originsOf(settings), p.verify); err != nil {
		return err
	}
	p.site = &site{stream: p.nameStream(settings), index: len(p.sites)}
	p.sites = append(p.sites, p.site)
	p.judge.Added(p.stream.settings)
	return p.createStream()
}

func (p *player) createStream() error {
	sent := p.now()
	p.stream.fit.ample, p.behind, p.unsyncedSettings = bytesAtMost(p.scenario), p.stream.settings.IsCopy(), true
	info, err := p.create(&p.stream)
	// Alone on servers of the kit's own, only its spares and earlier streams can be in the way.
	if errors.As(err, new(roomError)) && p.servers.fresh && p.servers.members == 1 {
		inUse := func(name string) bool {
			return slices.ContainsFunc(p.sites, func(s *site) bool { return s.stream.name == name })
		}
		if others := slices.DeleteFunc(slices.Clone(p.servers.owned), inUse); len(others) > 0 && p.servers.Remove(p.ctx, others) == nil {
			info, err = p.create(&p.stream)
		}
	}
	if err != nil {
		return err
	}
	if err := checkType(info.Reply, "stream_create"); err != nil {
		return err
	}
	p.skew = nanos(info.Created) - sent
	p.judge.Opened(js.Creation{
		Name: p.stream.name, PrefixSize: len(p.stream.prefix), Config: p.stream.asked(p.stream.settings),
		Info: p.counters(info, &js.Info{}), Sent: sent, Returned: p.now(),
	})
	if p.clustered() {
		_, err = p.awaitLeader(true)
	}
	return err
}

// replaceStream takes a new name, so that no trace of the old stream matters.
func (p *player) replaceStream() error {
	consumers := p.consumers
	p.stream, p.forgotten = p.nameStream(p.stream.settings), false
	err := p.createAgain()
	for _, c := range consumers {
		if err == nil {
			err = p.configureConsumer(c.settings)
		}
	}
	return err
}

func (p *player) recreate(step js.Recreate) error {
	if err := p.ready(step); err != nil {
		return err
	}
	if err := p.remove(p.stream.name, recoveryLimit); err != nil {
		return err
	}
	return p.createAgain()
}

func (p *player) createAgain() error {
	p.stream.settings.Sealed, p.consumers = false, nil
	if err := p.at(p.originsOf(p.stream.settings), p.verify); err != nil {
		return err
	}
	p.changed()
	p.judge.Recreated(p.stream.settings)
	return p.createStream()
}

// awaitReadersGone is for a stream on which the kit's throwaway consumers are about
// to count as interest.
func (p *player) awaitReadersGone() error {
	errReaderLeft := errors.New("a consumer that read the stream was not removed")
	err := p.retry(recoveryLimit, func(err error) bool { return errors.Is(err, errReaderLeft) }, func() error {
		info, err := p.awaitLeader(false)
		if err == nil && info.State.Consumers > len(p.consumers) {
			return errReaderLeft
		}
		return err
	})
	if errors.Is(err, errReaderLeft) {
		p.history.Doubt(err.Error())
		return errOver
	}
	return err
}

func (s stream) hasRetention() bool {
	return s.settings.Retention != "" && s.settings.Retention != natswire.RetainLimits
}
