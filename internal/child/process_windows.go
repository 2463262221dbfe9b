package child

import (
	"os"
	"syscall"
)

func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}

// Scenarios that need a clean shutdown are skipped on Windows.
func signalGroup(p *os.Process, _ syscall.Signal) { _ = p.Kill() }

// So are those that need a pause.
const pauseSignal, resumeSignal = syscall.Signal(0), syscall.Signal(0)
