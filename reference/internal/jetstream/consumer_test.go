package jetstream

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/conform/conform/internal/natswire"
)

var consumerStories = []string{
	`create; pub b a b a a b a b; consumer c "filter_subject":"s.a"; counters c => {0 0} {0 0} 0 0 4 | pull c 3 => 2 4 5 |
	 ack c 4; nak c 2; counters c => {3 5} {0 0} 2 0 1 | pull c 2 => 2x2 7 | counters c => {5 7} {0 0} 3 1 0 |
	 ack c 2; counters c => {5 7} {2 4} 2 0 0 | term c 5; counters c => {5 7} {4 6} 1 0 0 | ack c 7; counters c => {5 7} {5 7} 0 0 0`,
	`create; pub a a a a; consumer c; pull c 3; nak c 3; nak c 1; pull c 3 => 3x2 1x2 4 | pull c 1 => 404`,
	`create; pub a a a; consumer c "ack_policy":"all"; pull c 3; ack c 2; counters c => {3 3} {2 2} 1 0 0`,
	`create; pub a; consumer c "ack_policy":"none"; pull c 1; counters c => {1 1} {1 1} 0 0 0 | ack c 1 => status 503`,
	`create; pub a; consumer c "ack_wait":100000000,"max_deliver":1; pull c 1; wait 400ms; counters c => {1 1} {0 0} 0 0 0 | pull c 1 => 404`,
	`create; pub a a a; consumer c; pull c 1; purge; counters c => {1 3} {1 3} 0 0 0`,
	`create; pub a; consumer c; pull c 1; nak c 1 {"delay":300000000}; pull c 1 => 404 | pull c 1 "expires":900000000 => 1x2`,
	`create; pub a b a b; consumer l "deliver_policy":"last","filter_subject":"s.a"; pull l 1 => 3 | consumer n "deliver_policy":"new"; pull n 1 => 404 |
	 consumer p "deliver_policy":"last_per_subject","filter_subject":"s.*"; pub a; pull p 3 => 3 4 5`,
	`create; pub a; consumer c "max_batch":5; pull c 6 => 409 | pull c 1 "max_bytes":5 => 409 | pull c 5 "expires":500000000,"idle_heartbeat":200000000 => 1 100 100 408 |
	 pull c 1 "idle_heartbeat":1 => 400 | pull c 1 "no_wait":true,"expires":1000000 => 408 | pull d 1 => 503 | consumer p "deliver_subject":"out"; pull p 1 => 409`,
	`create; consumer c "filter_subjects":["s.*","s.a"] => error 10138 | consumer c "filter_subjects":["s.*","*.a"] => ok | consumer c "ack_policy":"all" => error 10012 |
	 consumer d "deliver_policy":"last_per_subject" => error 10094 | consumer d "max_deliver":1,"backoff":[1,2] => error 10116 | consumer d "colour":1 => error 10025 |
	 consumer d "idle_heartbeat":1000000000 => error 10088 | consumer d "deliver_subject":"s.a" => error 10081 | dismiss c; counters c => error 10014`,
	`create "retention":"workqueue"; pub a b a; consumer c "ack_policy":"none" => error 10084 | consumer c "ack_policy":"all" => error 10098 |
	 consumer c "deliver_policy":"new" => error 10101 | consumer c "filter_subject":"s.a"; consumer d => error 10099 |
	 pull c 2; ack c 3; dismiss c; wait 100ms; held => [1 2] | consumer d; pull d 2 => 1 2 | update => error 10052`,
	`create "retention":"interest"; hpub a Msg-Id=x; hpub a Msg-Id=x => duplicate 1 | consumer c; consumer d "filter_subject":"s.a"; pub a b c;
	 pull c 2; ack c 2; ack c 3; wait 100ms; held => [2 4] | consumer d "filter_subject":"s.c"; wait 100ms; held => [4] | dismiss c; dismiss d; wait 100ms; state => 0/5/4`,
	`create; pub a a b; consumer c "filter_subject":"s.a"; pull c 2; ack c 1; update "retention":"interest"; wait 100ms; held => [2 3] | update; pub b; held => [2 3 4]`,
	`create; hpub a TTL=1s => error 10166 | update "allow_msg_ttl":true; hpub a TTL=0 => error 10165 | hpub a TTL=1; pub b; wait 1500ms; held => [2] | update => error 10052`,
	`create "subject_delete_marker_ttl":2000000000; hpub a TTL=1s; held TTL => [2] | wait 2500ms; held TTL => [2s] | wait 2s; state => 0/3/2`,
	`create; pub a b a b; delete {"seq":1}; @T create "mirror":{"name":"S","filter_subject":"s.a"}; wait 1s; @T state => 1/3/3 |
	 @U create "sources":[{"name":"S"}]; wait 1s; @U held Stream-Source => [S 2 S 3 S 4] | hpub a Stream-Source=x => error 10227 |
	 update "sources":[{"name":"U"}] => error 10052 | @T update "mirror":{"name":"U"} => error 10055`,
	`create; pub a a; purge; @T create "mirror":{"name":"S"}; wait 1s; @T state => 0/3/2`,
}

