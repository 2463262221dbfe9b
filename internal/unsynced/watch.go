//go:build linux && (amd64 || arm64)

package unsynced

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// call and answer are the kernel's seccomp_notif and seccomp_notif_resp.
type (
	call struct {
		id        uint64
		thread, _ uint32
		number    int32
		_         uint32
		_         uint64
		arguments [6]uint64
	}
	answer struct {
		id    uint64
		_     int64
		_     int32
		flags uint32
	}
)

// Unavailable returns nil if programs can be watched on this system.
func Unavailable() error { return probe() }

var probe = sync.OnceValue(func() error {
	var system unix.Utsname
	var major, minor int
	_ = unix.Uname(&system)
	if _, _ = fmt.Sscanf(unix.ByteSliceToString(system.Release[:]), "%d.%d", &major, &minor); major < 5 || major == 5 && minor < 8 {
		return errors.New("that takes Linux 5.8 or later")
	}
	command := &exec.Cmd{Path: onlyProbe, Args: []string{"probe"}}
	hold, err := command.StdinPipe()
	if err != nil {
		return err
	}
	listener, err := startFiltered(command, command.Start)
	if err == nil {
		var memory *os.File
		if memory, err = os.Open(fmt.Sprintf("/proc/%d/mem", command.Process.Pid)); err == nil {
			err = memory.Close()
		}
		_ = unix.Close(listener)
	}
	_, _ = hold.Close(), command.Wait()
	return err
})

// Watch has a command started so that its syncs, and those of its children, are noted.
func (d *Disk) Watch(command *exec.Cmd, start func() error) error {
	listener, err := startFiltered(command, start)
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.thread = 0
	d.watchers.Go(func() {
		defer func() { _ = unix.Close(listener) }()
		for d.serve(listener) {
		}
	})
	return nil
}

// serve answers one call, and reports whether there may be more.
func (d *Disk) serve(listener int) bool {
	const milliseconds = 500
	polled := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
	_, _ = unix.Poll(polled, milliseconds)
	d.mu.Lock()
	defer d.mu.Unlock()
	var c call
	// Receiving fails if the caller has been killed or interrupted meanwhile.
	if polled[0].Revents&unix.POLLIN != 0 && !d.closed && control(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, &c) {
		d.err = cmp.Or(d.err, d.note(&c))
		control(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &answer{id: c.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE})
	}
	return !d.closed && polled[0].Revents&unix.POLLHUP == 0
}

func control[T any](listener int, request uintptr, argument *T) bool {
	for {
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(listener), request, uintptr(unsafe.Pointer(argument))) //nolint:gosec // The kernel's interface.
		if errno != unix.EINTR {
			return errno == 0
		}
	}
}

func (d *Disk) note(c *call) error {
	switch descriptor := c.descriptor(0); c.number {
	case unix.SYS_SYNC, unix.SYS_SYNCFS:
		return d.eachFile(d.keep)
	case unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2:
		return d.replace(c.path(0), c.path(2))
	default:
		if !d.holds(descriptor) {
			return nil
		}
		if d.thread = c.thread; c.number == unix.SYS_CLOSE && !writesThrough(descriptor) {
			return nil
		}
		return d.keep(descriptor)
	}
}

func (c *call) descriptor(argument int) string {
	if number := int32(c.arguments[argument]); number != unix.AT_FDCWD {
		return fmt.Sprintf("/proc/%d/fd/%d", c.thread, number)
	}
	return fmt.Sprintf("/proc/%d/cwd", c.thread)
}

// path reads an argument that is a folder, and the next one, which is a name from there.
func (c *call) path(argument int) string {
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", c.thread))
	if err != nil {
		return ""
	}
	defer func() { _ = memory.Close() }()
	name := make([]byte, unix.PathMax)
	// The read ends early at the end of a mapping.
	_, _ = memory.ReadAt(name, int64(c.arguments[argument+1]))
	if name, _, _ = bytes.Cut(name, []byte{0}); filepath.IsAbs(string(name)) {
		return string(name)
	}
	return c.descriptor(argument) + "/" + string(name)
}
