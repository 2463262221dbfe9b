package reference

import (
	"crypto/x509"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/couchbase/gocbcore/v10"
	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/must"
)

// await makes one of gocbcore's calls and waits for its callback.
func await[Options, Result any, Callback ~func(Result, error)](
	call func(Options, Callback) (gocbcore.PendingOp, error), options Options,
) (result Result, err error) {
	done := make(chan struct{})
	pending, refusal := call(options, func(r Result, e error) { result, err = r, e; close(done) })
	if refusal != nil {
		return result, refusal
	}
	defer time.AfterFunc(patience, pending.Cancel).Stop()
	<-done
	return result, err
}

type readyWaiter interface {
	WaitUntilReady(time.Time, gocbcore.WaitUntilReadyOptions, gocbcore.WaitUntilReadyCallback) (gocbcore.PendingOp, error)
}

func awaitReady(agent readyWaiter, options gocbcore.WaitUntilReadyOptions) error {
	_, err := await(func(o gocbcore.WaitUntilReadyOptions, cb gocbcore.WaitUntilReadyCallback) (gocbcore.PendingOp, error) {
		return agent.WaitUntilReady(time.Now().Add(patience), o, cb)
	}, options)
	return err
}

// agentConfig leaves the SASL mechanisms at gocbcore's defaults.
func agentConfig(server *Server, bucket string) *gocbcore.AgentConfig {
	config := &gocbcore.AgentConfig{BucketName: bucket, DefaultRetryStrategy: gocbcore.NewBestEffortRetryStrategy(nil)}
	must.Do(config.FromConnStr(server.CouchbaseURL))
	config.IoConfig = gocbcore.IoConfig{UseCollections: true, UseMutationTokens: true}
	config.CompressionConfig.Enabled = true
	config.SecurityConfig.Auth = gocbcore.PasswordAuthProvider{Username: server.Username, Password: server.Password}
	config.SecurityConfig.TLSRootCAProvider = func() *x509.CertPool {
		pool := x509.NewCertPool()
		pool.AppendCertsFromPEM(server.CACertificate)
		return pool
	}
	return config
}

func startAgent(t *testing.T, config *gocbcore.AgentConfig) *gocbcore.Agent {
	agent := must.Get(gocbcore.CreateAgent(config))
	t.Cleanup(func() { _ = agent.Close() })
	return agent
}

// writer is an Agent.
type writer struct{ *gocbcore.Agent }

func newWriter(t *testing.T, server *Server, bucket string) writer {
	agent := startAgent(t, agentConfig(server, bucket))
	must.Do(awaitReady(agent, gocbcore.WaitUntilReadyOptions{ServiceTypes: []gocbcore.ServiceType{gocbcore.MemdService}}))
	return writer{agent}
}

func (w writer) set(collection uint32, key string) gocbcore.MutationToken {
	return must.Get(await(w.Set, gocbcore.SetOptions{CollectionID: collection, Key: []byte(key), Value: []byte(`"` + key + `"`)})).MutationToken
}

func (w writer) remove(key string) {
	must.Get(await(w.Delete, gocbcore.DeleteOptions{Key: []byte(key)}))
}

// hasStreams reports whether the stats of any node list a stream.
func (w writer) hasStreams() bool {
	for _, node := range must.Get(await(w.Stats, gocbcore.StatsOptions{Key: "dcp"})).Servers {
		for name, state := range node.Stats {
			if strings.HasSuffix(name, "_state") && state != "dead" {
				return true
			}
		}
	}
	return false
}

// consumer is a DCPAgent, and the observer that puts its events into words.
type consumer struct {
	*gocbcore.DCPAgent
	t      *testing.T
	events chan string
}

func newConsumer(t *testing.T, server *Server, bucket string, settings gocbcore.DCPConfig) consumer {
	shared := agentConfig(server, bucket)
	if settings.BufferSize == 0 {
		settings.BufferSize = 64 << 10
	}
	agent := must.Get(gocbcore.CreateDcpAgent(&gocbcore.DCPAgentConfig{
		BucketName: bucket, SeedConfig: shared.SeedConfig, SecurityConfig: shared.SecurityConfig,
		IoConfig: gocbcore.IoConfig{UseCollections: true}, CompressionConfig: shared.CompressionConfig,
		DCPConfig: settings, EnableCCCPPoller: true,
	}, t.Name(), memd.DcpOpenFlagProducer|memd.DcpOpenFlagIncludeDeleteTimes))
	t.Cleanup(func() { _ = agent.Close() })
	must.Do(awaitReady(agent, gocbcore.WaitUntilReadyOptions{}))
	return consumer{agent, t, make(chan string, 4096)}
}

