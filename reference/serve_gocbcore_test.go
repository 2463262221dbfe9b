package reference

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/couchbase/gocbcore/v10"
	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/must"
)

const (
	endedOK         = "end of 0: ok"
	endedInRollback = "end of 0: state changed"
)

var (
	fromZero   gocbcore.MutationToken
	unfiltered gocbcore.OpenStreamOptions
)

func failsWith(t *testing.T, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: got %v, want %v", what, err, want)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func rollsBackTo(t *testing.T, err error, want gocbcore.SeqNo) {
	t.Helper()
	if rollback, ok := errors.AsType[gocbcore.DCPRollbackError](err); !ok || rollback.SeqNo != want {
		t.Fatalf("got %v, want a rollback to %d", err, want)
	}
}

func TestAgentsBootstrap(t *testing.T) {
	for name, options := range map[string]Options{
		"defaults":    {},
		"three nodes": {Nodes: 3, VBuckets: 16},
		"TLS":         {TLS: true, Nodes: 2, VBuckets: 16},
		"slow start":  {SlowStart: 300 * time.Millisecond, VBuckets: 16},
		"5.5":         {Version: "5.5", VBuckets: 16},
		"7.2":         {Version: "7.2", Community: true, VBuckets: 16},
		"freedoms":    {Freedoms: 1, VBuckets: 16},
	} {
		t.Run(name, func(t *testing.T) {
			server := serve(t, options)
			w := newWriter(t, server, "default")
			must.Do(awaitReady(w, gocbcore.WaitUntilReadyOptions{ServiceTypes: []gocbcore.ServiceType{gocbcore.MgmtService}}))
			shows(t, "collections", w.HasCollectionsSupport(), fmt.Sprint(options.Version != "5.5"))
			shows(t, "encrypted", w.IsSecure(), fmt.Sprint(options.TLS))
			c := newConsumer(t, server, "default", gocbcore.DCPConfig{})
			for _, key := range []string{"a", "b", "c", "d", "e", "f"} {
				token := w.set(0, key)
				must.See(t, "a stream accepted", func() bool {
					return c.open(gocbcore.MutationToken{VbID: token.VbID}, token.SeqNo, unfiltered) == nil
				})
				if events := c.until("end"); !slices.Contains(events, fmt.Sprintf(`%d set 0/%s="%[2]s"`, token.SeqNo, key)) {
					t.Errorf("%s is not in %q", key, events)
				}
			}
		})
	}
}

func TestAgentLogsInByEveryMechanism(t *testing.T) {
	server := serve(t, Options{VBuckets: 1})
	for _, mechanism := range []gocbcore.AuthMechanism{
		gocbcore.ScramSha512AuthMechanism, gocbcore.ScramSha256AuthMechanism, gocbcore.ScramSha1AuthMechanism, gocbcore.PlainAuthMechanism,
	} {
		for password, want := range map[string]error{server.Password: nil, "wrong": gocbcore.ErrAuthenticationFailure} {
			config := agentConfig(server, "default")
			config.SecurityConfig.AuthMechanisms = []gocbcore.AuthMechanism{mechanism}
			config.SecurityConfig.Auth = gocbcore.PasswordAuthProvider{Username: server.Username, Password: password}
			config.DefaultRetryStrategy = nil
			failsWith(t, string(mechanism), awaitReady(startAgent(t, config), gocbcore.WaitUntilReadyOptions{}), want)
		}
	}
}

