package reference

import (
	"bytes"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/knobs"
	"github.com/conform/conform/reference/internal/switches"
)

func startNATS(t *testing.T, bugs ...string) *natsCluster {
	host := wire.NewHost()
	t.Cleanup(host.Close)
	var listeners []net.Listener
	for range 3 {
		listeners = append(listeners, must.Get(net.Listen("tcp", "127.0.0.1:0")))
	}
	return serveNATS(host, knobs.New(must.Get(switches.Find(bugs)), 0, nil), listeners, "user", "secret")
}

func dialNATS(t *testing.T, c *natsCluster, options ...nats.Option) *nats.Conn {
	conn := must.Get(nats.Connect(c.url(), append(options, nats.UserInfo("user", "secret"), nats.Timeout(patience))...))
	t.Cleanup(conn.Close)
	return conn
}

func TestNATSRefusesWrongPassword(t *testing.T) {
	if _, err := nats.Connect(startNATS(t).url(), nats.UserInfo("user", "wrong")); !errors.Is(err, nats.ErrAuthorization) {
		t.Errorf("got %v", err)
	}
}

func TestNATSStreamsThroughOldAPI(t *testing.T) {
	js := must.Get(dialNATS(t, startNATS(t)).JetStream())
	must.Get(js.AddStream(&nats.StreamConfig{Name: "S", Subjects: []string{"s.*"}, Replicas: 3, AllowDirect: true}))
	for _, subject := range []string{"s.a", "s.b", "s.a", "s.a"} {
		must.Get(js.Publish(subject, []byte(subject)))
	}
	must.Do(js.SecureDeleteMsg("S", 3))
	shows(t, "streams", must.Get(js.AccountInfo()).Streams, "1")
	shows(t, "stream by subject", must.Get(js.StreamNameBySubject("s.b")), "S")
	shows(t, "listed messages", (<-js.Streams()).State.Msgs, "3")
	shows(t, "deleted", must.Get(js.StreamInfo("S", &nats.StreamInfoRequest{DeletedDetails: true})).State.Deleted, "[3]")
	shows(t, "get", must.Get(js.GetMsg("S", 2)).Subject, "s.b")
	shows(t, "direct get", must.Get(js.GetLastMsg("S", "s.a", nats.DirectGet())).Sequence, "4")

	sub := must.Get(js.SubscribeSync("s.a"))
	must.Get(js.Publish("s.a", nil))
	for _, want := range []string{"1", "4", "5"} {
		message := must.Get(sub.NextMsg(patience))
		shows(t, "pushed", must.Get(message.Metadata()).Sequence.Stream, want)
		must.Do(message.AckSync())
	}
	shows(t, "consumer's node", must.Get(sub.ConsumerInfo()).Cluster.Leader, "n1")
	must.Do(sub.Unsubscribe())
	shows(t, "consumers left", must.Get(js.StreamInfo("S")).State.Consumers, "0")
}

func TestNATSStoresThroughOldAPI(t *testing.T) {
	js := must.Get(dialNATS(t, startNATS(t)).JetStream())
	kv := must.Get(js.CreateKeyValue(&nats.KeyValueConfig{Bucket: "B", History: 5, Replicas: 3}))
	must.Get(kv.PutString("kept", "one"))
	must.Get(kv.PutString("gone", "two"))
	must.Do(kv.Purge("gone"))
	must.Do(kv.PurgeDeletes(nats.DeleteMarkersOlderThan(-1)))
	shows(t, "value", string(must.Get(kv.Get("kept")).Value()), "one")
	shows(t, "values stored", must.Get(kv.Status()).Values(), "1")

	objects := must.Get(js.CreateObjectStore(&nats.ObjectStoreConfig{Bucket: "O", Replicas: 3}))
	must.Get(objects.PutString("name", "contents"))
	shows(t, "object", must.Get(objects.GetString("name")), "contents")
	must.Do(objects.Delete("name"))
	if _, err := objects.GetString("name"); !errors.Is(err, nats.ErrObjectNotFound) {
		t.Errorf("a deleted object gave %v", err)
	}
}

