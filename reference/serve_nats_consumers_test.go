package reference

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/testtool"
)

// filledStream has a message for each of the subjects' last tokens.
func filledStream(t *testing.T, conn *nats.Conn, retention jetstream.RetentionPolicy, tokens string) (jetstream.JetStream, jetstream.Stream) {
	js := must.Get(jetstream.New(conn))
	stream := must.Get(js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}, Replicas: 3, Retention: retention}))
	for token := range strings.FieldsSeq(tokens) {
		must.Get(js.Publish(t.Context(), "s."+token, []byte(token)))
	}
	return js, stream
}

// delivery gives the stream's sequence and the attempt, as in 2x1.
func delivery(message jetstream.Msg) string {
	about := must.Get(message.Metadata())
	return fmt.Sprintf("%dx%d", about.Sequence.Stream, about.NumDelivered)
}

func ackAll(t *testing.T, batch jetstream.MessageBatch) (deliveries []string) {
	for message := range batch.Messages() {
		must.Do(message.DoubleAck(t.Context()))
		deliveries = append(deliveries, delivery(message))
	}
	must.Do(batch.Error())
	return deliveries
}

func TestNATSConsumersThroughOldAPI(t *testing.T) {
	conn := dialNATS(t, startNATS(t))
	filledStream(t, conn, jetstream.LimitsPolicy, "a b a")
	js := must.Get(conn.JetStream(nats.MaxWait(patience)))
	next := func(sub *nats.Subscription) uint64 {
		return must.Get(must.Get(sub.NextMsg(patience)).Metadata()).Sequence.Stream
	}

	pull := must.Get(js.PullSubscribe("s.a", "pull"))
	batch := must.Get(pull.Fetch(5))
	shows(t, "fetched", len(batch), "2")
	must.Do(batch[0].Term())
	must.Do(batch[1].NakWithDelay(time.Millisecond))
	shows(t, "attempt", must.Get(must.Get(pull.Fetch(1))[0].Metadata()).NumDelivered, "2")

	push := must.Get(js.SubscribeSync("s.*", nats.Durable("push"), nats.AckWait(time.Millisecond), nats.MaxAckPending(1)))
	shows(t, "pushed, and again", []uint64{next(push), next(push)}, "[1 1]")
	shows(t, "bound", must.Get(push.ConsumerInfo()).PushBound, "true")
	must.Do(push.Unsubscribe())

	ordered := must.Get(js.SubscribeSync("s.a", nats.OrderedConsumer()))
	shows(t, "ordered", []uint64{next(ordered), next(ordered)}, "[1 3]")

	first := must.Get(js.QueueSubscribeSync("s.c", "team"))
	second := must.Get(js.QueueSubscribeSync("s.c", "team"))
	must.Get(js.Publish("s.c", nil))
	must.Get(js.Publish("s.c", nil))
	shows(t, "shared", []uint64{next(first), next(second)}, "[4 5]")
}

func TestNATSConsumersThroughNewAPI(t *testing.T) {
	ctx := t.Context()
	js, stream := filledStream(t, dialNATS(t, startNATS(t)), jetstream.LimitsPolicy, "a b a a")
	config := jetstream.ConsumerConfig{Durable: "pull", FilterSubject: "s.a"}
	pull := must.Get(stream.CreateConsumer(ctx, config))
	must.Do(must.Get(pull.Next()).Nak())
	shows(t, "fetched", ackAll(t, must.Get(pull.Fetch(2))), "[1x2 3x1]")
	shows(t, "too few bytes", ackAll(t, must.Get(pull.FetchBytes(1))), "[]")
	shows(t, "without waiting", ackAll(t, must.Get(pull.FetchNoWait(5))), "[4x1]")
	shows(t, "timed out", ackAll(t, must.Get(pull.Fetch(1, jetstream.FetchMaxWait(time.Millisecond)))), "[]")
	shows(t, "floor", must.Get(pull.Info(ctx)).AckFloor.Stream, "4")

	config.FilterSubject = "s.c"
	_, err := stream.CreateConsumer(ctx, config)
	shows(t, "created twice", err != nil, "true")
	messages := must.Get(must.Get(stream.UpdateConsumer(ctx, config)).Messages())
	defer messages.Stop()
	must.Get(js.Publish(ctx, "s.c", nil))
	shows(t, "iterated", delivery(must.Get(messages.Next(jetstream.NextMaxWait(patience)))), "5x1")
	shows(t, "names", receive(t, stream.ConsumerNames(ctx).Name()), "pull")
	shows(t, "listed", receive(t, stream.ListConsumers(ctx).Info()).NumAckPending, "1")

	consumed := make(chan string, 2)
	ordered := must.Get(stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{FilterSubjects: []string{"s.b", "s.c"}}))
	defer must.Get(ordered.Consume(func(message jetstream.Msg) { consumed <- delivery(message) })).Stop()
	shows(t, "ordered", []string{receive(t, consumed), receive(t, consumed)}, "[2x1 5x1]")

	_, err = stream.PauseConsumer(ctx, "pull", time.Now())
	shows(t, "pausing is refused in words", strings.Contains(fmt.Sprint(err), "the reference lacks"), "true")
}