func TestAgentWorksOnDocuments(t *testing.T) {
	server := serve(t, Options{VBuckets: 4})
	rest(t, server, "POST /pools/default/buckets/default/scopes name=shop")
	rest(t, server, "POST /pools/default/buckets/default/scopes/shop/collections name=orders")
	w := newWriter(t, server, "default")
	const scope, collection = "shop", "orders"
	key, value := []byte("k"), []byte(`"`+strings.Repeat("compressible", 100)+`"`)
	add := gocbcore.AddOptions{ScopeName: scope, CollectionName: collection, Key: key, Value: value, Flags: 7}
	get := gocbcore.GetOptions{ScopeName: scope, CollectionName: collection, Key: key}

	added := must.Get(await(w.Add, add))
	failsWith(t, "a second add", errorOf(await(w.Add, add)), gocbcore.ErrDocumentExists)
	if found := must.Get(await(w.Get, get)); !bytes.Equal(found.Value, value) || found.Flags != 7 || found.Cas != added.Cas {
		t.Errorf("got %+v", found)
	}
	failsWith(t, "the default collection", errorOf(await(w.Get, gocbcore.GetOptions{Key: key})), gocbcore.ErrDocumentNotFound)

	touched := must.Get(await(w.GetAndTouch, gocbcore.GetAndTouchOptions{ScopeName: scope, CollectionName: collection, Key: key, Expiry: 3600}))
	remove := gocbcore.DeleteOptions{ScopeName: scope, CollectionName: collection, Key: key, Cas: added.Cas}
	failsWith(t, "a stale CAS", errorOf(await(w.Delete, remove)), gocbcore.ErrCasMismatch)
	remove.Cas = touched.Cas
	shows(t, "seqnos since the add", must.Get(await(w.Delete, remove)).MutationToken.SeqNo-added.MutationToken.SeqNo, "2")
	failsWith(t, "a deleted document", errorOf(await(w.Get, get)), gocbcore.ErrDocumentNotFound)

	var manifest gocbcore.Manifest
	must.Do(manifest.UnmarshalJSON(must.Get(await(w.GetCollectionManifest, gocbcore.GetCollectionManifestOptions{})).Manifest))
	shows(t, "the newest scope", manifest.Scopes[2].Name+"."+manifest.Scopes[2].Collections[0].Name, "shop.orders")
}

func TestAgentWritesWithMeta(t *testing.T) {
	server := serve(t, Options{VBuckets: 1})
	rest(t, server, "POST /pools/default/buckets name=lww&ramQuota=100&conflictResolutionType=lww")
	key, value := []byte("k"), append(mcbp.AppendXattrs(nil, []mcbp.Xattr{{Key: "_vv", Value: `{"src":"a"}`}}), `{"n":1}`...)
	for bucket, options := range map[string]uint32{"default": 0, "lww": uint32(memd.UseLwwConflictResolution)} {
		w := newWriter(t, server, bucket)
		set := func(rev uint64, cas gocbcore.Cas) error {
			return errorOf(await(w.SetMeta, gocbcore.SetMetaOptions{
				Key: key, Value: value, Datatype: uint8(mcbp.Xattrs), Flags: 3, RevNo: rev, Cas: cas, Options: options,
			}))
		}
		meta := func() string {
			m := must.Get(await(w.GetMeta, gocbcore.GetMetaOptions{Key: key}))
			return fmt.Sprintf("rev=%d cas=%d flags=%d deleted=%d", m.SeqNo, m.Cas, m.Flags, m.Deleted)
		}
		must.Do(set(5, 500))
		shows(t, bucket, meta(), "rev=5 cas=500 flags=3 deleted=0")
		shows(t, "the body", string(must.Get(await(w.Get, gocbcore.GetOptions{Key: key})).Value), `{"n":1}`)
		lookup := gocbcore.LookupInOptions{Key: key, Ops: []gocbcore.SubDocOp{{Op: memd.SubDocOpGet, Flags: memd.SubdocFlagXattrPath, Path: "_vv.src"}}}
		shows(t, "the xattr", string(must.Get(await(w.LookupIn, lookup)).Ops[0].Value), `"a"`)

		shows(t, bucket+" refuses a later write with a lower rev", errors.Is(set(4, 600), gocbcore.ErrDocumentExists), fmt.Sprint(options == 0))
		must.Get(await(w.DeleteMeta, gocbcore.DeleteMetaOptions{Key: key, RevNo: 9, Cas: 900, Options: options}))
		shows(t, bucket, meta(), "rev=9 cas=900 flags=0 deleted=1")
	}
}

func TestDCPAgentFollowsCollections(t *testing.T) {
	server := serve(t, Options{VBuckets: 1})
	const scopes = "/pools/default/buckets/default/scopes"
	w, c := newWriter(t, server, "default"), newConsumer(t, server, "default", gocbcore.DCPConfig{UseExpiryOpcode: true})
	rest(t, server, "POST "+scopes+" name=shop")
	rest(t, server, "POST "+scopes+"/shop/collections name=orders")
	const orders = 10
	w.set(orders, "a")
	w.set(0, "b")
	w.remove("b")
	must.Do(server.VBucket("default", 0).DropCheckpoints())
	must.Do(c.open(fromZero, noEnd, unfiltered))
	c.expect("disk 0..8", "1 create scope 8 _system", "2 create collection 8 _mobile in 8", "3 create collection 9 _query in 8",
		"4 create scope 9 shop", "5 create collection 10 orders in 9", `6 set 10/a="a"`, "8 delete 0/b")

	const longAgo = 1_000_000_000
	must.Get(await(w.Touch, gocbcore.TouchOptions{CollectionID: orders, Key: []byte("a"), Expiry: longAgo}))
	c.expect("memory 9..9", `9 set 10/a="a"`)
	failsWith(t, "get", errorOf(await(w.Get, gocbcore.GetOptions{CollectionID: orders, Key: []byte("a")})), gocbcore.ErrDocumentNotFound)
	c.expect("memory 10..10", "10 expire 10/a")
	rest(t, server, "DELETE "+scopes+"/shop")
	c.expect("memory 11..11", "11 drop collection 10", "memory 12..12", "12 drop scope 9")

	must.Get(c.CloseStream(0, gocbcore.CloseStreamOptions{}, func(error) {}))
	c.expect("end of 0: " + gocbcore.ErrDCPStreamClosed.Error())
}

