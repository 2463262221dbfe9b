package reference

import (
	"fmt"
	"strings"
	"testing"

	"github.com/couchbase/gomemcached"
	memcached "github.com/couchbase/gomemcached/client"

	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/must"
)

func dialGomemcached(t *testing.T, server *Server, features ...memcached.Feature) *memcached.Client {
	client := must.Get(memcached.Connect("tcp", server.KVAddresses[0]))
	t.Cleanup(func() { _ = client.Close() })
	must.Do(errorOf(client.EnableFeatures(features)))
	must.Do(errorOf(client.AuthScramSha(server.Username, server.Password)))
	must.Do(errorOf(client.SelectBucket("default")))
	return client
}

func startFeed(t *testing.T, client *memcached.Client, window uint32, features memcached.UprFeatures) *memcached.UprFeed {
	feed := must.Get(client.NewUprFeed())
	t.Cleanup(feed.Close)
	err, _ := feed.UprOpenWithFeatures(t.Name(), 0, window, features)
	must.Do(err)
	must.Do(feed.StartFeed())
	return feed
}

// readFeed puts the events into words, up to a stream's end.
func readFeed(t *testing.T, feed *memcached.UprFeed) (events []string) {
	for {
		switch e := receive(t, feed.C); e.Opcode {
		case gomemcached.UPR_STREAMREQ:
			events = append(events, fmt.Sprint("accepted with a log of ", len(*e.FailoverLog)))
		case gomemcached.UPR_SNAPSHOT:
			events = append(events, fmt.Sprintf("%d..%d", e.SnapstartSeq, e.SnapendSeq))
		case gomemcached.UPR_STREAMEND:
			return append(events, "end")
		case gomemcached.UPR_MUTATION:
			value := e.Value
			if e.IsSnappyDataType() {
				value = append([]byte("snappy:"), must.Get(mcbp.Decompress(nil, value))...)
			}
			events = append(events, fmt.Sprintf("%d %s=%s", e.Seqno, e.Key, value))
		default:
			events = append(events, strings.TrimSpace(fmt.Sprintf("%d %s %s", e.Seqno, e.Opcode, e.Key)))
		}
	}
}

func TestGomemcachedFeedWithoutCollections(t *testing.T) {
	server := serve(t, Options{Version: "5.5", VBuckets: 4})
	client := dialGomemcached(t, server)
	must.Do(errorOf(client.Set(3, "a", 0, 0, []byte("1"))))
	must.Do(errorOf(client.Set(3, "b", 0, 0, []byte("2"))))
	must.Do(server.VBucket("default", 3).DropCheckpoints())
	must.Do(errorOf(client.Del(3, "a")))
	shows(t, "high seqnos", must.Get(client.GetAllVbSeqnos(nil)), "map[0:0 1:0 2:0 3:3]")

	// The window has room for one frame, so the feed's acks must be understood.
	feed := startFeed(t, dialGomemcached(t, server), 40, memcached.UprFeatures{})
	must.Do(feed.UprRequestStream(3, 1, 0, 0, 0, 3, 0, 0))
	shows(t, "events", strings.Join(readFeed(t, feed), ", "), "accepted with a log of 1, 0..3, 2 b=2, 3 UPR_DELETION a, end")

	must.Do(feed.UprRequestStream(3, 2, 0, 12345, 2, 3, 2, 2))
	shows(t, "a request from an unknown history", receive(t, feed.C).Status, gomemcached.ROLLBACK.String())
}

func TestGomemcachedFeedWithCollections(t *testing.T) {
	server := serve(t, Options{VBuckets: 1})
	orders := must.Get(server.CreateCollection("default", "orders"))
	client := dialGomemcached(t, server, memcached.FeatureCollections)
	must.Do(errorOf(client.Set(0, "a", 0, 0, []byte("1"), &memcached.ClientContext{CollId: orders})))
	must.Do(errorOf(client.Set(0, "elsewhere", 0, 0, []byte("2"), &memcached.ClientContext{})))
	must.Do(server.VBucket("default", 0).DropCheckpoints())

	client = dialGomemcached(t, server, memcached.FeatureCollections, memcached.FeatureXattr, memcached.FeatureSnappyCompression)
	feed := startFeed(t, client, 1<<10, memcached.UprFeatures{
		Xattribute: true, IncludeDeletionTime: true, EnableExpiry: true, EnableStreamId: true,
		CompressionType: memcached.CompressionTypeSnappy, DcpPriority: memcached.PriorityHigh,
	})
	filter := &memcached.CollectionsFilter{CollectionsList: []uint32{orders}, UseStreamId: true, StreamId: 7}
	must.Do(feed.UprRequestCollectionsStream(0, 1, 0, 0, 0, 6, 0, 0, filter))
	shows(t, "events", strings.Join(readFeed(t, feed), ", "),
		"accepted with a log of 1, 0..6, 4 DCP_SYSTEM_EVENT orders, 5 a=snappy:1, 6 DCP_SEQNO_ADV, end")
}

func TestGomemcachedReadsSystemEventsInBothEncodings(t *testing.T) {
	for _, flat := range []bool{false, true} {
		server := serve(t, Options{VBuckets: 1})
		rest(t, server, "POST "+buckets+"/default/scopes name=shop")
		rest(t, server, "POST "+buckets+"/default/scopes/shop/collections name=orders&maxTTL=60")
		client := dialGomemcached(t, server, memcached.FeatureCollections)
		feed := startFeed(t, client, 0, memcached.UprFeatures{EnableStreamId: true, EnableFlatbuffersSysEvents: flat})
		must.Do(feed.UprRequestCollectionsStream(0, 1, 0, 0, 0, mcbp.NoEnd, 0, 0, &memcached.CollectionsFilter{ScopeId: 9, UseStreamId: true, StreamId: 1}))
		var events []string
		for len(events) < 4 {
			e := receive(t, feed.C)
			if !e.IsSystemEvent() {
				continue
			}
			shows(t, "FlatBuffers", e.SysEventVersion == 2, fmt.Sprint(flat))
			event := fmt.Sprintf("%d %s uid=%d scope=%d", e.SystemEvent, e.Key, must.Get(e.GetManifestId()), must.Get(e.GetScopeId()))
			if e.SystemEvent == memcached.CollectionCreate {
				event += fmt.Sprintf(" collection=%d ttl=%d", must.Get(e.GetCollectionId()), must.Get(e.GetMaxTTL()))
				rest(t, server, "DELETE "+buckets+"/default/scopes/shop")
			}
			events = append(events, event)
		}
		shows(t, "events", strings.Join(events, ", "),
			"3 shop uid=2 scope=9, 0 orders uid=3 scope=9 collection=10 ttl=60, 1  uid=3 scope=9, 4  uid=4 scope=9")
	}
}