func TestNATSStreamsThroughNewAPI(t *testing.T) {
	ctx, js := t.Context(), must.Get(jetstream.New(dialNATS(t, startNATS(t))))
	config := jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}, Replicas: 3, AllowDirect: true}
	stream := must.Get(js.CreateOrUpdateStream(ctx, config))
	var last jetstream.PubAckFuture
	for range 2000 {
		last = must.Get(js.PublishAsync("s.a", nil))
	}
	select {
	case ack := <-last.Ok():
		shows(t, "last ack", ack.Sequence, "2000")
	case <-time.After(patience):
		t.Fatal("the last publish was not acked")
	}
	must.Get(js.Publish(ctx, "s.b", []byte("body"), jetstream.WithMsgID("x")))
	shows(t, "duplicate", must.Get(js.Publish(ctx, "s.b", nil, jetstream.WithMsgID("x"))).Duplicate, "true")
	must.Do(stream.Purge(ctx, jetstream.WithPurgeSubject("s.a"), jetstream.WithPurgeKeep(1)))
	shows(t, "subjects", must.Get(stream.Info(ctx, jetstream.WithSubjectFilter(">"))).State.Subjects, "map[s.a:1 s.b:1]")
	shows(t, "direct get", string(must.Get(stream.GetMsg(ctx, 2001)).Data), "body")
	shows(t, "streams", must.Get(js.AccountInfo(ctx)).Streams, "1")

	pushed := make(chan string, 2)
	consumer := must.Get(stream.CreatePushConsumer(ctx, jetstream.ConsumerConfig{DeliverSubject: "out", FilterSubject: "s.b"}))
	defer must.Get(consumer.Consume(func(message jetstream.Msg) { pushed <- string(message.Data()) })).Stop()
	select {
	case body := <-pushed:
		shows(t, "pushed", body, "body")
	case <-time.After(patience):
		t.Error("nothing was pushed")
	}
}

func TestNATSStoresThroughNewAPI(t *testing.T) {
	ctx, js := t.Context(), must.Get(jetstream.New(dialNATS(t, startNATS(t))))
	kv := must.Get(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "B", History: 5, Replicas: 3}))
	must.Get(kv.Update(ctx, "kept", []byte("two"), must.Get(kv.Create(ctx, "kept", []byte("one")))))
	if _, err := kv.Create(ctx, "kept", nil); !errors.Is(err, jetstream.ErrKeyExists) {
		t.Errorf("creating a key again gave %v", err)
	}
	must.Get(kv.PutString(ctx, "gone", "three"))
	must.Do(kv.Purge(ctx, "gone"))
	must.Do(kv.PurgeDeletes(ctx, jetstream.DeleteMarkersOlderThan(-1)))
	shows(t, "value", string(must.Get(kv.Get(ctx, "kept")).Value()), "two")
	shows(t, "history", len(must.Get(kv.History(ctx, "kept"))), "2")
	shows(t, "keys", must.Get(kv.Keys(ctx)), "[kept]")
	shows(t, "values stored", must.Get(kv.Status(ctx)).Values(), "2")

	objects := must.Get(js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "O", Replicas: 3}))
	contents := bytes.Repeat([]byte("many chunks "), 200_000)
	must.Get(objects.PutBytes(ctx, "name", contents))
	shows(t, "object is intact", bytes.Equal(must.Get(objects.GetBytes(ctx, "name")), contents), "true")
	must.Do(objects.Delete(ctx, "name"))
	shows(t, "messages left", must.Get(js.Stream(ctx, "OBJ_O")).CachedInfo().State.Msgs, "1")
}

func TestNATSOverPurgeLosesAKey(t *testing.T) {
	for want, bugs := range map[string][]string{"[after kept]": nil, "[after]": {"jetstream-purge-replayed-as-full"}} {
		cluster, back := startNATS(t, bugs...), make(chan struct{}, 1)
		conn := dialNATS(t, cluster, nats.ReconnectWait(time.Millisecond), nats.ReconnectHandler(func(*nats.Conn) { back <- struct{}{} }))
		ctx := t.Context()
		kv := must.Get(must.Get(jetstream.New(conn)).CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "B", Replicas: 3}))
		must.Get(kv.PutString(ctx, "kept", "one"))
		must.Do(kv.Delete(ctx, "gone"))
		must.Do(kv.PurgeDeletes(ctx, jetstream.DeleteMarkersOlderThan(-1)))
		must.Get(kv.PutString(ctx, "after", "two"))
		must.Do(cluster.control("crash", "all"))
		select {
		case <-back:
			shows(t, "keys", must.Get(kv.Keys(ctx)), want)
		case <-time.After(patience):
			t.Fatal("the client did not reconnect")
		}
	}
}

func TestNATSControl(t *testing.T) {
	cluster := startNATS(t)
	shows(t, "bad fault", cluster.control("melt", "n1"), `unknown fault "melt"; expected one of: crash, restart, stop, start`)
	shows(t, "bad node", cluster.control("stop", "leader"), `unknown node "leader"; expected one of: n1, n2, n3, all`)
	must.Do(cluster.control("stop", "n1"))
	if _, err := nats.Connect(cluster.url(), nats.UserInfo("user", "secret")); err == nil {
		t.Error("a stopped node took a client")
	}
	must.Do(cluster.control("start", "n1"))
	shows(t, "node", dialNATS(t, cluster).ConnectedServerName(), "n1")
}
