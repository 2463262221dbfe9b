package jetstream

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// check plays "script => outcome" pairs, separated by bars, on one rig.
func check(t *testing.T, r *rig, story string) {
	t.Helper()
	for part := range strings.SplitSeq(story, "|") {
		script, want, _ := strings.Cut(part, " => ")
		if got := r.play(script); got != strings.TrimSpace(want) {
			t.Errorf("%d nodes: %s\nat %s: got %s", len(r.nodes), story, part, got)
			return
		}
	}
}

func TestPurge(t *testing.T) {
	for request, want := range map[string]string{
		``:                           "purged 6 | state => 0/7/6",
		`{"filter":"s.*"}`:           "purged 6 | state => 0/7/6",
		`{"filter":"s.a"}`:           "purged 3 | state => 3/2/6",
		`{"filter":"s..a"}`:          "purged 0 | state => 6/1/6",
		`{"filter":"s.a","seq":1}`:   "purged 0 | state => 6/1/6",
		`{"seq":4}`:                  "purged 3 | state => 3/4/6",
		`{"seq":100}`:                "purged 6 | state => 0/100/99 | pub a => seq 100",
		`{"keep":2}`:                 "purged 4 | state => 2/5/6",
		`{"keep":100}`:               "purged 0 | state => 6/1/6",
		`{"filter":"s.a","seq":5}`:   "purged 2 | state => 4/2/6",
		`{"filter":"s.b","seq":100}`: "purged 3 | state => 3/1/6",
		`{"filter":"s.a","keep":1}`:  "purged 2 | copies => [2 4 5 6]",
		`{"filter":"s.*","keep":1}`:  "purged 5 | state => 1/6/6",
		`{"seq":3,"keep":1}`:         "error 10003 | state => 6/1/6",
		`{"subject":"s.a"}`:          "error 10025 | state => 6/1/6",
		`{"seq":-1}`:                 "error 10025 | state => 6/1/6",
		`{} {}`:                      "error 10025 | state => 6/1/6",
	} {
		for _, nodes := range []int{1, 3} {
			for _, storage := range []string{"file", "memory"} {
				story := fmt.Sprintf(`create "storage":%q; pub a b a b a b; purge %s => %s`, storage, request, want)
				check(t, newRig(t, Config{Nodes: nodes}, 0), story)
			}
		}
	}
}

func TestStreamRequests(t *testing.T) {
	for _, story := range []string{
		`state => error 10059 | pub a => status 503 | create; state => 0/0/0 | create => ok | create "max_msgs":1 => error 10058 | drop; state => error 10059`,
		`create "name":"T" => error 10056 | create "max_msgs":"x" => error 10025 | create "no_ack":true => error 10052 | create "subjects":[">"] => error 10052`,
		`create "deny_purge":true,"deny_delete":true; pub a; purge => error 10110 | delete {"seq":1} => error 10057 | update => error 10052`,
		`create; pub a; get {"seq":1} => ok | get {"last_by_subj":"s.b"} => error 10037 | get {} => error 10003 | get {"seq":1,"last_by_subj":"s.a"} => error 10003`,
		`create; delete => error 10003 | delete {"seq":1} => error 10057 | update "storage":"memory" => error 10052`,
		`create "storage":"memory"; delete {"seq":1} => error 10043`,
		`create; direct {"seq":1} => status 503 | update "allow_direct":true; direct {"seq":1} => status 404 | direct => status 408`,
		`create "max_msgs":2; pub a b a; copies => [2 3] | update "max_msgs":1; copies => [3]`,
		`create "max_bytes":70; pub a b c; copies => [2 3] | update "max_bytes":70,"discard":"new"; pub a => error 10077`,
		`create "max_msg_size":1; pub a => seq 1 | pub ab => error 10054`,
		`create "max_age":1000000000; pub a; wait 600ms; pub b; wait 500ms; copies => [2] | wait 1s; state => 0/3/2`,
		`create "max_msgs":2,"max_msgs_per_subject":1,"discard":"new"; pub a b c => error 10077 | pub a => seq 3 | copies => [2 3]`,
		`create "max_msgs_per_subject":1,"discard":"new","discard_new_per_subject":true; pub a a => error 10077 | pub b => seq 2`,
		`create; hpub a Rollup=sub => error 10111 | update "allow_rollup_hdrs":true; hpub a Rollup=x => error 10111`,
		`create "allow_rollup_hdrs":true; pub a b a; hpub a Rollup=sub; copies => [2 4] | hpub a Rollup=all; copies => [5]`,
		`create; hpub a Msg-Id=x; purge; hpub b Msg-Id=x => duplicate 1 | wait 2m; hpub b Msg-Id=x => seq 2`,
		`create; hpub a Msg-Id=x Expected-Last-Sequence=1 => error 10071 | hpub a Msg-Id=x Expected-Last-Sequence=0 => seq 1`,
		`create; pub a b; hpub a Expected-Last-Subject-Sequence=2 => error 10071 | hpub a Expected-Last-Subject-Sequence=1 => seq 3`,
		`create; hpub a Expected-Stream=T => error 10060 | hpub a Msg-Id=x; hpub a Expected-Last-Msg-Id=y => error 10070`,
		`create; purge {"seq":18446744073709551615}; pub a => error 10077`,
	} {
		check(t, newRig(t, Config{Nodes: 1}, 0), story)
		check(t, newRig(t, Config{Nodes: 3}, 0), story)
	}
}

