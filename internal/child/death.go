package child

import (
	"slices"
	"strings"
	"syscall"

	"github.com/conform/conform/internal/shortage"
)

// Death is an end of a process that the kit did not ask for.
type Death struct {
	// Status is as Process.Status has it.
	Status string
	// Lines are the first of its report of a crash, or else its last.
	Lines []string
	// Crashed says that the program ended itself, and not for lack of anything.
	// Otherwise Killed may say that a signal came from outside, as it does from
	// the out-of-memory killer.
	Crashed, Killed bool
}

var (
	// faultSignals are those that a program brings on itself.
	faultSignals = []syscall.Signal{syscall.SIGSEGV, syscall.SIGABRT, syscall.SIGILL, syscall.SIGFPE, syscall.SIGTRAP, syscall.SIGBUS}
	// signalEchoes are how a Go program, a nats-server and a shell tell of any other.
	signalEchoes = []string{"SIGQUIT: quit", "Initiating Shutdown", "Server Exiting", "Killed", "Terminated"}
)

const (
	// A shell adds this to the number of the signal that ended its child.
	shellSignalBase = 128
	lastSignal      = 64
	// timeoutStatus is that of timeout(1), when it has ended its command.
	timeoutStatus = 124
)

// Death waits for the end, and returns nil if it came as the kit asked.
func (p *Process) Death() *Death {
	<-p.exited.done
	lines, panicked := p.Output.lastWords()
	if p.dismissed.Load() && !panicked {
		return nil
	}
	death := &Death{Status: p.Status(), Lines: lines}
	status, _ := p.command.ProcessState.Sys().(syscall.WaitStatus)
	signal := syscall.Signal(0)
	if code := status.ExitStatus(); status.Signaled() {
		signal = status.Signal()
	} else if code > shellSignalBase && code <= shellSignalBase+lastSignal {
		signal = syscall.Signal(code - shellSignalBase)
	}
	said := func(phrases ...string) bool {
		return slices.ContainsFunc(lines, func(line string) bool {
			return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(line, phrase) })
		})
	}
	switch {
	case slices.ContainsFunc(lines, shortage.Named) || said("address already in use"):
	case panicked || slices.Contains(faultSignals, signal):
		death.Crashed = true
	case signal != 0 || status.ExitStatus() == timeoutStatus || said(signalEchoes...):
		death.Killed = true
	default:
		death.Crashed = p.result != nil
	}
	return death
}
