package jetstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/batch"
	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/internal/wire"
)

// Wider batches only make a cluster miss its heartbeats.
const batchWidth = 16

// stragglerLimit is how long a search waits at its first fault for a scenario that has run
// into something else. That one is played again in another batch.
const stragglerLimit = 3 * time.Second

var errStraggled = fmt.Errorf("%w, since it held up the first fault", target.ErrRegroup)

// Servers is a cluster for the time of one batch. It is for the targets of this
// module that NewTarget does not fit: a simulation, and servers that others own.
type Servers struct {
	// Cluster offers the faults whose interfaces it implements.
	Cluster Dialer
	Setup
	Clock wire.Clock
	// Login may be nil.
	Login Login
	// Version is that of the servers that run JetStream, if the greeting's may be another.
	Version string
	// Prefix starts the name of every stream, and is unique on the cluster.
	Prefix string
	// Domain, if not empty, is the JetStream domain to address.
	Domain string
	// Limited is as in Options.
	Limited bool
	// Upgrades says that a node which is started again comes back on a second release.
	Upgrades bool

	// fresh says that the cluster was just started, for this batch alone.
	fresh bool
	// names are the servers' own, if they have been asked.
	names []string
	// members is the size of the batch.
	members int

	// storage has a check, made once, for each kind of storage and number of replicas.
	storage sync.Map

	mu    sync.Mutex
	owned []string
	// Only the action of a meeting changes what follows, while every member waits.
	outages js.Outages
	// roles has the node that leader and follower last meant.
	roles map[string]int
	// votes counts for each node the streams for which it suits a role.
	votes [mostNodes]int
	// proof is that of the fault which is about to strike, and damaged what the latest damage changed.
	proof   proof
	damaged []string

	// releases has two versions if the nodes can change between them, and releaseOf the place there of each node's.
	releases        []string
	releaseOf       [mostNodes]int
	upgradesUnasked bool
}

// Lacks says what a scenario needs and the servers do not offer, or returns "".
func (s *Servers) Lacks(scenario *conformance.Scenario) string {
	return needsOf(scenario).Unmet(s.offers())
}

func (s *Servers) offers() target.Needs {
	return slices.Concat(s.needs(), faultsOfferedBy(s.Cluster)).With(loneServer, s.Nodes == 1)
}

// Play runs trials that have the same setup and faults, each on its own stream.
// It returns an error if the servers have stopped answering.
func (s *Servers) Play(ctx context.Context, trials []*target.Trial) (lost error) {
	s.members = len(trials)
	defer func() { s.members = 0 }()
	defer s.disarm()
	s.upgradesUnasked = s.Upgrades && !trials[0].Scenario.Has(conformance.Shape{"upgrade"})
	errs := batch.Run(len(trials), batchWidth, func(i int, member batch.Member) error {
		err := s.play(ctx, trials[i], i, member)
		if err == nil && trials[i].Ended != nil {
			trials[i].Ended()
		}
		return err
	})
	for i, err := range errs {
		if trials[i].Err = err; lost == nil && errors.Is(err, errUnreachable) {
			lost = err
		}
	}
	return lost
}

func (s *Servers) play(ctx context.Context, trial *target.Trial, index int, member batch.Member) error {
	if trial.Ended != nil && s.fresh {
		// It is not cancelled otherwise, since a fault that this member has made outlives it.
		var dismiss context.CancelCauseFunc
		ctx, dismiss = context.WithCancelCause(ctx)
		member.MayBeDismissed(stragglerLimit, func() { dismiss(errStraggled) })
	}
	p := &player{
		session:  session{ctx: ctx, servers: s, history: trial.History, id: s.Prefix + strconv.Itoa(index+1), oneReply: s.Nodes == 1},
		scenario: trial.Scenario, member: member,
	}
	defer p.hangUp()
	defer p.closeLines()
	err := p.adapt(p.play())
	if errors.Is(context.Cause(ctx), errStraggled) {
		return errStraggled
	}
	return err
}

func (s *Servers) own(stream string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.owned = append(s.owned, stream)
}

func (s *Servers) serverNames() []string {
	if s.names == nil {
		return nodeNames
	}
	return s.names
}

// nodeCalled takes a server's own name, and returns -1 if it knows none such.
func (s *Servers) nodeCalled(name string) int { return slices.Index(s.serverNames(), name) }

