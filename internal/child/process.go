// Package child runs the programs under test, and gives them loopback ports.
package child

import (
	"os"
	"os/exec"
	"runtime"
	"time"
)

// Process is a child, with all that it starts in turn.
type Process struct {
	// Output is the end of what it printed.
	Output Output

	command *exec.Cmd
	// exited is closed once result is set.
	exited chan struct{}
	result error
}

// Start runs a command so that it cannot outlive the kit on Linux. Its output
// is kept without the secrets.
func Start(command *exec.Cmd, secrets ...string) (*Process, error) {
	p := &Process{Output: Output{secrets: secrets}, command: command, exited: make(chan struct{})}
	command.Stdout, command.Stderr = &p.Output, &p.Output
	command.SysProcAttr, command.WaitDelay = childAttributes(), time.Second
	started := make(chan error)
	go func() {
		// Linux kills the child when the thread that started it ends, so that
		// thread is kept for as long as the child runs.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := command.Start()
		if started <- err; err != nil {
			return
		}
		p.result = command.Wait()
		killGroup(command.Process)
		close(p.exited)
	}()
	return p, <-started
}

// Exited is closed when the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Wait returns when the process has ended, with an error unless its status is 0.
func (p *Process) Wait() error {
	<-p.exited
	return p.result
}

// Status waits for the end, and says how it came: "exit status 1".
func (p *Process) Status() string {
	<-p.exited
	return p.command.ProcessState.String()
}

// Kill ends the process with no chance to save anything. It does not wait.
func (p *Process) Kill() { p.signal(killGroup) }

// Terminate asks for a clean shutdown. It does not wait.
func (p *Process) Terminate() { p.signal(terminateGroup) }

// The id of a process that has ended may be another's by now.
func (p *Process) signal(send func(*os.Process)) {
	select {
	case <-p.exited:
	default:
		send(p.command.Process)
	}
}
