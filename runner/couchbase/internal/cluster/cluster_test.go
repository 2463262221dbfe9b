package cluster

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const password = "open sesame"

// answering returns a client of a management API that a handler plays. The
// replies in these tests are those of real servers that the reference never gives.
func answering(t *testing.T, seed string, handler http.HandlerFunc) *Cluster {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	address, err := ParseAddress("couchbase://" + seed)
	if err != nil {
		t.Fatal(err)
	}
	return &Cluster{
		address: address, access: Access{Username: "tester", Password: password},
		http: server.Client(), seed: seed, management: server.Listener.Addr().String(),
	}
}

func replying(t *testing.T, status int, body string) *Cluster {
	t.Helper()
	return answering(t, "127.0.0.1:11210", func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	})
}

func TestABadAddressSaysWhatIsWrong(t *testing.T) {
	for address, want := range map[string]string{
		"couchbase://me:sesame@db":            "takes no credentials",
		"couchbase://db?password=sesame":      "connection option",
		"couchbase://":                        "has the form",
		"http://db":                           "has the form",
		"couchbase://db/orders":               "takes no bucket",
		"couchbase://db:8091":                 "8091 is a management port",
		"couchbase://db:70000":                "70000 is not a port",
		"couchbase://db?network=outside":      "network",
		"couchbase://db?management_port=none": "must be a port number",
	} {
		if _, err := ParseAddress(address); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%s: got %v, want %q and no password", address, err, want)
		}
	}
}

func TestNodesAreReachedAsTheSeedIs(t *testing.T) {
	const services = `{"nodesExt": [
		{"hostname": "10.0.0.1", "services": {"kv": 11210, "mgmt": 8091},
		 "alternateAddresses": {"external": {"hostname": "a.example", "ports": {"kv": 31210, "mgmt": 38091}}}},
		{"hostname": "10.0.0.2", "services": {"kv": 11210, "mgmt": 8091}, "alternateAddresses": {"external": {"hostname": "b.example"}}},
		{"hostname": "10.0.0.3", "services": {"n1ql": 8093, "mgmt": 8091}}]}`
	for _, c := range []struct {
		seed, services string
		want           []string
	}{
		{"10.0.0.2:11210", services, []string{"10.0.0.1:11210", "10.0.0.2:11210"}},
		{"a.example:31210", services, []string{"a.example:31210", "b.example:11210"}},
		{"[::1]:11210", `{"nodesExt": [{"thisNode": true, "services": {"kv": 11210, "mgmt": 8091}}]}`, []string{"[::1]:11210"}},
	} {
		nodes, err := answering(t, c.seed, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, c.services) }).ReadNodes(t.Context())
		var got []string
		for _, node := range nodes {
			got = append(got, node.KV)
		}
		if err != nil || !cmp.Equal(got, c.want) {
			t.Errorf("from %s: got %v and %v, want %v", c.seed, got, err, c.want)
		}
	}
}

func TestMetricsAreReadAsXDCRWritesThem(t *testing.T) {
	const labels = `targetClusterUUID="u", sourceBucketName="a", targetBucketName="b", pipelineType=`
	got, err := parsePipelines([]byte(`# TYPE kv_ops counter
kv_ops{bucket="a"} 1
# TYPE kv_ops counter
# TYPE xdcr_docs_written_total counter
xdcr_docs_written_total {` + labels + `"Main"} 1.2e+06
xdcr_changes_left_total {` + labels + `"Backfill"} -1
xdcr_pipeline_status {` + labels + `"Main", status="Paused"} 0
xdcr_pipeline_status {` + labels + `"Main", status="Running"} 1`))
	replication := Replication{"u", "a", "b"}
	want := map[Pipeline]Stats{
		{replication, false}: {"docs_written": 1_200_000, "pipeline_status_Paused": 0, "pipeline_status_Running": 1},
		{replication, true}:  {"changes_left": -1},
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("error %v, and (-want +got):\n%s", err, diff)
	}
}

func TestARefusalIsExplained(t *testing.T) {
	for _, c := range []struct {
		status     int
		body, want string
	}{
		{http.StatusForbidden, `{"permissions": ["cluster.buckets!create"]}`, `user "tester" lacks privileges (cluster.buckets!create)`},
		{http.StatusUnauthorized, "", "rejected the user name or password"},
		{http.StatusBadRequest, `{"errors":{"ramQuota":"too large"},"summaries":{"free":1}}`, `status 400: {"ramQuota":"too large"}`},
		{http.StatusBadRequest, "bad " + password + " or " + url.QueryEscape(password), "bad *** or ***"},
	} {
		if err := replying(t, c.status, c.body).CreateBucket(t.Context(), BucketSpec{}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestABusyServerIsAskedAgainAndASlowDeletionAwaited(t *testing.T) {
	replies := []struct {
		status int
		body   string
	}{
		{http.StatusServiceUnavailable, ""},
		{http.StatusInternalServerError, `{"_":"Bucket deletion not yet complete, but will continue."}`},
		{http.StatusOK, `[{"name":"b"}]`},
		{http.StatusOK, `[]`},
	}
	var asked atomic.Int32
	c := answering(t, "127.0.0.1:11210", func(w http.ResponseWriter, _ *http.Request) {
		reply := replies[min(int(asked.Add(1)), len(replies))-1]
		w.WriteHeader(reply.status)
		fmt.Fprint(w, reply.body)
	})
	if err := c.DeleteBucket(t.Context(), "b"); err != nil || int(asked.Load()) != len(replies) {
		t.Errorf("got %v after %d requests", err, asked.Load())
	}
}

func TestATroubledClusterHasNoRoom(t *testing.T) {
	for body, want := range map[string]string{
		`{"rebalanceStatus": "running"}`: "is rebalancing",
		`{"nodes": [{"hostname": "n", "status": "unhealthy", "clusterMembership": "active", "cpuCount": "unknown"}]}`: "node n is unhealthy",
		`<html>`: "not what Couchbase Server sends",
	} {
		if _, err := replying(t, http.StatusOK, body).ReadRoom(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
