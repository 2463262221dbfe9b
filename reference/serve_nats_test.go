package reference

import (
	"bytes"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/knobs"
	"github.com/conform/conform/reference/internal/switches"
)

func startNATS(t *testing.T, bugs ...string) *natsCluster {
	host := wire.NewHost()
	t.Cleanup(host.Close)
	var listeners []net.Listener
	for range 3 {
		listeners = append(listeners, got(net.Listen("tcp", "127.0.0.1:0")))
	}
	return serveNATS(host, knobs.New(got(switches.Find(bugs)), 0, nil), listeners, "user", "secret")
}

func dialNATS(t *testing.T, c *natsCluster, options ...nats.Option) *nats.Conn {
	conn := got(nats.Connect(c.url(), append(options, nats.UserInfo("user", "secret"), nats.Timeout(patience))...))
	t.Cleanup(conn.Close)
	return conn
}

func TestNATSRefusesWrongPassword(t *testing.T) {
	if _, err := nats.Connect(startNATS(t).url(), nats.UserInfo("user", "wrong")); !errors.Is(err, nats.ErrAuthorization) {
		t.Errorf("got %v", err)
	}
}

func TestNATSStreamsThroughOldAPI(t *testing.T) {
	js := got(dialNATS(t, startNATS(t)).JetStream())
	got(js.AddStream(&nats.StreamConfig{Name: "S", Subjects: []string{"s.*"}, Replicas: 3, AllowDirect: true}))
	for _, subject := range []string{"s.a", "s.b", "s.a", "s.a"} {
		got(js.Publish(subject, []byte(subject)))
	}
	succeeds(js.SecureDeleteMsg("S", 3))
	shows(t, "streams", got(js.AccountInfo()).Streams, "1")
	shows(t, "stream by subject", got(js.StreamNameBySubject("s.b")), "S")
	shows(t, "listed messages", (<-js.Streams()).State.Msgs, "3")
	shows(t, "deleted", got(js.StreamInfo("S", &nats.StreamInfoRequest{DeletedDetails: true})).State.Deleted, "[3]")
	shows(t, "get", got(js.GetMsg("S", 2)).Subject, "s.b")
	shows(t, "direct get", got(js.GetLastMsg("S", "s.a", nats.DirectGet())).Sequence, "4")

	sub := got(js.SubscribeSync("s.a"))
	got(js.Publish("s.a", nil))
	for _, want := range []string{"1", "4", "5"} {
		message := got(sub.NextMsg(patience))
		shows(t, "pushed", got(message.Metadata()).Sequence.Stream, want)
		succeeds(message.AckSync())
	}
	shows(t, "consumer's node", got(sub.ConsumerInfo()).Cluster.Leader, "n1")
	succeeds(sub.Unsubscribe())
	shows(t, "consumers left", got(js.StreamInfo("S")).State.Consumers, "0")
}

func TestNATSStoresThroughOldAPI(t *testing.T) {
	js := got(dialNATS(t, startNATS(t)).JetStream())
	kv := got(js.CreateKeyValue(&nats.KeyValueConfig{Bucket: "B", History: 5, Replicas: 3}))
	got(kv.PutString("kept", "one"))
	got(kv.PutString("gone", "two"))
	succeeds(kv.Purge("gone"))
	succeeds(kv.PurgeDeletes(nats.DeleteMarkersOlderThan(-1)))
	shows(t, "value", string(got(kv.Get("kept")).Value()), "one")
	shows(t, "values stored", got(kv.Status()).Values(), "1")

	objects := got(js.CreateObjectStore(&nats.ObjectStoreConfig{Bucket: "O", Replicas: 3}))
	got(objects.PutString("name", "contents"))
	shows(t, "object", got(objects.GetString("name")), "contents")
	succeeds(objects.Delete("name"))
	if _, err := objects.GetString("name"); !errors.Is(err, nats.ErrObjectNotFound) {
		t.Errorf("a deleted object gave %v", err)
	}
}

