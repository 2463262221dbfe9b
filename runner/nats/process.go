package nats

import (
	"cmp"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/conform/conform/internal/text"
)

// process is a child, with all that it starts in turn.
type process struct {
	command *exec.Cmd
	output  output
	// exited is closed once result is set.
	exited chan struct{}
	result error
}

func startProcess(command *exec.Cmd) (*process, error) {
	p := &process{command: command, exited: make(chan struct{})}
	command.Stdout, command.Stderr = &p.output, &p.output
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

func (p *process) kill() {
	select {
	case <-p.exited:
	default:
		killGroup(p.command.Process)
	}
}

// output keeps the little of a process's output that explains its end.
type output struct {
	mu sync.Mutex
	// fatal is the first line that tells of a crash, and last the latest of all.
	fatal, last string
	unfinished  string
}

func (o *output) Write(data []byte) (int, error) {
	const longestLine = 400
	o.mu.Lock()
	defer o.mu.Unlock()
	for piece := range strings.Lines(string(data)) {
		if o.unfinished = text.Clip(o.unfinished+piece, longestLine); !strings.HasSuffix(piece, "\n") {
			break
		}
		if line := strings.TrimSpace(o.unfinished); line != "" {
			o.last = line
		}
		o.unfinished = ""
		if o.fatal == "" && (strings.HasPrefix(o.last, "panic:") || strings.HasPrefix(o.last, "fatal error:") || strings.Contains(o.last, "[FTL]")) {
			o.fatal = o.last
		}
	}
	return len(data), nil
}

func (o *output) gist() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return cmp.Or(o.fatal, o.unfinished, o.last, "it printed nothing")
}
