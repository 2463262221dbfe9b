package nats

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"golang.org/x/mod/semver"

	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/child"
	"github.com/conform/conform/internal/progress"
)

const (
	serverModule = "github.com/nats-io/nats-server/v2"
	buildLimit   = 10 * time.Minute
	buildPause   = 250 * time.Millisecond
)

// program is a nats-server to run.
type program struct {
	path string
	// linked says that path is this very binary, which must be told to serve.
	linked bool
}

type locator func(context.Context) (program, error)

// upgradeMark stands between the two releases of an upgrade.
const upgradeMark = ".."

// Linked returns the nats-server that is linked into this binary. It runs as a
// child process, so that a crash is a real kill. Each setting is a line of
// server configuration, such as "sync_interval: always".
func Linked(settings ...string) (target.Target, error) {
	return newStarted(product, settings, func(context.Context) (program, error) {
		path, err := os.Executable()
		return program{path: path, linked: true}, err
	})
}

// Binary returns the nats-server at a path, or with that name on the PATH. Two, as in
// OLD..NEW, are an upgrade.
func Binary(path string, settings ...string) (target.Target, error) {
	if path == "" {
		return nil, errors.New("nats-bin: needs a path, as in nats-bin:/usr/sbin/nats-server")
	}
	var locators []locator
	for _, each := range splitPaths(path) {
		locators = append(locators, func(context.Context) (program, error) {
			found, err := child.Find(each)
			return program{path: found}, err
		})
	}
	return newStarted("nats-bin:"+path, settings, locators...)
}

// splitPaths tells the mark from a parent folder, which follows a separator or nothing.
func splitPaths(paths string) []string {
	if _, err := child.Find(paths); err != nil {
		for at := 1; at < len(paths); at++ {
			if second, isMark := strings.CutPrefix(paths[at:], upgradeMark); isMark && second != "" && !os.IsPathSeparator(paths[at-1]) {
				return []string{paths[:at], second}
			}
		}
	}
	return []string{paths}
}

// Release returns a published version of nats-server. It is built on first use
// with the go command, and kept in the user's cache folder. Two, as in
// v2.10.22..v2.15.3, are an upgrade or a rollback.
func Release(version string, settings ...string) (target.Target, error) {
	var tags []string
	var locators []locator
	for _, each := range strings.SplitN(version, upgradeMark, 2) {
		tag := "v" + strings.TrimLeft(strings.TrimPrefix(each, "nats@"), "vV")
		if semver.Canonical(tag) != tag || semver.Major(tag) != "v2" {
			return nil, fmt.Errorf("%q is not a release of nats-server; write it as in nats@v2.9.25, or an upgrade as in nats@v2.10.22..v2.15.3", each)
		}
		tags, locators = append(tags, tag), append(locators, func(ctx context.Context) (program, error) {
			path, err := cachedRelease(ctx, tag)
			return program{path: path}, err
		})
	}
	return newStarted("nats@"+strings.Join(tags, upgradeMark), settings, locators...)
}

func cachedRelease(ctx context.Context, tag string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("finding a folder to build it in: %w", err)
	}
	name := "nats-server"
	if runtime.GOOS == "windows" {
		name += ".exe"
	}
	cache = filepath.Join(cache, "conform")
	path := filepath.Join(cache, tag+"-"+name)
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if err := os.MkdirAll(cache, 0o777); err != nil {
		return "", err
	}
	// Building aside keeps a half-written file from ever being taken for it.
	aside, err := os.MkdirTemp(cache, "building-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(aside) }()
	if err := build(ctx, tag, aside); err != nil {
		return "", err
	}
	return path, os.Rename(filepath.Join(aside, name), path)
}

func build(ctx context.Context, tag, dir string) error {
	goCommand, err := exec.LookPath("go")
	if err != nil {
		return errors.New("building a release needs the go command on the PATH; or use nats-bin:PATH")
	}
	ctx, cancel := context.WithTimeoutCause(ctx, buildLimit, fmt.Errorf("building it took longer than %s", buildLimit))
	defer cancel()
	command := exec.Command(goCommand, "install", "-v", serverModule+"@"+tag)
	command.Dir = dir
	command.Env = append(os.Environ(), "GOBIN="+dir, "GOTMPDIR="+dir, "CGO_ENABLED=0", "GOOS="+runtime.GOOS, "GOARCH="+runtime.GOARCH)
	compiler, err := child.Start(command)
	if err != nil {
		return err
	}
	for compiling := true; compiling; {
		// With -v the go command names each module that it fetches, and each package that it starts on.
		progress.Note(ctx, fmt.Sprintf("building %s from source, once (about a minute); %s", tag, describeBuild(compiler.Output.Log())))
		select {
		case <-compiler.Exited():
			compiling = false
		case <-time.After(buildPause):
		case <-ctx.Done():
			compiler.Kill()
			<-compiler.Exited()
			return context.Cause(ctx)
		}
	}
	if compiler.Wait() != nil {
		return fmt.Errorf("building it failed: %s", compiler.Output.Gist())
	}
	return nil
}

func describeBuild(log string) string {
	lines := strings.Split(strings.TrimSpace(log), "\n")
	if last := lines[len(lines)-1]; last == "" || strings.HasPrefix(last, "go: ") {
		return "fetching modules"
	}
	return fmt.Sprintf("package %d, %s", len(lines)-strings.Count(log, "go: "), path.Base(lines[len(lines)-1]))
}
