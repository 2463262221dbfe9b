package nats

import (
	"bufio"
	"encoding/json"
	"net"
	"regexp"
	"strconv"

	"github.com/conform/conform/internal/secret"
)

// mayEcho finds where a server, or a proxy before it, may begin to quote CONNECT.
var mayEcho = regexp.MustCompile(`(?i)^-ERR|\b(pass|password|auth_token|token|jwt)\b`)

// unechoed is a connection on which the client's credentials do not come back,
// so that no message, record or capture can get them.
type unechoed struct {
	net.Conn
	lines   *bufio.Reader
	unread  []byte
	secrets []string
}

func withoutEcho(conn net.Conn, credentials ...string) net.Conn {
	const longestLine = 64 << 10
	var secrets []string
	for _, credential := range credentials {
		if credential != "" {
			forHTML, _ := json.Marshal(credential)
			plain := strconv.Quote(credential)
			secrets = append(secrets, credential, string(forHTML[1:len(forHTML)-1]), plain[1:len(plain)-1])
		}
	}
	if secrets == nil {
		return conn
	}
	return &unechoed{Conn: conn, lines: bufio.NewReaderSize(conn, longestLine), secrets: secrets}
}

func (c *unechoed) Read(into []byte) (int, error) {
	if len(c.unread) == 0 {
		line, err := c.lines.ReadSlice('\n')
		if len(line) == 0 {
			return 0, err
		}
		if at := mayEcho.FindIndex(line); at != nil {
			copy(line[at[1]:], secret.Overwrite(string(line[at[1]:]), c.secrets...))
		}
		c.unread = line
	}
	n := copy(into, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}
