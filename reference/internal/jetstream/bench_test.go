package jetstream

import (
	"testing"

	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/knobs"
)

// BenchmarkScenario is the server's share of ten steps on three nodes, with a
// crash, and of the reading of every replica afterwards.
func BenchmarkScenario(b *testing.B) {
	ask := func(subject, body string) []byte {
		return natswire.Append(nil, natswire.Op{Kind: natswire.Pub, Subject: subject, Reply: "in.1", Payload: []byte(body)})
	}
	publish, info := ask("s.a", "body"), ask(natswire.APIStreamInfo+"S", `{"subjects_filter":">"}`)
	read := ask(natswire.APIConsumerCreate+"S.c", `{"stream_name":"S","config":{"deliver_subject":"in.2","deliver_policy":"all","ack_policy":"none"}}`)
	done := ask(natswire.APIConsumerDelete+"S.c", "")
	steps := [][]byte{
		[]byte(quietConnect + "SUB in.* 1\r\n"), ask(natswire.APIStreamCreate+"S", `{"name":"S","subjects":["s.*"],"num_replicas":3}`),
		publish, publish, publish, ask(natswire.APIStreamPurge+"S", `{"keep":2}`), publish, publish,
		ask(natswire.APIMessageDelete+"S", `{"seq":3}`), publish, nil, info, read, done, read, done, read, done,
	}
	buffer := make([]byte, 4096)
	b.ReportAllocs()
	for b.Loop() {
		sim := wire.NewSim()
		cluster := New(Config{Nodes: 3}, sim.Now, &knobs.Knobs{})
		sim.Add(cluster)
		session, _ := cluster.Connect(0)
		for _, step := range steps {
			if session.Feed(step); step == nil {
				cluster.Kill(1)
				cluster.Start(1)
			}
			sim.Settle()
			session.Drain(buffer)
		}
	}
}
