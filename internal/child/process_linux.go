package child

import "syscall"

// A group of its own keeps Ctrl-C from reaching the child before the kit has
// decided what to do.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
