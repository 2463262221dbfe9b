// Takes gocb and go-couchbase through what conform serve offers, and what it refuses.
package main

import (
	"errors"
	"io"
	"log"
	"os"
	"time"

	legacy "github.com/couchbase/go-couchbase"
	"github.com/couchbase/gocb/v2"
)

func do(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func get[T any](value T, err error) T {
	do(err)
	return value
}

func errOf[T any](_ T, err error) error { return err }

// login names no bucket, so that go-couchbase selects the one that is opened.
type login struct{ username, password string }

func (l login) GetCredentials() (string, string, string) { return l.username, l.password, "" }

func main() {
	username, password := os.Getenv("CB_USERNAME"), os.Getenv("CB_PASSWORD")
	cluster := get(gocb.Connect(os.Getenv("COUCHBASE_URL"), gocb.ClusterOptions{Username: username, Password: password}))
	bucket := cluster.Bucket("default")
	do(bucket.WaitUntilReady(time.Minute, &gocb.WaitUntilReadyOptions{ServiceTypes: []gocb.ServiceType{gocb.ServiceTypeKeyValue}}))
	if all := get(cluster.Buckets().GetAllBuckets(nil)); all["ephemeral"].EvictionPolicy != gocb.EvictionPolicyTypeNoEviction {
		log.Panicf("the buckets are %+v", all)
	}
	do(bucket.CollectionsV2().CreateCollection("_default", "gocb", nil, nil))

	documents := bucket.Collection("gocb")
	expiry := func() time.Time { return get(documents.Get("k", &gocb.GetOptions{WithExpiry: true})).ExpiryTime() }
	get(documents.Upsert("k", map[string]int{"n": 1}, &gocb.UpsertOptions{Expiry: time.Hour}))
	before := expiry()
	get(documents.Upsert("k", map[string]int{"n": 2}, &gocb.UpsertOptions{PreserveExpiry: true}))
	if after := expiry(); before.IsZero() || !after.Equal(before) {
		log.Panicf("the expiry went from %v to %v", before, after)
	}
	get(documents.Replace("k", map[string]int{"n": 3}, &gocb.ReplaceOptions{PersistTo: 1}))

	for name, err := range map[string]error{
		"flush":    cluster.Buckets().FlushBucket("default", nil),
		"user":     cluster.Users().UpsertUser(gocb.User{Username: "u", Password: "password"}, nil),
		"mutateIn": errOf(documents.MutateIn("k", []gocb.MutateInSpec{gocb.UpsertSpec("m", 1, nil)}, nil)),
		"counter":  errOf(documents.Binary().Increment("c", &gocb.IncrementOptions{Delta: 1})),
		"append":   errOf(documents.Binary().Append("k", []byte("x"), nil)),
	} {
		if log.Printf("%s: %.100v", name, err); err == nil || errors.Is(err, io.EOF) || errors.Is(err, gocb.ErrTimeout) || errors.Is(err, gocb.ErrBucketNotFound) {
			log.Panicf("%s was not refused", name)
		}
	}
	get(documents.Remove("k", nil))
	do(cluster.Close(nil))

	client := get(legacy.ConnectWithAuth(os.Getenv("MANAGEMENT_URL"), login{username, password}))
	pool := get(client.GetPool("default"))
	old := get(pool.GetBucket("default"))
	do(old.Set("old", 0, "value"))
	get(old.GetRaw("old"))
	old.Close()
}