func TestDCPAgentTakesStreamIDsAndOutOfOrderSnapshots(t *testing.T) {
	server := serve(t, Options{VBuckets: 1})
	w, c := newWriter(t, server, "default"), newConsumer(t, server, "default", gocbcore.DCPConfig{UseStreamID: true, UseOSOBackfill: true})
	orders := must.Get(server.CreateCollection("default", "orders"))
	w.set(orders, "z")
	last := w.set(orders, "a")
	must.Do(server.VBucket("default", 0).DropCheckpoints())
	options := only(orders)
	options.StreamOptions = &gocbcore.OpenStreamStreamOptions{StreamID: 300}
	must.Do(c.open(fromZero, last.SeqNo, options))
	c.expect("oso 1", "4 create collection 10 orders in 0", `6 set 10/a="a"`, `5 set 10/z="z"`, "oso 2", endedOK)
}

func TestDCPAgentAcknowledgesItsWayThroughASmallWindow(t *testing.T) {
	server := serve(t, Options{VBuckets: 1})
	w, c := newWriter(t, server, "default"), newConsumer(t, server, "default", gocbcore.DCPConfig{BufferSize: 256})
	var last gocbcore.MutationToken
	for i := range 200 {
		last = w.set(0, fmt.Sprint(i))
	}
	must.Do(c.open(fromZero, last.SeqNo, only(0)))
	shows(t, "a marker, the documents and the end", len(c.until("end")), "202")
}

func TestDCPAgentRollsBack(t *testing.T) {
	server := serve(t, Options{VBuckets: 1})
	w, c := newWriter(t, server, "default"), newConsumer(t, server, "default", gocbcore.DCPConfig{})
	kept, lost := w.set(0, "kept"), w.set(0, "lost")
	must.Do(c.open(lost, noEnd, unfiltered))
	rest(t, server, "POST /conform/buckets/default/vbuckets/0/failover lose=1")
	c.expect(endedInRollback)
	rollsBackTo(t, c.open(lost, noEnd, unfiltered), kept.SeqNo)

	w.remove("kept")
	w.set(0, "newest")
	rest(t, server, "POST /conform/buckets/default/vbuckets/0/purge")
	rollsBackTo(t, c.open(kept, noEnd, unfiltered), 0)
}

func TestDCPAgentHearsEveryEndReason(t *testing.T) {
	const vbucket = "POST /conform/buckets/default/vbuckets/0/"
	server := serve(t, Options{VBuckets: 1})
	w, c := newWriter(t, server, "default"), newConsumer(t, server, "default", gocbcore.DCPConfig{})
	orders := must.Get(server.CreateCollection("default", "orders"))
	w.set(orders, "a")
	rest(t, server, vbucket+"drop-checkpoints")
	rest(t, server, vbucket+"hold-backfills")
	for _, step := range []struct {
		requests []string
		reason   any
	}{
		{[]string{vbucket + "fail-backfills"}, gocbcore.ErrDCPBackfillFailed},
		{[]string{vbucket + "end-slow-backfills"}, gocbcore.ErrDCPStreamTooSlow},
		{[]string{vbucket + "failover"}, gocbcore.ErrDCPStreamStateChanged},
		{[]string{vbucket + "set-state state=dead", vbucket + "set-state state=active"}, gocbcore.ErrDCPStreamStateChanged},
		{[]string{"POST /conform/privileges/revoke-dcp", "POST /conform/privileges/grant-dcp"}, "unknown stream close reason (8)"},
		{[]string{vbucket + "release-backfills", "DELETE /pools/default/buckets/default/scopes/_default/collections/orders"}, gocbcore.ErrDCPStreamFilterEmpty},
	} {
		must.Do(c.open(fromZero, noEnd, only(orders)))
		c.until("5 set")
		for _, request := range step.requests {
			rest(t, server, request)
		}
		events := c.until("end")
		shows(t, step.requests[0], events[len(events)-1], fmt.Sprint("end of 0: ", step.reason))
	}
}

