//go:build linux && (amd64 || arm64)

package unsynced

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/conform/conform/internal/must"
)

// The test binary is also the program: it does what its words say, and waits to be killed.
func TestMain(m *testing.M) {
	script, isProgram := os.LookupEnv("UNSYNCED_SCRIPT")
	if !isProgram {
		os.Exit(m.Run())
	}
	var file *os.File
	for word := range strings.FieldsSeq(script) {
		switch verb, rest, _ := strings.Cut(word, ":"); verb {
		case "open":
			file = must.Get(os.OpenFile(rest, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600))
		case "through":
			file = must.Get(os.OpenFile(rest, os.O_CREATE|os.O_WRONLY|os.O_SYNC, 0o600))
		case "write":
			must.Get(file.WriteString(rest))
		case "empty":
			must.Do(file.Truncate(0))
		case "sync":
			must.Do(file.Sync())
		case "close":
			must.Do(file.Close())
		case "rename":
			must.Do(os.Rename(file.Name(), rest))
		case "remove":
			must.Do(os.Remove(file.Name()))
		}
	}
	fmt.Println()
	time.Sleep(time.Minute)
}

func TestAPowerLossDropsExactlyWhatWasNotSynced(t *testing.T) {
	if err := Unavailable(); err != nil {
		t.Skip(err)
	}
	const script = "open:never write:a close" +
		" open:tail write:a sync write:b" +
		" open:emptied write:a sync empty" +
		" through:closed write:a close open:closed write:b" +
		" through:open write:a" +
		" open:replaced write:old sync close open:new write:new close rename:replaced" +
		" open:moved write:old sync close through:newer write:new close rename:moved" +
		" open:reused write:old sync close remove open:reused write:new" +
		" open:before write:b"
	want := map[string]string{"never": "", "tail": "a", "emptied": "a", "closed": "a", "open": "a", "replaced": "old", "moved": "new", "reused": "", "before": "a"}

	root := t.TempDir()
	disk := must.Get(New(root, t.TempDir()))
	defer disk.Close()
	must.Do(os.WriteFile(filepath.Join(root, "before"), []byte("a"), 0o600))
	must.Do(disk.WriteBack())
	program := exec.CommandContext(t.Context(), must.Get(os.Executable()))
	program.Dir, program.Env = root, append(os.Environ(), "UNSYNCED_SCRIPT="+script)
	output := must.Get(program.StdoutPipe())
	must.Do(disk.Watch(program, program.Start))
	must.Get(output.Read(make([]byte, 1)))
	loss := must.Get(disk.CutPower(func() error { _, _ = program.Process.Kill(), program.Wait(); return nil }))

	got := map[string]string{}
	for _, entry := range must.Get(os.ReadDir(root)) {
		got[entry.Name()] = string(must.Get(os.ReadFile(filepath.Join(root, entry.Name()))))
	}
	if !maps.Equal(got, want) || loss != (Loss{Files: 7, Bytes: 7}) {
		t.Errorf("got %q after a loss of %+v, want %q", got, loss, want)
	}
}

func TestAProgramThatWasNotWatchedCannotLosePower(t *testing.T) {
	if _, err := must.Get(New(t.TempDir(), t.TempDir())).CutPower(func() error { return nil }); !errors.Is(err, ErrUnwatched) {
		t.Errorf("got %v", err)
	}
}
