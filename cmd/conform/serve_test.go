//go:build unix

package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/conform/conform/internal/trust"
)

func TestServeEndsCleanlyOnCtrlC(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	readyFile, caFile := filepath.Join(t.TempDir(), "ready.json"), filepath.Join(t.TempDir(), "ca.pem")
	// TestMain has put this binary on PATH under the command's name.
	serve := exec.CommandContext(ctx, "conform", "serve", "--ready-file", readyFile, "--tls", caFile)
	var stderr strings.Builder
	serve.Stderr = &stderr
	stdout, err := serve.StdoutPipe()
	check(err)
	check(serve.Start())
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), "Ready") {
			break
		}
	}

	var ready struct{ Couchbase, Management, NATS, Username, Password string }
	content, err := os.ReadFile(readyFile)
	check(errors.Join(err, json.Unmarshal(content, &ready)))
	if !strings.HasPrefix(ready.Couchbase, "couchbases://127.0.0.1:") || ready.Username == "" || ready.Password == "" {
		t.Errorf("the ready file holds %s", content)
	}
	_, err = trust.Load(caFile)
	check(err)
	// Clients that say nothing must not hold it up.
	for _, address := range []string{ready.Couchbase, ready.Management, ready.NATS} {
		parsed, err := url.Parse(address)
		check(err)
		conn, err := net.Dial("tcp", parsed.Host)
		check(err)
		defer func() { _ = conn.Close() }()
	}

	check(serve.Process.Signal(os.Interrupt))
	if err := serve.Wait(); err != nil || stderr.Len() > 0 {
		t.Errorf("serve ended with %v and said %q", err, stderr.String())
	}
	if _, err := os.Stat(readyFile); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the ready file is left: %v", err)
	}
}