const noEnd = ^gocbcore.SeqNo(0)

// open resumes a vbucket's stream from just after a write.
func (c consumer) open(from gocbcore.MutationToken, end gocbcore.SeqNo, options gocbcore.OpenStreamOptions) error {
	_, err := await(func(o gocbcore.OpenStreamOptions, cb gocbcore.OpenStreamCallback) (gocbcore.PendingOp, error) {
		return c.OpenStream(from.VbID, 0, from.VbUUID, from.SeqNo, end, from.SeqNo, from.SeqNo, c, o, cb)
	}, options)
	return err
}

func only(collection uint32) gocbcore.OpenStreamOptions {
	return gocbcore.OpenStreamOptions{FilterOptions: &gocbcore.OpenStreamFilterOptions{CollectionIDs: []uint32{collection}}}
}

// until returns the events up to the first that starts with some words.
func (c consumer) until(words string) (events []string) {
	c.t.Helper()
	for len(events) == 0 || !strings.HasPrefix(events[len(events)-1], words) {
		events = append(events, receive(c.t, c.events))
	}
	return events
}

func (c consumer) expect(want ...string) {
	c.t.Helper()
	for _, event := range want {
		if actual := receive(c.t, c.events); actual != event {
			c.t.Fatalf("got %q, want %q", actual, event)
		}
	}
}

func (c consumer) note(format string, args ...any) { c.events <- fmt.Sprintf(format, args...) }

func (c consumer) SnapshotMarker(m gocbcore.DcpSnapshotMarker) {
	if m.SnapshotType.HasOnDisk() {
		c.note("disk %d..%d", m.StartSeqNo, m.EndSeqNo)
	} else {
		c.note("memory %d..%d", m.StartSeqNo, m.EndSeqNo)
	}
}

func (c consumer) Mutation(m gocbcore.DcpMutation) {
	c.note("%d set %d/%s=%s", m.SeqNo, m.CollectionID, m.Key, m.Value)
}

func (c consumer) Deletion(d gocbcore.DcpDeletion) {
	c.note("%d delete %d/%s", d.SeqNo, d.CollectionID, d.Key)
}

func (c consumer) Expiration(e gocbcore.DcpExpiration) {
	c.note("%d expire %d/%s", e.SeqNo, e.CollectionID, e.Key)
}

func (c consumer) End(end gocbcore.DcpStreamEnd, err error) {
	reason := "ok"
	if err != nil {
		reason, _, _ = strings.Cut(err.Error(), " | ")
	}
	c.note("end of %d: %s", end.VbID, reason)
}

func (c consumer) CreateCollection(e gocbcore.DcpCollectionCreation) {
	c.note("%d create collection %d %s in %d", e.SeqNo, e.CollectionID, e.Key, e.ScopeID)
}

func (c consumer) DeleteCollection(e gocbcore.DcpCollectionDeletion) {
	c.note("%d drop collection %d", e.SeqNo, e.CollectionID)
}

func (c consumer) CreateScope(e gocbcore.DcpScopeCreation) {
	c.note("%d create scope %d %s", e.SeqNo, e.ScopeID, e.Key)
}

func (c consumer) DeleteScope(e gocbcore.DcpScopeDeletion) {
	c.note("%d drop scope %d", e.SeqNo, e.ScopeID)
}

func (c consumer) OSOSnapshot(e gocbcore.DcpOSOSnapshot)     { c.note("oso %d", e.SnapshotType) }
func (c consumer) SeqNoAdvanced(e gocbcore.DcpSeqNoAdvanced) { c.note("%d advanced", e.SeqNo) }

func (c consumer) FlushCollection(gocbcore.DcpCollectionFlush)         { c.note("flush") }
func (c consumer) ModifyCollection(gocbcore.DcpCollectionModification) { c.note("modify") }
