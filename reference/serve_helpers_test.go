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

	"github.com/conform/conform/internal/driver/kv"
	"github.com/conform/conform/internal/wire"
)

// patience only ends a test that has already failed. No verdict rests on it.
const patience = time.Minute

// got unwraps a call that has to succeed.
func got[T any](value T, err error) T {
	succeeds(err)
	return value
}

func succeeds(err error) {
	if err != nil {
		panic(err)
	}
}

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

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	if !got(wire.Poll(t.Context(), wire.RealTime{}, patience, func() (bool, error) { return holds(), nil })) {
		t.Fatalf("never saw %s", what)
	}
}

func serve(t *testing.T, options Options) *Server {
	server := got(Serve(options))
	t.Cleanup(server.Close)
	return server
}

func dial(t *testing.T, address string) net.Conn {
	conn := got(net.Dial("tcp", address))
	succeeds(conn.SetDeadline(time.Now().Add(patience)))
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// logIn opens the default bucket over a connection.
func logIn(t *testing.T, server *Server, conn net.Conn, features ...memd.HelloFeature) *kv.Client {
	client := kv.New(conn, kv.Options{Clock: wire.RealTime{}, Timeout: patience})
	succeeds(client.Open(t.Context(), kv.Login{Username: server.Username, Password: server.Password, Plain: true, Bucket: "default", Features: features}))
	return client
}

// restAs sends a request such as "POST /path name=value", and returns the
// status and the body.
func restAs(server *Server, username, password, line string) (status int, body string) {
	words := append(strings.SplitN(line, " ", 3), "")
	request := got(http.NewRequest(words[0], server.ManagementURL+words[1], strings.NewReader(words[2])))
	request.SetBasicAuth(username, password)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.Close = true
	response, err := (&http.Client{Timeout: patience}).Do(request)
	succeeds(err)
	defer func() { _ = response.Body.Close() }()
	return response.StatusCode, string(got(io.ReadAll(response.Body)))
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