func TestNATSStreamsThroughNewAPI(t *testing.T) {
	ctx, js := t.Context(), got(jetstream.New(dialNATS(t, startNATS(t))))
	config := jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}, Replicas: 3, AllowDirect: true}
	stream := got(js.CreateOrUpdateStream(ctx, config))
	var last jetstream.PubAckFuture
	for range 2000 {
		last = got(js.PublishAsync("s.a", nil))
	}
	select {
	case ack := <-last.Ok():
		shows(t, "last ack", ack.Sequence, "2000")
	case <-time.After(patience):
		t.Fatal("the last publish was not acked")
	}
	got(js.Publish(ctx, "s.b", []byte("body"), jetstream.WithMsgID("x")))
	shows(t, "duplicate", got(js.Publish(ctx, "s.b", nil, jetstream.WithMsgID("x"))).Duplicate, "true")
	succeeds(stream.Purge(ctx, jetstream.WithPurgeSubject("s.a"), jetstream.WithPurgeKeep(1)))
	shows(t, "subjects", got(stream.Info(ctx, jetstream.WithSubjectFilter(">"))).State.Subjects, "map[s.a:1 s.b:1]")
	shows(t, "direct get", string(got(stream.GetMsg(ctx, 2001)).Data), "body")
	shows(t, "streams", got(js.AccountInfo(ctx)).Streams, "1")

	pushed := make(chan string, 2)
	consumer := got(stream.CreatePushConsumer(ctx, jetstream.ConsumerConfig{DeliverSubject: "out", FilterSubject: "s.b"}))
	defer got(consumer.Consume(func(message jetstream.Msg) { pushed <- string(message.Data()) })).Stop()
	select {
	case body := <-pushed:
		shows(t, "pushed", body, "body")
	case <-time.After(patience):
		t.Error("nothing was pushed")
	}
}

func TestNATSStoresThroughNewAPI(t *testing.T) {
	ctx, js := t.Context(), got(jetstream.New(dialNATS(t, startNATS(t))))
	kv := got(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "B", History: 5, Replicas: 3}))
	got(kv.Update(ctx, "kept", []byte("two"), got(kv.Create(ctx, "kept", []byte("one")))))
	if _, err := kv.Create(ctx, "kept", nil); !errors.Is(err, jetstream.ErrKeyExists) {
		t.Errorf("creating a key again gave %v", err)
	}
	got(kv.PutString(ctx, "gone", "three"))
	succeeds(kv.Purge(ctx, "gone"))
	succeeds(kv.PurgeDeletes(ctx, jetstream.DeleteMarkersOlderThan(-1)))
	shows(t, "value", string(got(kv.Get(ctx, "kept")).Value()), "two")
	shows(t, "history", len(got(kv.History(ctx, "kept"))), "2")
	shows(t, "keys", got(kv.Keys(ctx)), "[kept]")
	shows(t, "values stored", got(kv.Status(ctx)).Values(), "2")

	objects := got(js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "O", Replicas: 3}))
	contents := bytes.Repeat([]byte("many chunks "), 200_000)
	got(objects.PutBytes(ctx, "name", contents))
	shows(t, "object is intact", bytes.Equal(got(objects.GetBytes(ctx, "name")), contents), "true")
	succeeds(objects.Delete(ctx, "name"))
	shows(t, "messages left", got(js.Stream(ctx, "OBJ_O")).CachedInfo().State.Msgs, "1")
}

func TestNATSOverPurgeLosesAKey(t *testing.T) {
	for want, bugs := range map[string][]string{"[after kept]": nil, "[after]": {"jetstream-purge-replayed-as-full"}} {
		cluster, back := startNATS(t, bugs...), make(chan struct{}, 1)
		conn := dialNATS(t, cluster, nats.ReconnectWait(time.Millisecond), nats.ReconnectHandler(func(*nats.Conn) { back <- struct{}{} }))
		ctx := t.Context()
		kv := got(got(jetstream.New(conn)).CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "B", Replicas: 3}))
		got(kv.PutString(ctx, "kept", "one"))
		succeeds(kv.Delete(ctx, "gone"))
		succeeds(kv.PurgeDeletes(ctx, jetstream.DeleteMarkersOlderThan(-1)))
		got(kv.PutString(ctx, "after", "two"))
		succeeds(cluster.control("crash", "all"))
		select {
		case <-back:
			shows(t, "keys", got(kv.Keys(ctx)), want)
		case <-time.After(patience):
			t.Fatal("the client did not reconnect")
		}
	}
}

func TestNATSControl(t *testing.T) {
	cluster := startNATS(t)
	shows(t, "bad fault", cluster.control("melt", "n1"), `unknown fault "melt"; expected one of: crash, restart, stop, start`)
	shows(t, "bad node", cluster.control("stop", "leader"), `unknown node "leader"; expected one of: n1, n2, n3, all`)
	succeeds(cluster.control("stop", "n1"))
	if _, err := nats.Connect(cluster.url(), nats.UserInfo("user", "secret")); err == nil {
		t.Error("a stopped node took a client")
	}
	succeeds(cluster.control("start", "n1"))
	shows(t, "node", dialNATS(t, cluster).ConnectedServerName(), "n1")
}
