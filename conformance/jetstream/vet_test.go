package jetstream

import (
	"fmt"
	"strings"
	"testing"

	"github.com/conform/conform/conformance"
)

func TestStepsThatMakeNoSenseAreRefused(t *testing.T) {
	for steps, want := range map[string]string{
		"publish a; server sync-interval=always": "must be the first step",
		"publish a; stream":                      "must come once",
		"stream replicas=2":                      "must be 1, 3 or 5",
		"crash n2":                               "give it replicas=3",
		"crash follower":                         "has no follower",
		"start":                                  "no node is stopped",
		"stop n1; publish a":                     "start one first",
		"stream replicas=3; stop n1; stop n2; purge":                 "start one first",
		"stream replicas=3; stop n1; crash n1":                       "n1 is stopped",
		"stream replicas=3 storage=memory; stop n1; crash n2; purge": "start one first",
		"publish a.*":                                                   "no wildcard",
		`publish a id="x\r\nPUB y"`:                                     "control character",
		"publish a headers=Nats-TTL:1s":                                 "are the server's",
		"publish a headers=red":                                         "as in Color:red",
		`publish a headers="A:b\r\nPUB"`:                                "as in Color:red",
		"publish a expect-subject=b":                                    "needs expect-last-subject-seq",
		"publish a size=1048576 count=17":                               "limit of 16 MiB",
		"get 1 direct=true":                                             "allow-direct=true",
		"get next=a..b":                                                 "next is not a valid subject",
		"info offset=1":                                                 "offset needs subjects",
		"wait 3m; wait 3m":                                              "five minutes",
		"stream duplicate-window=1ms":                                   "at least 100ms",
		"stream discard-per-subject=true":                               "needs discard=new",
		"update sealed=true max-msgs=1":                                 "a step of its own",
		"update sealed=true; update max-msgs=1":                         "is sealed",
		"stream replicas=3; stop n1; stop n2; publish a count=9":        "only 8 requests",
		"stream replicas=3 storage=memory; stop n1; stop n2; publish a": "start one first",
		"kv put a":                          "needs a stream of kind=kv",
		"stream kind=kv; purge":             "only by kv steps",
		"publish a; crash n1; expect seq=1": "must follow a request",
		"expect":                            "states nothing",
		strings.Repeat("publish a count=10000; ", 10) + "publish a": "than the limit",

		"consumer c; pull c no-wait=true expires=1s":                "not both",
		"consumer c deliver=new start-seq=2":                        "only one of",
		"consumer c start-time=yesterday":                           "such as -1m",
		"consumer c backoff=1s,0s":                                  "cannot hold 0s",
		"consumer c filter=a..b":                                    "not a valid subject",
		"consumer a.b":                                              "letters, digits",
		"pull c":                                                    "consumer",
		"publish a stream=other":                                    "other",
		"stream; stream name=b mirror=main sources=main":            "not both",
		"stream filter=a":                                           "needs mirror or sources",
		"stream; stream name=b mirror=main; stream name=c mirror=b": "copied in turn",
		"stream retention=workqueue; stream name=b mirror=main":     "can be copied",
		"stream; stream name=b sources=main discard=new":            "a copy takes none of",
		"stream marker-ttl=1s deny-rollup=true":                     "allows rollups",
		"server nodes=3; stream replicas=5":                         "not so many nodes",
		"stream replicas=3; consumer c replicas=1; stop n1; pull c": "may be on a stopped node",

		"partition n1":                                                      "no others",
		"stream replicas=3; heal":                                           "no node is cut off",
		"stream replicas=3; partition n1; heal n2":                          "not what was cut off (n1)",
		"stream replicas=3; partition leader; pause n2":                     "n2 may be the leader",
		"stream replicas=3; partition n1; pause n2; crash leader":           "to have a leader",
		"stream replicas=3; partition n1 from=n2; consumer c":               "too many nodes are out",
		"stream replicas=3; partition n1; power-loss n2; expect messages=1": "too many nodes are out",
		"stream replicas=3; pause n1; get 1 via=n1":                         "stopped or paused",
		"stream replicas=3 storage=memory; pause n1; crash n2":              "in memory",
		"stream replicas=3; damage n1":                                      "must be stopped first",
		"stop n1; damage n1":                                                "nothing is promised",
		"stream replicas=3; stop n1; damage n1; stop n2; damage n2":         "nothing is promised",
		"stream; stream name=b mirror=main; power-loss n1":                  "sync-interval=always",
		"downgrade n1":                  "no node has been upgraded",
		"stream replicas=3; replace n1": "server nodes=5",
		"server nodes=5; stream replicas=3; pause n2; replace n1": "bring every node back",
		"update max-msgs=1 async=true":                            "cannot be async",
		"publish a async=true; expect seq=1":                      "must follow a request",
		"publish a count=201 async=true":                          "await them first",
		"stream max-age=1s; publish a async=true":                 "one at a time",
		"stream retention=workqueue; purge async=true":            "plain publishes",
		"consumer c push=true; pull c async=true":                 "push consumer",
	} {
		file := "protocol jetstream\n" + strings.ReplaceAll(steps, "; ", "\n")
		_, err := conformance.Parse("x.scn", []byte(file), Protocol)
		lastLine := fmt.Sprintf("x.scn:%d: ", strings.Count(file, "\n")+1)
		if err == nil || !strings.HasPrefix(err.Error(), lastLine) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s…%s", steps, err, lastLine, want)
		}
	}
}
