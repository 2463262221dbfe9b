package child

import (
	"os"
	"syscall"
)

func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}

func killGroup(p *os.Process) { _ = p.Kill() }

// Scenarios that need a clean shutdown are skipped on Windows.
func terminateGroup(p *os.Process) { killGroup(p) }