func TestNATSWorkQueueOutlivesACrash(t *testing.T) {
	cluster, back := startNATS(t), make(chan struct{}, 1)
	conn := dialNATS(t, cluster, nats.ReconnectWait(time.Millisecond), nats.ReconnectHandler(func(*nats.Conn) { back <- struct{}{} }))
	_, stream := filledStream(t, conn, jetstream.WorkQueuePolicy, "a a a")
	worker := must.Get(stream.CreateOrUpdateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "worker"}))
	shows(t, "before", ackAll(t, must.Get(worker.Fetch(1))), "[1x1]")
	must.Do(cluster.control("crash", "all"))
	receive(t, back)
	shows(t, "after", ackAll(t, must.Get(worker.Fetch(2))), "[2x1 3x1]")
	shows(t, "left", must.Get(stream.Info(t.Context())).State.Msgs, "0")
}

func TestNATSCopiesThroughNewAPI(t *testing.T) {
	ctx := t.Context()
	js, _ := filledStream(t, dialNATS(t, startNATS(t)), jetstream.LimitsPolicy, "a b")
	origin := &jetstream.StreamSource{Name: "S", FilterSubject: "s.b"}
	for want, config := range map[string]jetstream.StreamConfig{
		"2x1": {Name: "M", Mirror: origin}, "1x1": {Name: "T", Sources: []*jetstream.StreamSource{origin}},
	} {
		reader := must.Get(must.Get(js.CreateStream(ctx, config)).CreateConsumer(ctx, jetstream.ConsumerConfig{}))
		shows(t, config.Name, delivery(must.Get(reader.Next())), want)
	}
}

func TestNATSKeysAreWatchedThroughBothAPIs(t *testing.T) {
	ctx, conn := t.Context(), dialNATS(t, startNATS(t))
	config := jetstream.KeyValueConfig{Bucket: "B", History: 5, Replicas: 3, LimitMarkerTTL: time.Minute}
	kv := must.Get(must.Get(jetstream.New(conn)).CreateKeyValue(ctx, config))
	must.Get(kv.Update(ctx, "key", []byte("two"), must.Get(kv.Create(ctx, "key", []byte("one"), jetstream.KeyTTL(time.Hour)))))
	oldKV := must.Get(must.Get(conn.JetStream()).KeyValue("B"))
	updates, oldUpdates := must.Get(kv.WatchAll(ctx)).Updates(), must.Get(oldKV.WatchAll()).Updates()
	shows(t, "latest", []uint64{receive(t, updates).Revision(), receive(t, oldUpdates).Revision()}, "[2 2]")
	shows(t, "caught up", receive(t, updates) == nil && receive(t, oldUpdates) == nil, "true")
	must.Do(kv.Delete(ctx, "key"))
	shows(t, "update", fmt.Sprint(receive(t, updates).Operation(), receive(t, oldUpdates).Operation()), "KeyValueDeleteOp KeyValueDeleteOp")
	shows(t, "history", len(must.Get(oldKV.History("key"))), "3")
}

func TestNATSThroughNode(t *testing.T) {
	const project = "testdata/nats-js"
	node := testtool.Find(t, "node")
	if _, err := os.Stat(filepath.Join(project, "node_modules")); err != nil {
		testtool.Miss(t, "npm install has not been run in "+project)
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	client := exec.CommandContext(ctx, node, filepath.Join(project, "client.js"))
	client.Env = append(os.Environ(), "NATS_URL="+startNATS(t).url())
	if output, err := client.CombinedOutput(); err != nil || !strings.Contains(string(output), "done") {
		t.Errorf("%v\n%s", err, output)
	}
}