func TestConsumersRetentionLifetimesAndCopies(t *testing.T) {
	for _, story := range consumerStories {
		for _, nodes := range []int{1, 3, 5} {
			check(t, newRig(t, Config{Nodes: nodes}, 0), story)
		}
	}
}

func TestConsumersThroughFaults(t *testing.T) {
	for _, story := range []string{
		`create; pub a a; consumer c; pull c 1; peers c => n1+4 | handover c {"placement":{"preferred":"n4"}}; kill 45; peers c => n1+4 |
		 kill 1; ack c 1 => status 503 | start 145; ack c 1; crash 12345; counters c => {1 1} {1 1} 0 0 1`,
		`create; pub a; consumer c "num_replicas":1; kill 1; counters c => error 10119 | pull c 1 => 503 | start 1; pull c 1 => 1`,
		`create "num_replicas":1; pub a a; consumer c; pull c 1; update; peers c => n1+4 | kill 12; update "num_replicas":3; peers c => n3+2 |
		 kill 3; update "num_replicas":1; pull c 1 => 2`,
		`create "storage":"memory"; pub a a; consumer c; pull c 2; crash 12345; pub a; pull c 1 => 1`,
		`create "max_age":1000000000; pub a; consumer c; kill 12345; wait 2s; start 12345; pull c 1 => 404`,
	} {
		check(t, newRig(t, Config{Nodes: 5}, 0), story)
	}
}

func TestWhatIsLackingIsRefusedInWords(t *testing.T) {
	r := newRig(t, Config{}, 0)
	r.play(`create "allow_direct":true; consumer c; @W create "retention":"workqueue"`)
	for _, c := range [][2]string{
		{"CONSUMER.PAUSE.S.c", ``},
		{"STREAM.CREATE.T", `{"name":"T","republish":{"dest":"x"}}`},
		{"STREAM.CREATE.T", `{"name":"T","colour":1}`},
		{"STREAM.CREATE.T", `{"name":"T","mirror":{"name":"W"}}`},
		{"STREAM.CREATE.T", `{"name":"T","sources":[{"name":"S","opt_start_seq":2}]}`},
		{"CONSUMER.CREATE.S", `{"stream_name":"S","config":{"priority_groups":["a"]}}`},
		{"CONSUMER.CREATE.S", `{"stream_name":"S","config":{"replay_policy":"original"}}`},
		{"CONSUMER.MSG.NEXT.S.c", `{"group":"a"}`},
		{"DIRECT.GET.S", `{"seq":1,"batch":2}`},
	} {
		r.send(natswire.APIPrefix+c[0], nil, c[1])
		if got := string(r.read().Raw); !strings.Contains(got, "the reference lacks") {
			t.Errorf("%s: got %q", c, got)
		}
	}
}

// Whatever freedoms it takes and faults it meets, a work queue gives out each message
// until it is acked, and a source copies each one once.
func TestFaultsLoseAndRepeatNothing(t *testing.T) {
	for seed := uint64(1); seed <= 100; seed++ {
		random := rand.New(rand.NewPCG(seed, 0))
		r := newRig(t, Config{Nodes: 3, SyncAlways: seed%2 == 0}, seed)
		r.play(`create "retention":"workqueue"; consumer c "filter_subject":"s.a"; @O create; @T create "sources":[{"name":"O"}]`)
		acked := map[string]bool{}
		work := func() {
			seq, _, _ := strings.Cut(r.play("pull c 1"), "x")
			if acked[seq] {
				t.Fatalf("seed %d: %s came again", seed, seq)
			}
			acked[seq] = seq != "404" && r.play("ack c "+seq) == "ok"
		}
		for range 8 {
			faults := []string{"crash 1", "crash 2", "restart 3", "crash 123", "handover c", "@T purge", "pull c 1"}
			r.play("pub a; @O pub a; " + faults[random.IntN(len(faults))] + "; wait 50ms")
			work()
		}
		for range 8 {
			r.play("wait 1m")
			work()
		}
		r.play("wait 1s")
		delete(acked, "404")
		if got := fmt.Sprint(len(acked), r.play("held"), r.play("@T state")); !strings.HasPrefix(got, "8[]") || !strings.HasSuffix(got, "/8") {
			t.Fatalf("seed %d: got %s", seed, got)
		}
	}
}
