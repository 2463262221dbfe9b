package watch

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/flow"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/must"
)

// witness counts what it is shown. It does nothing until gate is closed, and then fails if told to.
type witness struct {
	gate        chan struct{}
	fails       bool
	shown, lost int
}

func (w *witness) Open([2]string, bool) flow.Stream { <-w.gate; return w }
func (w *witness) Close(flow.Moment)                {}

func (w *witness) Lost(_ flow.Side, loss flow.Loss, _ flow.Moment) { w.lost += loss.Bytes }

func (w *witness) Data(_ flow.Side, p []byte, _ flow.Moment) {
	if w.shown += len(p); w.fails {
		panic("a fault of the judge's")
	}
}

func listen() net.Listener { return must.Get(net.Listen("tcp", "127.0.0.1:0")) }

// echo sends back all that it gets.
func echo(t *testing.T) string {
	listener := listen()
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.Copy(conn, conn)
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}

func start(t *testing.T, service Service, target string, w *witness) (address string, proxy *Proxy, stop func()) {
	listener := listen()
	proxy = Start(listener, service, target, w, func(time.Time) {}, func(err error) { t.Error(err) })
	stop = sync.OnceFunc(proxy.Close)
	t.Cleanup(stop)
	return listener.Addr().String(), proxy, stop
}

func ready() *witness {
	w := &witness{gate: make(chan struct{})}
	close(w.gate)
	return w
}

// through sends bytes, stops sending, and returns all that comes back.
func through(address string, sent []byte) []byte {
	conn := must.Get(net.Dial("tcp", address)).(*net.TCPConn)
	defer func() { _ = conn.Close() }()
	must.Do(conn.SetDeadline(time.Now().Add(time.Minute)))
	go func() {
		_, _ = conn.Write(sent)
		_ = conn.CloseWrite()
	}()
	return must.Get(io.ReadAll(conn))
}

func TestNoByteChangesButTheAddresses(t *testing.T) {
	const looksLikeOne = `INFO {"connect_urls":["127.0.0.1:1"],"nodesExt":[{"services":{"kv":1}}]}` + "\r\n"
	document := (&mcbp.Frame{Magic: mcbp.Response, Opcode: memd.CmdGet, Value: []byte(looksLikeOne[5:])}).Append(nil)
	for service, inputs := range map[Service][]string{
		KV:   {string(document), string(document[:30]), string(document[:9]), "no frame at all, but long enough to be a header"},
		NATS: {fmt.Sprintf("MSG a 1 %d\r\n%s\r\nPING\r\n", len(looksLikeOne), looksLikeOne), "INFO {broken\r\nPI", "INFO {}\r\n\x16\x03\x01", "NONSENSE\r\n" + looksLikeOne},
	} {
		address, _, _ := start(t, service, echo(t), ready())
		for _, input := range inputs {
			if got := through(address, []byte(input)); string(got) != input {
				t.Errorf("sent %q, got %q", input, got)
			}
		}
	}
}

func TestAdvertisedAddressesBecomeTheProxys(t *testing.T) {
	target := echo(t)
	_, targetPort, _ := net.SplitHostPort(target)
	address, proxy, _ := start(t, KV, target, ready())
	const config = `{"rev": 7, "nodes":[{"hostname":"%[1]s:%[4]v","ports":{"direct":%[3]v}}],
		"nodesExt":[{"services":{"kv":%[3]v, "mgmt":%[4]v}, "thisNode":true}, {"hostname":"%[2]s","services":{"kv":%[5]v,"n1ql":%[6]v}}],
		"vBucketServerMap":{"serverList":["%[1]s:%[3]v","%[2]s:%[5]v"],"vBucketMap":[[0,1]]}}`
	original := fmt.Appendf(nil, config, "$HOST", "127.0.0.2", targetPort, 1, 2, 3)
	for _, frame := range []mcbp.Frame{
		{Magic: mcbp.Response, Opcode: memd.CmdGetClusterConfig, Value: original},
		{Magic: mcbp.Response, Opcode: memd.CmdSet, Status: memd.StatusNotMyVBucket, Framing: []byte{2, 0, 9}, Datatype: mcbp.Snappy, Value: mcbp.Compress(original)},
		{Magic: mcbp.ServerRequest, Opcode: configChanged, Key: []byte("bucket"), Value: original},
	} {
		got := must.Get(mcbp.Decode(through(address, frame.Append(nil))))
		_, ownPort, _ := net.SplitHostPort(address)
		want := fmt.Sprintf(config, "127.0.0.1", "127.0.0.1", ownPort, proxy.portFor(0, "127.0.0.1:1"), proxy.portFor(0, "127.0.0.2:2"), proxy.portFor(0, "127.0.0.2:3"))
		value, _, _ := got.Plain()
		if frame.Value = got.Value; string(value) != want || !bytes.Equal(got.Raw, frame.Append(nil)) {
			t.Errorf("got %s\nwant %s", value, want)
		}
	}

	address, proxy, _ = start(t, NATS, target, ready())
	const info = `INFO {"port":4222, "connect_urls":["%s","%s"]} ` + "\r\n"
	got := through(address, fmt.Appendf(nil, info, target, "127.0.0.2:2"))
	if want := fmt.Sprintf(info, address, fmt.Sprint("127.0.0.1:", proxy.portFor(0, "127.0.0.2:2"))); string(got) != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestConfigsOverHTTPAreReaddressedAsTheyCome(t *testing.T) {
	const config = `{"vBucketServerMap":{"serverList":["127.0.0.%d:%d"]}}`
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, config+"\n\n\n\n", 2, 2)
		if strings.Contains(r.URL.Path, "/bs/") {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}
	}))
	t.Cleanup(server.Close)
	address, proxy, _ := start(t, Management, server.Listener.Addr().String(), ready())
	own := fmt.Sprintf(config, 1, proxy.portFor(KV, "127.0.0.2:2"))
	for path, want := range map[string]string{"/pools/default/b/a": own, "/pools/default/bs/a": own, "/other": fmt.Sprintf(config, 2, 2)} {
		response, err := http.Get("http://" + address + path)
		must.Do(err)
		got, _ := bufio.NewReader(response.Body).ReadString('\n')
		if _ = response.Body.Close(); got != want+"\n" {
			t.Errorf("%s: got %q, want %q", path, got, want)
		}
	}
}

func TestAStuckOrFailingObserverStallsNothing(t *testing.T) {
	w := &witness{gate: make(chan struct{}), fails: true}
	address, _, stop := start(t, KV, echo(t), w)
	sent := make([]byte, maxQueuedBytes*3/4)
	got := through(address, sent)
	close(w.gate)
	if stop(); len(got) != len(sent) || w.lost == 0 || w.shown+w.lost != 2*len(sent) {
		t.Errorf("%d of %d bytes came back; %d were shown, and %d told as lost", len(got), len(sent), w.shown, w.lost)
	}
}
