//go:build unix

package child

import (
	"os"
	"syscall"
)

// Signals go to the group, since the program may be a script around the server.
func signalGroup(p *os.Process, signal syscall.Signal) { _ = syscall.Kill(-p.Pid, signal) }

const pauseSignal, resumeSignal = syscall.SIGSTOP, syscall.SIGCONT
