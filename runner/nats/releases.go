package nats

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/semver"
)

const listingLimit = time.Minute

// Releases asks the go command for the published versions of nats-server, oldest
// first, less the release candidates. Built holds those that are in the cache.
func Releases(ctx context.Context) (tags, built []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, listingLimit)
	defer cancel()
	command := exec.CommandContext(ctx, "go", "list", "-m", "-versions", serverModule+"@latest")
	// The user's own module has no say in it.
	command.Dir, command.Env = os.TempDir(), append(os.Environ(), "GOWORK=off", "GOFLAGS=")
	listed, err := command.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%w: %s", err, bytes.TrimSpace(exit.Stderr))
	}
	if err != nil {
		return nil, nil, fmt.Errorf("listing the releases of nats-server with the go command: %w", err)
	}
	tags = slices.DeleteFunc(strings.Fields(string(listed)), func(tag string) bool { return semver.Canonical(tag) != tag || semver.Prerelease(tag) != "" })
	semver.Sort(tags)
	cache, _ := os.UserCacheDir()
	files, _ := os.ReadDir(filepath.Join(cache, "conform"))
	for _, file := range files {
		if tag, _, ok := strings.Cut(file.Name(), "-nats-server"); ok {
			built = append(built, tag)
		}
	}
	return tags, built, nil
}
