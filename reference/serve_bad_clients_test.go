package reference

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"

	"github.com/couchbase/gocbcore/v10"
	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/must"
)

// watchBystanders starts a writer and a stream. The function that it returns
// shows that both still work.
func watchBystanders(t *testing.T, server *Server) (stillWork func()) {
	w, c := newWriter(t, server, "default"), newConsumer(t, server, "default", gocbcore.DCPConfig{})
	watched := must.Get(server.CreateCollection("default", "watched"))
	must.Do(c.open(fromZero, noEnd, only(watched)))
	return func() {
		t.Helper()
		c.until(fmt.Sprint(w.set(watched, "alive").SeqNo, " set"))
	}
}

// awaitHangup returns how many bytes came first.
func awaitHangup(t *testing.T, conn net.Conn) int64 {
	t.Helper()
	must.Do(conn.SetDeadline(time.Now().Add(patience)))
	received, err := io.Copy(io.Discard, conn)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the connection stayed open")
	}
	return received
}

func TestBadFramesCostOnlyTheirConnection(t *testing.T) {
	server := serve(t, Options{VBuckets: 1})
	stillWork := watchBystanders(t, server)
	set := (&mcbp.Frame{Opcode: memd.CmdSet, Extras: make([]byte, 8), Key: []byte("k"), Value: []byte("v")}).Append(nil)
	patched := func(at int, with ...byte) []byte {
		return append(append(bytes.Clone(set[:at]), with...), set[at+len(with):]...)
	}
	noise := make([]byte, 4096)
	must.Get(rand.NewChaCha8([32]byte{}).Read(noise))
	for name, c := range map[string]struct {
		bytes     []byte
		thenClose bool
	}{
		"half a header":            {set[:10], true},
		"half a body":              {set[:len(set)-3], true},
		"a body of 4 GiB":          {patched(8, 0xff, 0xff, 0xff, 0xff), false},
		"a body of 32 MiB":         {patched(8, 0x02, 0, 0, 0), false},
		"a key longer than a body": {patched(2, 0xff, 0xff), false},
		"an unknown magic":         {patched(0, 0x42), false},
		"a response":               {patched(0, byte(mcbp.Response)), false},
		"HTTP":                     {[]byte("GET /pools HTTP/1.1\r\nHost: localhost\r\n\r\n"), false},
		"noise":                    {noise, false},
	} {
		t.Run(name, func(t *testing.T) {
			for _, loggedIn := range []bool{false, true} {
				conn := dial(t, server.KVAddresses[0])
				if loggedIn {
					logIn(t, server, conn)
				}
				must.Get(conn.Write(c.bytes))
				if c.thenClose {
					stillWork()
					must.Do(conn.(*net.TCPConn).CloseWrite())
				}
				awaitHangup(t, conn)
				stillWork()
			}
		})
	}
	client := logIn(t, server, dial(t, server.KVAddresses[0]))
	shows(t, "the document of the bad frames", mcbp.StatusName(must.Get(client.Get(t.Context(), kv.Address{Key: "k"})).Status), "not-found")
}

func TestClientThatNeverReadsCostsOnlyItsConnection(t *testing.T) {
	server := serve(t, Options{VBuckets: 1})
	stillWork := watchBystanders(t, server)
	client := logIn(t, server, dial(t, server.KVAddresses[0]))
	// This is far more than the sockets between the two can hold.
	const documents, documentBytes = 32, 1 << 20
	for i := range byte(documents) {
		must.Get(client.Set(t.Context(), kv.Address{Key: string('A' + i)}, mcbp.Store{}, make([]byte, documentBytes)))
	}

	stalled := logIn(t, server, dial(t, server.KVAddresses[0]))
	must.Get(stalled.Do(t.Context(), mcbp.Frame{Opcode: memd.CmdDcpOpenConnection, Key: []byte("stalled"), Extras: mcbp.AppendOpen(nil, memd.DcpOpenFlagProducer)}))
	must.Get(stalled.Do(t.Context(), mcbp.Frame{Opcode: memd.CmdDcpStreamReq, Extras: mcbp.StreamRequest{End: mcbp.NoEnd}.Append(nil)}))
	stillWork()

	// This one asks for ever more, and is cut off before its requests fill memory.
	greedy := dial(t, server.KVAddresses[0])
	logIn(t, server, greedy)
	requests := bytes.Repeat((&mcbp.Frame{Opcode: memd.CmdGet, Key: []byte("A")}).Append(nil), 1<<15)
	for sent := 0; sent < 4*mcbp.MaxFrameBytes; sent += len(requests) {
		if _, err := greedy.Write(requests); err != nil {
			break
		}
	}
	stillWork()
	if answered := awaitHangup(t, greedy); answered > 100*documentBytes {
		t.Errorf("the connection lasted for %d bytes of answers", answered)
	}

	if waiting := must.Get(must.Get(client.Stats(t.Context(), "dcp")).Number("eq_dcpq:stalled:stream_0_readyQ_items")); waiting == 0 {
		t.Error("the stalled stream was encoded whole, with nobody reading it")
	}
	// It has lost nothing, should it ever read.
	for mutations := 0; mutations < documents; {
		if must.Get(stalled.Receive(t.Context(), stalled.Deadline())).Opcode == memd.CmdDcpMutation {
			mutations++
		}
	}
}

func TestUnfinishedRequestsAreBoundedOverAllClients(t *testing.T) {
	server := serve(t, Options{VBuckets: 1})
	stillWork := watchBystanders(t, server)
	set := (&mcbp.Frame{Opcode: memd.CmdSet, Extras: make([]byte, 8), Key: []byte("k"), Value: make([]byte, 20<<20)}).Append(nil)
	const clients = 11
	cutOff := make(chan struct{}, clients)
	for range clients {
		conn := dial(t, server.KVAddresses[0])
		_, _ = conn.Write(set[:len(set)-1])
		go func() {
			if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
				cutOff <- struct{}{}
			}
		}()
	}
	must.See(t, "two clients cut off", func() bool { return len(cutOff) >= 2 })
	stillWork()
}
