//go:build linux && (amd64 || arm64)

package unsynced

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Disk knows what a folder would hold after a power loss.
type Disk struct {
	// aside has, for each inode that was synced, its contents then, and a link that keeps
	// its number from going to another file.
	root, aside string
	watchers    sync.WaitGroup

	// mu is held from a call until its answer, so a program never goes on from a sync that was not noted.
	mu sync.Mutex
	// thread is the latest to have touched the folder since the program started, or 0.
	thread uint32
	closed bool
	err    error
}

// New takes two folders on one file system, and creates them.
func New(root, aside string) (*Disk, error) {
	if err := errors.Join(os.MkdirAll(root, 0o700), os.MkdirAll(aside, 0o700)); err != nil {
		return nil, err
	}
	root, err := filepath.EvalSymlinks(root)
	if err == nil {
		root, err = filepath.Abs(root)
	}
	return &Disk{root: root, aside: aside}, err
}

// Close returns once nothing more is written aside.
func (d *Disk) Close() {
	d.mu.Lock()
	d.closed = true
	d.mu.Unlock()
	d.watchers.Wait()
}

func (d *Disk) keptAs(file fs.FileInfo) string {
	return filepath.Join(d.aside, strconv.FormatUint(file.Sys().(*syscall.Stat_t).Ino, 10))
}

// keep notes a file's contents as synced.
func (d *Disk) keep(path string) error { return d.keepAs(path, path) }

func (d *Disk) keepAs(path, contentsPath string) error {
	file, err := os.Stat(path)
	if err != nil || !file.Mode().IsRegular() {
		return ignoreAbsence(err)
	}
	contents, err := os.ReadFile(contentsPath)
	if err != nil {
		return ignoreAbsence(err)
	}
	if err := unix.Linkat(unix.AT_FDCWD, path, unix.AT_FDCWD, d.keptAs(file)+".pin", unix.AT_SYMLINK_FOLLOW); err != nil && !errors.Is(err, fs.ErrExist) {
		return ignoreAbsence(err)
	}
	return os.WriteFile(d.keptAs(file), contents, 0o600)
}

// A running program may remove a file at any time.
func ignoreAbsence(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// holds takes the link to an open file that /proc has.
func (d *Disk) holds(descriptor string) bool {
	path, _ := os.Readlink(descriptor)
	return strings.HasPrefix(path, d.root+"/")
}

func writesThrough(descriptor string) bool {
	info, _ := os.ReadFile(strings.Replace(descriptor, "/fd/", "/fdinfo/", 1))
	var position int64
	var flags int
	_, _ = fmt.Sscanf(string(info), "pos: %d\nflags: %o", &position, &flags)
	return flags&unix.O_DSYNC != 0
}

// replace comes before a rename.
func (d *Disk) replace(from, to string) error {
	replacement, unmoved := os.Stat(from)
	replaced, vacant := os.Stat(to)
	if unmoved != nil || vacant != nil {
		return nil //nolint:nilerr // Nothing is replaced.
	}
	if _, err := os.Stat(d.keptAs(replacement)); err == nil {
		return nil
	}
	return d.keepAs(from, d.keptAs(replaced))
}

func (d *Disk) eachFile(visit func(path string) error) error {
	return filepath.WalkDir(d.root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return ignoreAbsence(err)
		}
		return visit(path)
	})
}

// WriteBack syncs every file, as the system does in its own time.
func (d *Disk) WriteBack() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.eachFile(d.keep)
}

// CutPower has the program killed, and puts back what it had synced.
func (d *Disk) CutPower(kill func() error) (loss Loss, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var open []*os.File
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", d.thread))
	for _, descriptor := range descriptors {
		if d.holds(descriptor) && writesThrough(descriptor) {
			if file, err := os.Open(descriptor); err == nil {
				open = append(open, file)
			}
		}
	}
	err = kill()
	for _, file := range open {
		err = errors.Join(err, d.keep(fmt.Sprint("/proc/self/fd/", file.Fd())), file.Close())
	}
	if d.thread == 0 {
		err = cmp.Or(err, ErrUnwatched)
	}
	if err = cmp.Or(err, d.err); err != nil {
		return loss, err
	}
	err = d.eachFile(func(path string) error { return d.restore(path, &loss) })
	return loss, err
}

func (d *Disk) restore(path string, loss *Loss) error {
	file, err := os.Stat(path)
	if err != nil {
		return err
	}
	synced, err := os.ReadFile(d.keptAs(file))
	written, unreadable := os.ReadFile(path)
	if err = cmp.Or(ignoreAbsence(err), unreadable); err != nil || bytes.Equal(synced, written) {
		return err
	}
	loss.Files, loss.Bytes = loss.Files+1, loss.Bytes+int64(max(len(written)-len(synced), 0))
	return os.WriteFile(path, synced, file.Mode())
}
