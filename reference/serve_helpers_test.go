package reference

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/wire"
)

// patience only ends a test that has already failed. No verdict rests on it.
const patience = time.Minute

func shows(t *testing.T, what string, actual any, want string) {
	t.Helper()
	if fmt.Sprint(actual) != want {
		t.Errorf("%s: got %v, want %s", what, actual, want)
	}
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatal("nothing came")
	}
	return value
}

func serve(t *testing.T, options Options) *Server {
	server := must.Get(Serve(options))
	t.Cleanup(server.Close)
	return server
}

func dial(t *testing.T, address string) net.Conn {
	conn := must.Get(net.Dial("tcp", address))
	must.Do(conn.SetDeadline(time.Now().Add(patience)))
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// logIn opens the default bucket over a connection.
func logIn(t *testing.T, server *Server, conn net.Conn, features ...memd.HelloFeature) *kv.Client {
	client := kv.New(conn, kv.Options{Clock: wire.RealTime{}, Timeout: patience})
	must.Do(client.Open(t.Context(), kv.Login{Username: server.Username, Password: server.Password, Plain: true, Bucket: "default", Features: features}))
	return client
}

// restAs sends a request such as "POST /path name=value", and returns the
// status and the body.
func restAs(server *Server, username, password, line string) (status int, body string) {
	words := append(strings.SplitN(line, " ", 3), "")
	request := must.Get(http.NewRequest(words[0], server.ManagementURL+words[1], strings.NewReader(words[2])))
	request.SetBasicAuth(username, password)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.Close = true
	response, err := (&http.Client{Timeout: patience}).Do(request)
	must.Do(err)
	defer func() { _ = response.Body.Close() }()
	return response.StatusCode, string(must.Get(io.ReadAll(response.Body)))
}

// rest is restAs for a request of the administrator's that has to succeed.
func rest(t *testing.T, server *Server, line string) string {
	t.Helper()
	status, body := restAs(server, server.Username, server.Password, line)
	if status >= http.StatusMultipleChoices {
		t.Fatalf("%s: %d %s", line, status, body)
	}
	return body
}
