package nats_test

import (
	"bufio"
	"fmt"
	"net"
	"net/url"
	"strings"
	"testing"

	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/runner/nats"
)

func TestAServerCannotEchoCredentialsIntoAReport(t *testing.T) {
	t.Parallel()
	listener, group := must.Get(net.Listen("tcp", "127.0.0.1:0")), wire.NewGroup()
	defer group.Close()
	group.Accept(listener, func(conn net.Conn) {
		defer func() { _ = conn.Close() }()
		_, _ = fmt.Fprint(conn, `INFO {"version":"2.15.3","headers":true,"jetstream":true,"max_payload":1048576,"auth_required":true}`+"\r\n")
		lines := bufio.NewReader(conn)
		connect, _ := lines.ReadString('\n')
		for _, piece := range "-ERR 'refused " + strings.TrimSpace(connect) + "'\r\n" {
			_, _ = fmt.Fprint(conn, string(piece))
		}
		_, _ = lines.WriteTo(new(strings.Builder))
	})
	for _, login := range []*url.Userinfo{url.UserPassword("kit", secret), url.UserPassword("kit", `<"`+secret), url.User(secret)} {
		wantTrouble(t, runAt(t, "nats://"+login.String()+"@"+listener.Addr().String(), nats.Access{}), `"********`)
	}
}
