// Package child runs the programs under test, and gives them loopback ports.
package child

import (
	"io"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// drainPause spares a program that has left nothing behind the search for it.
	drainPause = 20 * time.Millisecond
	// strayLimit is how long what it has left gets to die of a kill.
	strayLimit = 5 * time.Second
)

// Process is a child, with all that it starts in turn. Those inherit the pipe
// that takes its output, so the end of that pipe is the end of them all.
type Process struct {
	// Output is the end of what it printed.
	Output Output

	command *exec.Cmd
	pipe    *os.File
	// reaped is the end of the child itself, which sets result, and drained that of the pipe.
	reaped, drained, exited latch
	terminating, killing    latch
	result                  error
	// outlived says that the child went first, unasked and content, as a launcher does.
	outlived bool
	// dismissed says that the kit asked for the end.
	dismissed atomic.Bool
}

// latch is something that happens once.
type latch struct {
	done chan struct{}
	set  func()
}

func newLatch() latch {
	done := make(chan struct{})
	return latch{done, sync.OnceFunc(func() { close(done) })}
}

func (l latch) isSet() bool {
	select {
	case <-l.done:
		return true
	default:
		return false
	}
}

func (l latch) within(limit time.Duration) bool {
	select {
	case <-l.done:
		return true
	case <-time.After(limit):
		return l.isSet()
	}
}

// Start runs a command so that it cannot outlive the kit on Linux. Its output
// is kept without the secrets, and takes the place of its first extra file.
func Start(command *exec.Cmd, secrets ...string) (*Process, error) {
	ours, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	p := &Process{command: command, pipe: ours, reaped: newLatch(), drained: newLatch(), exited: newLatch(), terminating: newLatch(), killing: newLatch()}
	p.Output.secrets, p.Output.starved = secrets, newLatch()
	command.Stdout, command.Stderr, command.SysProcAttr = theirs, theirs, childAttributes()
	if runtime.GOOS != "windows" {
		// A script that sends the server's output elsewhere still passes this on.
		command.ExtraFiles = append([]*os.File{theirs}, command.ExtraFiles[min(len(command.ExtraFiles), 1):]...)
	}
	go func() {
		_, _ = io.Copy(&p.Output, ours)
		p.drained.set()
	}()
	started := make(chan error)
	go func() {
		// Linux kills the child when the thread that started it ends, so that
		// thread is kept for as long as the child runs.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer p.exited.set()
		defer func() { _ = ours.Close() }()
		err := command.Start()
		_ = theirs.Close()
		if started <- err; err == nil {
			p.result = command.Wait()
			p.awaitTheRest()
		}
	}()
	return p, <-started
}

// awaitTheRest follows the child's own end. A script may have left the server
// running, in any process group.
func (p *Process) awaitTheRest() {
	alone, asked := p.drained.within(drainPause), p.terminating.isSet()
	if alone || p.result != nil && !asked {
		p.signal(p.killing, syscall.SIGKILL)
	}
	p.reaped.set()
	for terminating := p.terminating.done; !alone; terminating = nil {
		p.outlived = p.outlived || !asked && !p.killing.isSet()
		select {
		case <-p.drained.done:
			return
		case <-terminating:
			signalEach(holdersOf(p.pipe), syscall.SIGTERM)
		case <-p.killing.done:
			// Each round finds those that were forked during the last.
			for waited := time.Duration(0); waited < strayLimit && !p.drained.isSet(); waited += 5 * drainPause {
				signalEach(holdersOf(p.pipe), syscall.SIGKILL)
				p.drained.within(5 * drainPause)
			}
			return
		}
	}
}

// Exited is closed when the process, and all that it started, has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited.done }

// Wait returns when the process has ended, with an error unless its status is 0.
func (p *Process) Wait() error {
	<-p.exited.done
	return p.result
}

// Status waits for the end, and says how it came: "exit status 1".
func (p *Process) Status() string {
	if <-p.exited.done; p.outlived {
		return "status unknown, since its script had left"
	}
	return p.command.ProcessState.String()
}

// Kill ends the process with no chance to save anything. It does not wait.
func (p *Process) Kill() { p.dismiss(p.killing, syscall.SIGKILL) }

// Terminate asks for a clean shutdown. It does not wait.
func (p *Process) Terminate() { p.dismiss(p.terminating, syscall.SIGTERM) }

// Pause freezes the process until Resume. It can still be killed.
func (p *Process) Pause() { p.signal(newLatch(), pauseSignal) }

// Resume follows Pause.
func (p *Process) Resume() { p.signal(newLatch(), resumeSignal) }

func (p *Process) dismiss(asking latch, signal syscall.Signal) {
	if !p.drained.isSet() {
		p.dismissed.Store(true)
	}
	p.signal(asking, signal)
}

func (p *Process) signal(asking latch, signal syscall.Signal) {
	// The id of a process that ended long ago may be another's by now.
	stale := p.exited.isSet() || p.reaped.isSet() && findsStrays
	var family []int
	if !stale {
		// This comes first, since orphans cannot be traced to their parent.
		family = descendantsOf(p.command.Process.Pid)
	}
	if asking.set(); !stale {
		signalGroup(p.command.Process, signal)
		signalEach(family, signal)
	}
}

func signalEach(ids []int, signal syscall.Signal) {
	for _, id := range ids {
		if process, err := os.FindProcess(id); err == nil {
			_ = process.Signal(signal)
			_ = process.Release()
		}
	}
}