func TestLoneServer(t *testing.T) {
	for _, story := range []string{
		`create; stepdown => error 10010 | update "num_replicas":3 => error 10074`,
		`create "storage":"memory"; pub a; restart 1; state => error 10059`,
		`create; hpub a Msg-Id=x; send a; crash 1; hpub a Msg-Id=x => duplicate 1 | state => 1/1/1`,
	} {
		check(t, newRig(t, Config{}, 0), story)
	}
}

func TestCluster(t *testing.T) {
	for _, story := range []string{
		`create; leader => n1 | stepdown {"placement":{"preferred":"n3"}}; leader => n3 | stepdown; leader => n1`,
		`create; pub a; kill 12; pub a => status 503 | state => error 10008 | start 2; pub a => seq 2 | start 1; copies => [1 2]`,
		`create; kill 3; pub a a; delete {"seq":1}; restart 12; start 3; copies => [2]`,
		`create; send a; crash 2; copies => [1]`,
		`create "storage":"memory"; pub a; crash 1; crash 2; crash 3; copies => [1] | crash 123; state => 0/0/0`,
		`create "num_replicas":1; pub a; update; kill 1; pub a; start 1; copies => [1 2] | update "num_replicas":1; pub a; crash 123; copies => [1 2 3]`,
		`kill 3; create => error 10005`,
	} {
		check(t, newRig(t, Config{Nodes: 3}, 0), story)
	}
}

func TestLogStaysInProportion(t *testing.T) {
	r := newRig(t, Config{Nodes: 3}, 0)
	const published = 3 * logSlackBytes / entryBytes
	check(t, r, `create "max_msgs":1; kill 3; pub`+strings.Repeat(" a", published)+fmt.Sprintf("; start 3; crash 1; copies => [%d]", published))
	for _, replica := range r.streams[0].replicas {
		if len(replica.log) > published/2 || len(replica.journal) > published {
			t.Errorf("%s keeps %d entries and %d records", replica.node.name, len(replica.log), len(replica.journal))
		}
	}
}

// A lone server that never stops says what a cluster must hold after any faults.
func TestFaultsChangeNothing(t *testing.T) {
	operations := []string{
		`pub a`, `pub b a`, `pub c`, `hpub a Rollup=sub`, `delete {"seq":2}`, `delete {"seq":5}`, `purge`, `purge {"seq":4}`,
		`purge {"keep":2}`, `purge {"filter":"s.a"}`, `purge {"filter":"s.a","keep":1}`, `purge {"filter":"s.b","seq":50}`,
		`update "storage":"@","max_msgs":3`, `update "storage":"@","max_msgs_per_subject":1`, `update "storage":"@","allow_rollup_hdrs":true`,
	}
	for seed := uint64(1); seed <= 400; seed++ {
		random := rand.New(rand.NewPCG(seed, 0))
		storage := []string{"file", "file", "memory"}[seed%3]
		plain, shaken := newRig(t, Config{}, 0), newRig(t, Config{Nodes: 3, SyncAlways: seed%2 == 0}, seed)
		step := `create "storage":"@"`
		for down := 1; down != 0; step = operations[random.IntN(len(operations))] {
			step = strings.ReplaceAll(step, "@", storage)
			if want, got := plain.play(step), shaken.play(step); got != want {
				t.Fatalf("seed %d: %s gave %s, want %s", seed, step, got, want)
			}
			faults := []string{"kill %d", "shutdown %d", "crash %d", "start %d", "start %d; wait 100ms; stepdown"}
			if storage == "file" {
				faults = append(faults, "kill %d; crash 123")
			}
			shaken.play(fmt.Sprint("start ", down))
			down = 1 + random.IntN(3)
			shaken.play(fmt.Sprintf(faults[random.IntN(len(faults))]+"; wait 100ms", down))
			if random.IntN(20) == 0 {
				down = 0
			}
		}
		if want, got := plain.copies(), shaken.play("start 123; copies"); got != want {
			t.Fatalf("seed %d: replicas hold %s, want %s", seed, got, want)
		}
	}
}

func TestRequestsInFlightSettleAlike(t *testing.T) {
	outcomes := map[string]bool{}
	for seed := range uint64(200) {
		nodes := []string{"1", "2", "12", "123"}[seed%4]
		outcomes[newRig(t, Config{Nodes: 3}, seed).play("create; pub a; send a; send a; crash "+nodes+"; copies")] = true
	}
	if got, want := fmt.Sprint(outcomes), "map[[1 2 3]:true [1 2]:true [1]:true]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