func TestAgentsSurviveANodeFailover(t *testing.T) {
	server := serve(t, Options{Nodes: 2, VBuckets: 2})
	w := newWriter(t, server, "default")
	before := w.set(0, "b")
	shows(t, "a key's vbucket", before.VbID, "0")
	rest(t, server, "POST /conform/nodes/n1/failover")
	server.CouchbaseURL = "couchbase://" + server.KVAddresses[1]
	c := newConsumer(t, server, "default", gocbcore.DCPConfig{})
	after := newWriter(t, server, "default").set(0, "b")
	if after.VbUUID == before.VbUUID {
		t.Error("the vbucket kept its uuid")
	}
	must.Do(c.open(before, after.SeqNo, unfiltered))
	c.expect("memory 4..5", `5 set 0/b="b"`, endedOK)
}

// The streams here have an end, so each attempt finishes one way or the other.
func TestDCPAgentGoesRoundTheRollbackLoop(t *testing.T) {
	bug := []string{"dcp-ephemeral-rollback-loop"}
	for name, c := range map[string]struct {
		options Options
		bucket  string
		loops   bool
	}{
		"switch on":         {Options{Bugs: bug}, "ephemeral", true},
		"switch on, as 7.2": {Options{Bugs: bug, Version: "7.2"}, "ephemeral", true},
		"persistent bucket": {Options{Bugs: bug}, "default", false},
		"switch off":        {Options{}, "ephemeral", false},
		"off, as 7.2":       {Options{Version: "7.2"}, "ephemeral", false},
	} {
		t.Run(name, func(t *testing.T) {
			c.options.VBuckets = 1
			server := serve(t, c.options)
			w, reader := newWriter(t, server, c.bucket), newConsumer(t, server, c.bucket, gocbcore.DCPConfig{})
			quiet := must.Get(server.CreateCollection(c.bucket, "quiet"))
			position := w.set(quiet, "seen")
			w.set(0, "doomed")
			w.remove("doomed")
			end := w.set(0, "newest").SeqNo
			must.Do(server.VBucket(c.bucket, 0).Purge())
			must.Do(server.VBucket(c.bucket, 0).DropCheckpoints())

			for range 10 {
				must.Do(reader.open(position, end, only(quiet)))
				if !c.loops {
					events := reader.until("end")
					shows(t, "the first attempt", events[len(events)-1], endedOK)
					return
				}
				reader.expect(endedInRollback)
			}
			// The known way out is to change a document of the quiet collection.
			must.Get(await(w.GetAndTouch, gocbcore.GetAndTouchOptions{CollectionID: quiet, Key: []byte("seen"), Expiry: 3600}))
			rollsBackTo(t, reader.open(position, end, only(quiet)), 0)
		})
	}
}

func TestDCPAgentWaitsForTheMissedStreamEnd(t *testing.T) {
	const barrier = "end of 1: ok"
	bug := []string{"dcp-missed-stream-end"}
	for name, c := range map[string]struct {
		options Options
		want    []string
	}{
		"switch on":         {Options{Bugs: bug}, []string{barrier}},
		"switch on, as 5.5": {Options{Bugs: bug, Version: "5.5"}, []string{barrier}},
		"switch off":        {Options{LandRaces: true}, []string{endedOK, barrier}},
		"off, as 5.5":       {Options{LandRaces: true, Version: "5.5"}, []string{endedOK, barrier}},
	} {
		t.Run(name, func(t *testing.T) {
			c.options.VBuckets = 2
			server := serve(t, c.options)
			w, reader := newWriter(t, server, "default"), newConsumer(t, server, "default", gocbcore.DCPConfig{})
			last := w.set(0, "b")
			vbucket := server.VBucket("default", last.VbID)
			must.Do(vbucket.DropCheckpoints())
			must.Do(vbucket.HoldBackfills(true))
			must.Do(reader.open(fromZero, last.SeqNo, unfiltered))
			reader.until(fmt.Sprint(last.SeqNo, " set"))
			must.Do(vbucket.DropCursors())
			must.Do(vbucket.HoldBackfills(false))

			// Once the producer is done with the stream, whatever it sent comes
			// before the end of an empty stream on the same connection.
			must.See(t, "the producer end the stream", func() bool { return !w.hasStreams() })
			must.Do(reader.open(gocbcore.MutationToken{VbID: 1}, 0, unfiltered))
			shows(t, "events", reader.until(barrier), fmt.Sprint(c.want))
		})
	}
}
