//go:build unix

package child

import (
	"os"
	"syscall"
)

// Signals go to the group, since the program may be a script around the server.

func killGroup(p *os.Process) { _ = syscall.Kill(-p.Pid, syscall.SIGKILL) }

func terminateGroup(p *os.Process) { _ = syscall.Kill(-p.Pid, syscall.SIGTERM) }
