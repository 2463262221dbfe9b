package reference_test

import (
	"errors"
	"fmt"
	"time"

	"github.com/couchbase/gocbcore/v10"
	"github.com/couchbase/gocbcore/v10/memd"
	"github.com/nats-io/nats.go"

	"github.com/conform/conform/reference"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// A failover loses a write that a DCP client has seen, so the client is told to
// roll back when it resumes.
func ExampleServe() {
	server := must(reference.Serve(reference.Options{VBuckets: 1}))
	defer server.Close()

	config := gocbcore.AgentConfig{BucketName: "default", DefaultRetryStrategy: gocbcore.NewBestEffortRetryStrategy(nil)}
	check(config.FromConnStr(server.CouchbaseURL))
	config.SecurityConfig.Auth = gocbcore.PasswordAuthProvider{Username: server.Username, Password: server.Password}
	config.IoConfig.UseMutationTokens = true
	writer := must(gocbcore.CreateAgent(&config))
	defer func() { _ = writer.Close() }()

	var seen gocbcore.MutationToken
	done := make(chan error)
	for _, key := range []string{"kept", "lost"} {
		must(writer.Set(gocbcore.SetOptions{Key: []byte(key), Deadline: time.Now().Add(time.Minute)}, func(r *gocbcore.StoreResult, err error) {
			if err == nil {
				seen = r.MutationToken
			}
			done <- err
		}))
		check(<-done)
	}

	check(server.VBucket("default", 0).Failover(1))

	consumer := must(gocbcore.CreateDcpAgent(&gocbcore.DCPAgentConfig{
		BucketName: "default", SeedConfig: config.SeedConfig, SecurityConfig: config.SecurityConfig, EnableCCCPPoller: true,
	}, "example", memd.DcpOpenFlagProducer))
	defer func() { _ = consumer.Close() }()
	must(consumer.WaitUntilReady(time.Now().Add(time.Minute), gocbcore.WaitUntilReadyOptions{},
		func(_ *gocbcore.WaitUntilReadyResult, err error) { done <- err }))
	check(<-done)
	must(consumer.OpenStream(0, 0, seen.VbUUID, seen.SeqNo, ^gocbcore.SeqNo(0), seen.SeqNo, seen.SeqNo, nil, gocbcore.OpenStreamOptions{},
		func(_ []gocbcore.FailoverEntry, err error) { done <- err }))
	if rollback, ok := errors.AsType[gocbcore.DCPRollbackError](<-done); ok {
		fmt.Printf("resumed from %d, rolled back to %d\n", seen.SeqNo, rollback.SeqNo)
	}
	// Output: resumed from 5, rolled back to 4
}

// A replica that crashes replays a purge of one subject as a purge of all.
func ExampleServe_nats() {
	server := must(reference.Serve(reference.Options{Bugs: []string{"jetstream-purge-replayed-as-full"}}))
	defer server.Close()
	connect := func() (*nats.Conn, nats.JetStreamContext) {
		conn := must(nats.Connect(server.NATSURL, nats.UserInfo(server.Username, server.Password), nats.Timeout(time.Minute), nats.NoReconnect()))
		return conn, must(conn.JetStream(nats.MaxWait(time.Minute)))
	}

	conn, js := connect()
	must(js.AddStream(&nats.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.*"}, Replicas: 3}))
	must(js.Publish("orders.paid", nil))
	must(js.Publish("orders.draft", nil))
	check(js.PurgeStream("ORDERS", &nats.StreamPurgeRequest{Subject: "orders.draft"}))
	must(js.Publish("orders.paid", nil))
	fmt.Println("before the crash:", must(js.StreamInfo("ORDERS")).State.Msgs)
	conn.Close()

	check(server.CrashNATS("all"))

	conn, js = connect()
	defer conn.Close()
	fmt.Println("after the crash:", must(js.StreamInfo("ORDERS")).State.Msgs)
	// Output:
	// before the crash: 2
	// after the crash: 1
}
