package inprocess

import (
	"cmp"
	"testing"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/knobs"
)

// In each of these a correct server has a choice that no reading shows.
func TestHiddenChoicesGiveNoFinding(t *testing.T) {
	const twoSources = "stream; stream name=other; stream name=copy sources=main,other "
	for _, steps := range []string{
		twoSources + "max-msgs-per-subject=1; publish a rollup=all; publish a stream=other; publish a",
		twoSources + "max-msgs=1; publish a id=x; publish a stream=other; publish a; publish a id=x stream=copy",
		twoSources + "; publish a id=x; purge stream=copy; restart n1; publish a id=x stream=other; publish a rollup=sub",
		"publish a id=x; publish a; stream replicas=3 name=other; stream name=copy sources=main,other max-msgs=1; crash n1 inflight=true; publish a id=x stream=other",
		"stream max-age=300ms marker-ttl=2s; publish a count=2; publish a ttl=1; update max-age=0s; restart n1",
		"stream replicas=3 max-age=300ms marker-ttl=2s; publish b count=16; publish a count=16; publish b; crash all inflight=true",
		"stream max-age=1.2s marker-ttl=1h; publish a; wait 1300ms; update marker-ttl=1s; publish a ttl=1",
		"stream replicas=3; stream name=copy sources=main replicas=3; consumer c stream=copy; stop n1; publish a; start hasty=true; pull c",
		"stream duplicate-window=100ms; stream name=copy sources=main; publish a id=x; wait 210ms; publish a id=x; update duplicate-window=100ms stream=copy; wait 210ms; publish a stream=copy",
		"stream retention=interest; consumer c start-time=1m; publish b; delete-consumer c; consumer c",
		"stream retention=interest; consumer c; publish a; pull c; ack c; crash n1 inflight=true; purge",
		"stream max-age=500ms marker-ttl=1s; publish a; publish b; update retention=interest; wait 1s",
		"stream max-msgs=2 marker-ttl=1s; publish a ttl=2s; publish b ttl=1",
		"stream replicas=3 max-age=1.2s marker-ttl=2s; publish a; update retention=interest; wait 400ms; update retention=limits; publish a",
		"consumer c; publish a async=true; pull c async=true; publish a; pull c; nak c 2",
		"stream replicas=3; publish a; stepdown inflight=true async=true; purge; partition n1",
		"consumer c backoff=300ms; publish a; pull c async=true; pull c expires=10ms; ack c; crash n1",
		"publish a client=x async=true; publish a; stepdown async=true",
		"stream max-bytes=81; publish b count=3 async=true; crash n1; get next=b client=y; publish b",
		"publish a; stream name=other; stream max-msgs=1 name=c sources=main,other; publish a count=2; publish a count=7 stream=other; publish a id=x; publish a id=x stream=c",
		"publish a; publish a; purge; stream name=c mirror=main; consumer c ack-wait=300ms; recreate; stream name=copy; consumer c; purge; publish a",
		"publish a; consumer c backoff=1m; pull c; ack c; progress c 1",
		"publish a; consumer c ack-wait=100ms max-deliver=3; pull c; wait 200ms; consumer c max-deliver=1",
	} {
		for seed := range uint64(16) {
			scenario := jetStreamScenario(steps)
			trial := &target.Trial{Scenario: scenario, History: conformance.NewHistory(scenario, nil)}
			err := cmp.Or(jetStreamPlayer(false)(t.Context(), wire.NewSim(), knobs.New(nil, seed, nil), trial), trial.Err)
			if got := trial.History.Judge(nil); err != nil || got.Verdict == conformance.Fail {
				t.Errorf("%s, with seed %d: error %v, %+v", steps, seed, err, got)
			}
		}
	}
}
