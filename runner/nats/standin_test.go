//go:build unix

package nats_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	natsgo "github.com/nats-io/nats.go"

	"github.com/conform/conform/internal/must"
)

const standInName = "mortal-nats"

// Under that name the test binary is a nats-server to which things happen when
// something is published on certain subjects.
func init() {
	if filepath.Base(os.Args[0]) != standInName {
		return
	}
	options := must.Get(server.ProcessConfigFile(os.Args[2]))
	// It tells the test, beside the program, what has to be gone at the end.
	must.Do(os.WriteFile(fmt.Sprint(os.Args[0], ".", os.Getpid()), nil, 0o600))
	const poison = "poison"
	if _, err := os.Stat(poison); err == nil {
		panic("unreadable block")
	}
	// The kit must not get in before the subscription does.
	options.DontListen = true
	s := must.Get(server.NewServer(options))
	s.ConfigureLogger()
	s.Start()
	own := must.Get(natsgo.Connect("", natsgo.InProcessServer(s), natsgo.Timeout(time.Minute)))
	must.Get(own.Subscribe("*.*", func(message *natsgo.Msg) {
		switch _, subject, _ := strings.Cut(message.Subject, "."); subject {
		case "panic":
			panic("out of cheese")
		case "poison":
			must.Do(os.WriteFile(poison, nil, 0o600))
		case "killed":
			must.Do(syscall.Kill(os.Getpid(), syscall.SIGKILL))
		case "full":
			s.Errorf("write 1.blk: %v", syscall.ENOSPC)
		}
	}))
	must.Do(own.Flush())
	s.AcceptLoop(make(chan struct{}))
	s.WaitForShutdown()
	os.Exit(0)
}

// standIn returns its path. When the test ends, no process of it may be left.
func standIn(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), standInName)
	must.Do(os.Symlink(must.Get(os.Executable()), path))
	t.Cleanup(func() {
		for _, note := range must.Get(filepath.Glob(path + ".*")) {
			// An orphan that nobody has reaped has no folder.
			if _, err := os.Readlink("/proc/" + filepath.Ext(note)[1:] + "/cwd"); err == nil {
				t.Errorf("process %s is left", filepath.Ext(note)[1:])
			}
		}
	})
	return path
}
