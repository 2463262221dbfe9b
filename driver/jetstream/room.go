package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/natswire"
)

// roomError is a refusal that comes from the server's limits. It ends a scenario
// and reaches no judge, so it does not unwrap to its cause.
type roomError struct {
	limit natswire.Limit
	cause error
}

func (e roomError) Error() string {
	if e.isOfTheMachine() {
		return "the server cannot store, as when its disk is full: " + e.cause.Error()
	}
	return "the server is out of room: " + e.cause.Error()
}

func (e roomError) isOfTheMachine() bool {
	refusal, ok := errors.AsType[*natswire.APIError](e.cause)
	return ok && refusal.IsOfTheMachine()
}

// OutOfRoom is what Order.Lost is told when a server logs that it has run out of
// something. The scenarios of the batch are then played apart.
func OutOfRoom(logged string) error {
	return target.Hindrance{Cause: roomError{natswire.Exhausted, errors.New(logged)}}
}

// limited returns a refusal as a roomError if it is one, and otherwise as it is.
func (s *Servers) limited(err error) error {
	refusal, ok := errors.AsType[*natswire.APIError](err)
	switch {
	case !ok:
	case refusal.Limit() != natswire.NoLimit:
		return roomError{refusal.Limit(), refusal}
	case refusal.Code == natswire.CodeNoPeers && !s.fresh && s.out() == 0:
		return roomError{natswire.Forbidden, refusal}
	}
	return err
}

// unavailable says that what was refused is the scenario's set-up, so that the
// scenario is skipped if there is no room for it alone.
func unavailable(err error) error {
	if room, ok := errors.AsType[roomError](err); ok && room.limit == natswire.Exhausted {
		return roomError{natswire.Unavailable, room.cause}
	}
	return err
}

// adapt needs no figure for any limit: the scenarios that found no room are
// played again, in ever less company.
func (p *player) adapt(err error) error {
	room, ok := errors.AsType[roomError](err)
	switch {
	case !ok:
		return err
	case room.limit != natswire.Forbidden && p.servers.members > 1:
		return target.ErrRegroup
	case room.limit == natswire.Exhausted:
		return target.Hindrance{Cause: room}
	}
	p.history.Skip("needs more than the server's limits allow: " + room.cause.Error())
	return nil
}

// checkStorage tries to reserve one byte. A cluster with no storage of a kind
// creates a stream that reserves none, and only then fails to store in it.
func (p *player) checkStorage() error {
	if !p.servers.Limited || !p.clustered() {
		return nil
	}
	type kind struct {
		storage  string
		replicas int
	}
	wanted := kind{cmp.Or(p.stream.settings.Storage, natswire.StorageFile), SetupFor(p.scenario).Nodes}
	check, _ := p.servers.storage.LoadOrStore(wanted, sync.OnceValue(func() error {
		aside := p.servers.aside(p.ctx)
		defer aside.hangUp()
		// No scenario of a batch has so high a number.
		probe := newStream(p.id+"0000", js.Stream{Storage: wanted.storage, Replicas: wanted.replicas})
		probe.fit.maxBytes, aside.id = 1, probe.name
		_, err := aside.create(&probe)
		if err == nil {
			return aside.remove(probe.name, recoveryLimit)
		}
		room, _ := errors.AsType[roomError](err)
		if refusal, ok := errors.AsType[*natswire.APIError](room.cause); ok && refusal.LacksStorage() {
			return roomError{natswire.Forbidden, room.cause}
		}
		return nil
	}))
	return check.(func() error)()
}

// ExcuseFullDisk follows Play on servers whose logs cannot be read. One with a
// full disk drops publishes without a word, or turns JetStream off, so no failure
// counts unless a stream can still be made.
func (s *Servers) ExcuseFullDisk(ctx context.Context, trials []*target.Trial) {
	failed := slices.DeleteFunc(slices.Clone(trials), func(t *target.Trial) bool {
		return t.Err != nil && !t.History.Failed() || t.History.Judge(nil).Verdict != conformance.Fail
	})
	if len(failed) == 0 {
		return
	}
	aside := s.aside(ctx)
	defer aside.hangUp()
	_, err := call[natswire.AccountInfo](aside, natswire.APIAccountInfo, nil, replyLimit)
	if err == nil {
		_, err = aside.create(new(newStream(aside.id, js.Stream{Replicas: SetupFor(failed[0].Scenario).Nodes})))
	}
	if room, _ := errors.AsType[roomError](err); errors.Is(err, errNoResponders) {
		err = errors.New("JetStream has turned itself off, as it does when its disk is full")
	} else if !room.isOfTheMachine() {
		return
	}
	for _, trial := range failed {
		trial.Err = target.Hindrance{Cause: err}
	}
}

// fit is what a stream's configuration concedes to the server's limits.
type fit struct {
	// ample is more than the scenario can store. It becomes max_bytes if one is required.
	ample, maxBytes int64
	window          time.Duration
}

func (f fit) applied(config natswire.StreamConfig) natswire.StreamConfig {
	if config.MaxBytes <= 0 && f.maxBytes > 0 {
		config.MaxBytes = f.maxBytes
	}
	if config.DuplicateWindow == duplicateWindow && f.window > 0 {
		config.DuplicateWindow = f.window
	}
	return config
}

// concede reports whether a refusal has changed anything.
func (f *fit) concede(refusal *natswire.APIError) bool {
	before := *f
	if refusal.Code == natswire.CodeMaxBytesRequired {
		f.maxBytes = max(f.ample, 1)
	} else if longest := refusal.LongestWindow(); longest > 0 {
		f.window = longest
	}
	return *f != before
}

// bytesAtMost is generous, since a stream that reached it would drop messages.
func bytesAtMost(scenario *conformance.Scenario) int64 {
	const perMessage, perStep = 512, 2048
	total := perStep * (len(scenario.Steps) + 1)
	for _, step := range scenario.Steps {
		if publish, ok := step.(js.Publish); ok {
			size := perMessage + len(conformance.FormatStep(publish)) + int(publish.HeaderSize)
			if publish.Size != nil {
				size += int(*publish.Size)
			}
			total += max(publish.Count, 1) * size
		}
	}
	return int64(total)
}

// withinWindow ends a scenario in which the server may rightly have forgotten an
// id, because its limit has cut the window short.
func (p *player) withinWindow(request js.Request) error {
	publish, _ := request.Step.(js.Publish)
	window, now := p.stream.fit.window, p.servers.Clock.Now()
	if publish.ID == "" || window == 0 || p.stream.settings.DuplicateWindow != 0 {
		return nil
	}
	if p.firstUsed == nil {
		p.firstUsed = map[string]time.Time{}
	}
	if first, used := p.firstUsed[publish.ID]; !used {
		p.firstUsed[publish.ID] = now
	} else if now.Sub(first) > window/2 {
		return roomError{natswire.Forbidden, fmt.Errorf("a duplicate window of more than %s", window)}
	}
	return nil
}