// isRunning reports whether a node is in service. It takes -1 for one that is.
func (s *Servers) isRunning(node int) bool {
	return node < 0 || !s.outages.Any() || !slices.Contains(s.outages.Out(), nodeNames[node])
}

func (s *Servers) out() int { return len(s.outages.Out()) }

func (s *Servers) everyNode() []int { return []int{0, 1, 2, 3, 4}[:s.Nodes] }

// servingNode returns the first node from a preferred one on that is best placed to serve.
func (s *Servers) servingNode(preferred int) int {
	inTurn := slices.Concat(s.everyNode()[preferred%s.Nodes:], s.everyNode())
	rank := func(node int) int {
		switch name := nodeNames[node]; {
		case !s.outages.Answers(name):
			return 3
		case !s.isRunning(node):
			return 2
		case s.outages.Involves(name):
			return 1
		}
		return 0
	}
	return slices.MinFunc(inTurn, func(a, b int) int { return rank(a) - rank(b) })
}

// aside returns a session that belongs to no scenario.
func (s *Servers) aside(ctx context.Context) *session {
	unread := conformance.NewHistory(&conformance.Scenario{Protocol: js.Protocol}, nil)
	return &session{ctx: ctx, servers: s, history: unread, id: s.Prefix + "0"}
}

// Probe connects once and checks that JetStream is there. It changes nothing.
func (s *Servers) Probe(ctx context.Context) (natswire.ServerInfo, error) {
	aside := s.aside(ctx)
	defer aside.hangUp()
	return s.probe(aside)
}

func (s *Servers) probe(aside *session) (natswire.ServerInfo, error) {
	// A wrong address is told at once, and a server of the kit's own is waited for.
	var limit time.Duration
	if s.fresh {
		limit = deafLimit
	}
	greeting, err := aside.greet(0, limit)
	if err != nil {
		return greeting, err
	}
	err = aside.retry(deafLimit, nil, func() error {
		_, err := call[natswire.AccountInfo](aside, natswire.APIAccountInfo, nil, replyLimit)
		switch {
		case !errors.Is(err, errNoResponders):
		case s.Domain != "" && s.Domain != greeting.Domain:
			return fmt.Errorf("the server leads to no JetStream domain called %.60q", s.Domain)
		case !greeting.JetStream:
			return errNoJetStream
		}
		return err
	})
	if passing(err) {
		err = fmt.Errorf("JetStream does not answer within %s: %w", deafLimit, err)
	}
	return greeting, err
}

// StreamNames lists every stream of the account.
func (s *Servers) StreamNames(ctx context.Context) (names []string, err error) {
	const mostStreams = 1_000_000
	aside := s.aside(ctx)
	defer aside.hangUp()
	for len(names) < mostStreams {
		page, err := call[natswire.Streams[string]](aside, natswire.APIStreamNames, encode(natswire.StreamsRequest{Offset: len(names)}), replyLimit)
		if names = append(names, page.Streams...); err != nil || len(page.Streams) == 0 || len(names) >= page.Total {
			return names, err
		}
	}
	return names, nil
}

// Config returns a stream's configuration, which is empty if the server will not say.
func (s *Servers) Config(ctx context.Context, stream string) (natswire.StreamConfig, error) {
	aside := s.aside(ctx)
	defer aside.hangUp()
	info, err := call[natswire.StreamInfo](aside, natswire.APIStreamInfo+stream, nil, replyLimit)
	if errors.As(err, new(*natswire.APIError)) {
		err = nil
	}
	return info.Config, err
}

// Owned lists the streams that the trials created, or tried to.
func (s *Servers) Owned() []string { return s.owned }

// Remove deletes streams, and stops at the first that it cannot.
func (s *Servers) Remove(ctx context.Context, streams []string) error {
	aside := s.aside(ctx)
	defer aside.hangUp()
	for _, name := range streams {
		if err := aside.remove(name, deafLimit); err != nil {
			return fmt.Errorf("removing stream %s: %w", name, err)
		}
	}
	return nil
}

// addSpares creates two more streams, because on some releases the streams
// created last escape the faults of log replay.
func (s *Servers) addSpares(ctx context.Context) error {
	aside := s.aside(ctx)
	defer aside.hangUp()
	for _, name := range []string{"spare1", "spare2"} {
		if _, err := aside.create(new(newStream(s.Prefix+name, js.Stream{Replicas: clusterSize}))); err != nil {
			if errors.As(err, new(roomError)) {
				return nil
			}
			return err
		}
	}
	return nil
}
