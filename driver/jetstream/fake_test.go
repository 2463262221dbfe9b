package jetstream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"

	"github.com/conform/conform/internal/fake"
	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/internal/wire"
)

// fakeCluster holds one stream, which only grows, on nodes called a, b and c.
// The last that runs leads it.
type fakeCluster struct {
	sim   *wire.Sim
	names []string
	// intercept may answer a request in the cluster's place, or with "" not at all.
	intercept func(request natswire.Op) (reply string, handled bool)
	// copyOn may change what a node delivers.
	copyOn func(node string, messages []natswire.Op) []natswire.Op

	mu        sync.Mutex
	down      [clusterSize]bool
	calls     []string
	connects  []string
	config    natswire.StreamConfig
	messages  []natswire.Op
	consumers int
	// sid is that of the latest subscription.
	sid string
	// inboxes reach the connections that have subscribed to them.
	inboxes map[string]func(natswire.Op)
}

func newFakeCluster(nodes int) *fakeCluster {
	return &fakeCluster{sim: wire.NewSim(), names: []string{"a", "b", "c"}[:nodes], inboxes: map[string]func(natswire.Op){}}
}

func (c *fakeCluster) turn(call string, node int, down bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls, c.down[node] = append(c.calls, call+" "+c.names[node]), down
	return nil
}

func (c *fakeCluster) Start(_ context.Context, node int) error { return c.turn("start", node, false) }
func (c *fakeCluster) Kill(_ context.Context, node int) error  { return c.turn("kill", node, true) }
func (c *fakeCluster) Stop(_ context.Context, node int) error  { return c.turn("stop", node, true) }
func (c *fakeCluster) Close() error                            { c.calls = append(c.calls, "close"); return nil }

func (c *fakeCluster) Dial(_ context.Context, node int) (net.Conn, error) {
	if c.down[node] {
		return nil, errors.New("connection refused")
	}
	var parser natswire.Parser
	session := &fake.Session{}
	say := func(op natswire.Op) { session.Say(natswire.Append(nil, op)) }
	say(natswire.Op{Kind: natswire.Info, Payload: encode(natswire.ServerInfo{ServerName: c.names[node], Version: "2.9.0", JetStream: true})})
	session.Hear = func(data []byte) {
		parser.Feed(data)
		for op, ok, _ := parser.Next(); ok; op, ok, _ = parser.Next() {
			switch op.Kind {
			case natswire.Connect:
				c.connects = append(c.connects, string(op.Payload))
			case natswire.Sub:
				c.sid, c.inboxes[op.Subject] = op.SID, say
			case natswire.Ping:
				say(natswire.Op{Kind: natswire.Pong})
			case natswire.Pub:
				if listener := c.inboxes[strings.TrimRight(op.Subject, "0123456789")+"*"]; listener != nil {
					listener(natswire.Op{Kind: natswire.Msg, Subject: op.Subject, SID: "1"})
				} else if reply := c.answer(op, say); len(reply) > 0 {
					say(natswire.Op{Kind: natswire.Msg, Subject: op.Reply, SID: "1", Payload: reply})
				}
			default:
			}
		}
	}
	return c.sim.Dial(session), nil
}

func (c *fakeCluster) running() (names []string) {
	for node, name := range c.names {
		if !c.down[node] {
			names = append(names, name)
		}
	}
	return names
}

func (c *fakeCluster) answer(request natswire.Op, say func(natswire.Op)) []byte {
	if c.intercept != nil {
		if reply, handled := c.intercept(request); handled {
			return []byte(reply)
		}
	}
	info := c.info()
	switch {
	case strings.HasPrefix(request.Subject, natswire.APIStreamCreate):
		info.Config, _ = decode[natswire.StreamConfig](request.Payload)
		if info.Type, info.State.Subjects, info.Total = natswire.ReplyType("stream_create"), nil, 0; !strings.Contains(request.Subject, "spare") {
			c.config = info.Config
		}
	case strings.HasPrefix(request.Subject, natswire.APIConsumerCreate):
		return c.deliver(say)
	case strings.HasPrefix(request.Subject, natswire.APIMessageGet):
		last := c.messages[len(c.messages)-1]
		return encode(natswire.GetReply{
			Reply:   natswire.Reply{Type: natswire.ReplyType("stream_msg_get")},
			Message: &natswire.StoredMessage{Seq: uint64(len(c.messages)), Subject: last.Subject, Data: last.Payload},
		})
	case !strings.HasPrefix(request.Subject, natswire.APIPrefix):
		c.messages = append(c.messages, natswire.Op{Kind: natswire.Msg, Subject: request.Subject, Payload: []byte(string(request.Payload))})
		return encode(natswire.PubAck{Stream: c.config.Name, Seq: uint64(len(c.messages))})
	}
	return encode(info)
}

func (c *fakeCluster) info() natswire.StreamInfo {
	count, running := uint64(len(c.messages)), c.running()
	state := natswire.StreamState{Messages: count, FirstSeq: min(count, 1), LastSeq: count, Subjects: map[string]uint64{}}
	for _, message := range c.messages {
		state.Subjects[message.Subject]++
		state.Bytes += uint64(len(message.Subject) + len(message.Payload) + 30)
	}
	state.NumSubjects = uint64(len(state.Subjects))
	cluster := &natswire.ClusterInfo{Leader: running[len(running)-1]}
	for node, name := range c.names {
		if name != cluster.Leader {
			cluster.Replicas = append(cluster.Replicas, natswire.PeerInfo{Name: name, Current: !c.down[node]})
		}
	}
	return natswire.StreamInfo{Reply: natswire.Reply{Type: natswire.ReplyType("stream_info")}, Config: c.config, State: state, Total: len(state.Subjects), Cluster: cluster}
}

// deliver places the consumers on the nodes in turn.
func (c *fakeCluster) deliver(say func(natswire.Op)) []byte {
	c.consumers++
	name, node, messages := fmt.Sprint("c", c.consumers), c.running()[c.consumers%len(c.running())], c.messages
	if c.copyOn != nil {
		messages = c.copyOn(node, messages)
	}
	for i, message := range messages {
		message.SID, message.Reply = c.sid, natswire.Delivery{
			Stream: c.config.Name, Consumer: name, Attempt: 1, StreamSeq: uint64(i + 1), ConsumerSeq: uint64(i + 1), Pending: uint64(len(messages) - i - 1),
		}.Subject()
		say(message)
	}
	return encode(natswire.ConsumerInfo{
		Reply: natswire.Reply{Type: natswire.ReplyType("consumer_create")}, Stream: c.config.Name, Name: name,
		NumPending: uint64(len(messages)), Cluster: &natswire.ClusterInfo{Leader: node},
	})
}
