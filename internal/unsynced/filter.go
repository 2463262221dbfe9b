//go:build linux && (amd64 || arm64)

package unsynced

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Go runs nothing of ours between fork and exec. So this binary is started again, puts
// the filter on itself, hands its listener back through a socket, and becomes the program.
const (
	// programVariable holds the socket's number, a space and the program's path.
	programVariable = "CONFORM_WATCHED_PROGRAM"
	onlyProbe       = "-"
	handOverSeconds = 60
)

var watchedCalls = []uint32{unix.SYS_FSYNC, unix.SYS_FDATASYNC, unix.SYS_SYNC, unix.SYS_SYNCFS, unix.SYS_CLOSE, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2}

// An init function runs on the main thread, which is the one that exec keeps.
func init() {
	var socket int
	order := os.Getenv(programVariable)
	if _, err := fmt.Sscan(order, &socket); err != nil {
		return
	}
	_, program, _ := strings.Cut(order, " ")
	err := errors.Join(os.Unsetenv(programVariable), handOverListener(socket))
	if err == nil && program == onlyProbe {
		_, _ = os.Stdin.Read(make([]byte, 1))
		os.Exit(0)
	}
	if err == nil {
		err = syscall.Exec(program, os.Args, os.Environ()) //nolint:gosec // The parent's order.
	}
	_, _ = unix.Write(socket, []byte(err.Error()))
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

func handOverListener(socket int) error {
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
	for i, number := range watchedCalls {
		filter = append(filter, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ, K: number, Jt: uint8(len(watchedCalls) - i)})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW}, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_USER_NOTIF})
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(program))) //nolint:gosec // The kernel's interface.
	if errno != 0 {
		return errno
	}
	unix.CloseOnExec(socket)
	return unix.Sendmsg(socket, []byte{0}, unix.UnixRights(int(listener)), nil, 0)
}

// startFiltered returns the descriptor on which the kernel tells of the command's calls.
func startFiltered(command *exec.Cmd, start func() error) (listener int, err error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Close(ends[0]) }()
	theirs := os.NewFile(uintptr(ends[1]), "socket")
	// A child's third descriptor is kept for its output.
	command.ExtraFiles = []*os.File{nil, theirs}
	command.Env, command.Path = append(command.Environ(), programVariable+"=4 "+command.Path), self
	if err := cmp.Or(start(), theirs.Close(), unix.SetsockoptTimeval(ends[0], unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: handOverSeconds})); err != nil {
		return 0, err
	}
	words, rights := make([]byte, 200), make([]byte, unix.CmsgSpace(4))
	var n, m int
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		n, m, _, _, err = unix.Recvmsg(ends[0], words, rights, unix.MSG_CMSG_CLOEXEC)
	}
	if err == nil && m > 0 {
		messages, _ := unix.ParseSocketControlMessage(rights[:m])
		if descriptors, _ := unix.ParseUnixRights(&messages[0]); len(descriptors) == 1 {
			return descriptors[0], nil
		}
	}
	return 0, fmt.Errorf("this system does not let a process watch its child's syncs through seccomp: %w", cmp.Or(err, errors.New(string(words[:max(n, 0)]))))
}
