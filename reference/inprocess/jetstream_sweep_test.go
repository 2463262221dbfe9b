package inprocess

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/internal/sweep"
)

var jetStreamTries = flag.Int("jetstream-tries", 1, "make each change of the JetStream sweep to so many messages")

// sweptSteps bring about every kind of reply, as a success and as a refusal. Each message is
// shown twice, since nothing can be held against a timestamp that is given once.
const sweptSteps = `allow-direct=true max-msgs=50 max-msgs-per-subject=9 max-bytes=9000 max-msg-size=900 first-seq=5
	publish a id=x headers=Color:red; publish b count=2; publish c size=0; publish a id=x; publish a expect-last-seq=99
	expect last-seq=8
	get 5; get 6; get 7; get 99; get last=a direct=true; get 99 direct=true
	delete 6; delete 99; info subjects=> offset=1 deleted=true
	purge filter=b; purge seq=2 keep=1
	update max-msgs=40; update storage=memory; stepdown
	publish b; crash n1; publish b`

// sweptConsumer does so for a consumer.
const sweptConsumer = `
	publish a id=x headers=Color:red; publish b count=3
	consumer c filter=a,b max-deliver=5 max-ack-pending=9 ack-wait=1m; consumer c ack=none
	pull c batch=4; ack c 1; nak c 2; pull c batch=5 no-wait=true; pull c expires=10ms
	consumer c max-deliver=6; delete-consumer c; delete-consumer c`

var consumerKinds = []string{durableReply, auditReply, pullStatus, pulled, "ack reply", "delete-consumer reply"}

// natsTry is one change to the message at some place in a scenario's traffic.
type natsTry struct {
	sweep.Change
	what, how string
	place     int
	// lasting makes the change to every later message of the kind too.
	lasting bool
}

func TestEveryJetStreamFieldIsJudgedOrFree(t *testing.T) {
	t.Parallel()
	var tally sweep.Tally
	random := rand.New(rand.NewPCG(1, 1))
	for _, steps := range []string{"1 " + sweptSteps, "3 " + sweptSteps, "1" + sweptConsumer, "3" + sweptConsumer} {
		scenario, replicas := jetStreamScenario("stream replicas="+steps), int(steps[0]-'0')
		tries := possibleTries(t, scenario, replicas > 1)
		if strings.HasSuffix(steps, sweptConsumer) {
			tries = slices.DeleteFunc(tries, func(try natsTry) bool { return !slices.Contains(consumerKinds, try.Message) })
		}
		random.Shuffle(len(tries), func(i, j int) { tries[i], tries[j] = tries[j], tries[i] })
		made := map[natsTry]int{}
		for i, try := range tries {
			sort := natsTry{Change: try.Change, how: try.how}
			if made[sort]++; made[sort] > *jetStreamTries || testing.Short() && i%40 != 0 {
				continue
			}
			got := try.play(t, scenario)
			if got.Verdict == conformance.Fail && got.Findings[0].Rule == "jetstream/expectation" {
				got.Verdict = "noticed by no rule"
			}
			tally.Add(try.Change, string(got.Verdict), fmt.Sprintf("%d replicas, message %d, %s %s", replicas, try.place, try.how, got.Reason))
		}
	}
	t.Log(&tally)
	check := tally.Check
	if testing.Short() {
		check = tally.Unexcused
	}
	if err := check(must.Get(sweep.ReadFreedoms("../../docs/jetstream.md"))); err != nil {
		t.Error(err)
	}
}

func possibleTries(t *testing.T, scenario *conformance.Scenario, clustered bool) (tries []natsTry) {
	place := 0
	got := playBehindRelay(t, scenario, func(m natsMessage) natsFate {
		place++
		read := m.kind == probeReply || m.kind == delivery
		for _, change := range m.changes() {
			try := natsTry{Change: sweep.Change{Message: m.kind, What: change.what}, what: change.what, how: change.how, place: place}
			if bytes.Contains(m.Payload, []byte(`"error"`)) || m.Header.Status() == natswire.StatusNotFound {
				try.how += ", in a refusal"
			}
			if about, _ := natswire.ParseDelivery(m.Reply); m.isDelivery() && about.Pending == 0 {
				try.how += ", in the last"
			}
			switch {
			case clustered && read && m.recovering:
				tries = append(tries, try.forGood()...)
				try.What += " (recovering)"
			case m.kind == auditReply:
				tries = append(tries, try.forGood()...)
				try.What += " (once)"
			case clustered:
				try.What += " (cluster)"
			}
			tries = append(tries, try)
		}
		return m.unchanged()
	})
	if got.Verdict != conformance.Pass {
		t.Fatalf("with nothing changed: %+v", got)
	}
	return tries
}

// forGood is for a change that is free once.
func (try natsTry) forGood() []natsTry {
	if strings.HasPrefix(try.what, sweep.Reorder) {
		return nil
	}
	try.What, try.lasting = try.What+" (lasting)", true
	return []natsTry{try}
}

func (try natsTry) play(t *testing.T, scenario *conformance.Scenario) conformance.Judgement {
	place := 0
	return playBehindRelay(t, scenario, func(m natsMessage) natsFate {
		if place++; place == try.place || try.lasting && place > try.place && m.kind == try.Message {
			changes := m.changes()
			how, _, _ := strings.Cut(try.how, ", in ")
			if at := slices.IndexFunc(changes, func(c natsChange) bool { return c.what == try.what && c.how == how }); at >= 0 {
				return changes[at].fate()
			}
		}
		return m.unchanged()
	})
}
