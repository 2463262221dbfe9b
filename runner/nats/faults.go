package nats

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/internal/unsynced"

	driver "github.com/conform/conform/driver/jetstream"

	"github.com/conform/conform/driver/target"
)

func (c *cluster) Hampers(need target.Need) error {
	switch need {
	case driver.CleanShutdowns, driver.Pauses:
		if runtime.GOOS == "windows" {
			return errors.New("there is no signal for that on Windows")
		}
	case driver.PowerLosses:
		return unsynced.Unavailable()
	case driver.TwoReleases:
		if len(c.programs) == 1 {
			return errors.New("name both, as in --target nats@v2.10.22..v2.15.3")
		}
		return c.Hampers(driver.CleanShutdowns)
	default:
	}
	return nil
}

func (c *cluster) Pause(_ context.Context, node int) error { c.nodes[node].process.Pause(); return nil }
func (c *cluster) Resume(_ context.Context, node int) error {
	c.nodes[node].process.Resume()
	return nil
}

func (c *cluster) Install(_ context.Context, node, release int) error {
	c.nodes[node].release = release
	return nil
}

func (c *cluster) SyncsAlways() bool { return c.syncsAlways }

func (c *cluster) CutPower(ctx context.Context, node int) error {
	n := c.nodes[node]
	loss, err := n.disk.CutPower(func() error { return c.Kill(ctx, node) })
	if err != nil {
		return driver.Missed(fmt.Errorf("%s could not lose power: %w", n.name, err))
	}
	_, err = fmt.Fprintf(&n.process.Output, "-- lost power, and %d bytes of %s --\n", loss.Bytes, text.Count(loss.Files, "file"))
	return err
}

func (c *cluster) WriteBack(context.Context) (err error) {
	for _, n := range c.nodes {
		err = errors.Join(err, n.disk.WriteBack())
	}
	return err
}

// filesOfKind are below a node's store, whose first folder there is an account's.
var filesOfKind = map[string]string{
	"block":    "jetstream/*/streams/*/msgs/*.blk",
	"snapshot": "jetstream/*/_js_/*/snapshots/*",
	"log":      "jetstream/*/_js_/*/msgs/*.blk",
}

func (c *cluster) Damage(_ context.Context, node int, damage js.Damage) (paths []string, err error) {
	n := c.nodes[node]
	store := filepath.Join(c.dir, n.name)
	n.damaged.Store(true)
	for kind, pattern := range filesOfKind {
		if damage.File != kind && damage.File != js.All {
			continue
		}
		names, _ := fs.Glob(os.DirFS(store), pattern)
		for _, name := range names {
			changed, failure := spoil(filepath.Join(store, name), damage.How)
			if err = cmp.Or(err, failure); changed {
				paths = append(paths, name)
			}
		}
	}
	if damage.File == js.All && damage.How == "remove" {
		paths, err = append(paths, n.name), cmp.Or(err, os.RemoveAll(store))
	}
	// Damage is on the disk itself, so no power loss undoes it.
	if n.disk != nil {
		err = cmp.Or(err, n.disk.WriteBack())
	}
	return paths, err
}

// hasRefused reports whether a node has declined to run on damaged files, which is its right. A panic is not.
func (n *node) hasRefused() bool {
	if !n.damaged.Load() {
		return false
	}
	select {
	case <-n.process.Exited():
		return strings.Contains(n.process.Output.Gist(), "[FTL]")
	default:
		return false
	}
}

// startAfresh does what its operator would then do.
func (c *cluster) startAfresh(ctx context.Context, node int) error {
	n := c.nodes[node]
	<-n.mourned
	n.damaged.Store(false)
	_, _ = fmt.Fprintln(&n.process.Output, "-- wiped by the kit --")
	if err := os.RemoveAll(filepath.Join(c.dir, n.name)); err != nil {
		return err
	}
	return c.Start(ctx, node)
}

func spoil(path, how string) (changed bool, err error) {
	content, err := os.ReadFile(path)
	switch middle := len(content) / 2; {
	case err != nil || len(content) == 0:
		return false, err
	case how == "remove":
		return true, os.Remove(path)
	case how == "truncate":
		content = content[:middle]
	default:
		content[contentNear(content, middle)] ^= 1
	}
	return true, os.WriteFile(path, content, 0o600)
}

// contentNear returns the last byte of content in the record around an offset. A record
// starts with its length, which is checked apart, and ends with a checksum. In any other
// kind of file it returns the offset.
func contentNear(file []byte, offset int) int {
	const shortestRecord, checksumBytes, hasHeaders = 30, 8, 1 << 31
	for end := 0; end+shortestRecord <= len(file); {
		length := int(binary.LittleEndian.Uint32(file[end:]) &^ hasHeaders)
		if end += length; length < shortestRecord || end > len(file) {
			break
		}
		if end > offset {
			return end - checksumBytes - 1
		}
	}
	return offset
}
