package child

import (
	"slices"
	"strings"
	"sync"

	"github.com/conform/conform/internal/secret"
	"github.com/conform/conform/internal/shortage"
	"github.com/conform/conform/internal/text"
)

const (
	longestLine = 400
	keptLines   = 6
	// reportLines of a Go panic reach four calls up its stack.
	reportLines = 11
	// longestLog is what Log goes back at least, and half of the most.
	longestLog = 512 << 10
	silence    = "it printed nothing"
)

// Output keeps the little of a process's output that explains its end.
type Output struct {
	secrets []string

	mu sync.Mutex
	// report starts at the first line that tells of a crash.
	report []string
	// shortage is the first line that tells of one, and sets starved.
	shortage   string
	starved    latch
	last       []string
	unfinished string
	log        []byte
}

func (o *Output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for piece := range strings.Lines(string(data)) {
		if o.unfinished = text.Clip(o.unfinished+piece, longestLine); !strings.HasSuffix(piece, "\n") {
			break
		}
		line := secret.Hide(strings.TrimSpace(o.unfinished), o.secrets...)
		if o.unfinished = ""; line == "" {
			continue
		}
		o.last = append(o.last[max(len(o.last)+1-keptLines, 0):], line)
		o.heed(line)
		if o.log = append(append(o.log, line...), '\n'); len(o.log) > 2*longestLog {
			o.log = append([]byte("..."), o.log[len(o.log)-longestLog:]...)
		}
	}
	return len(data), nil
}

func (o *Output) heed(line string) {
	switch {
	case isPanic(line) && !slices.ContainsFunc(o.report, isPanic), o.report == nil && isFatal(line):
		o.report = []string{line}
	case o.report != nil && len(o.report) < reportLines:
		o.report = append(o.report, line)
	}
	if o.shortage == "" && shortage.Named(line) {
		o.shortage = line
		o.starved.set()
	}
}

func isPanic(line string) bool {
	return strings.HasPrefix(line, "panic:") || strings.HasPrefix(line, "fatal error:")
}

// Beside a panic, these are how Go, C++, nats-server and memcached start to die.
var fatalWords = []string{"runtime/cgo: ", "SIGQUIT: ", "SIGABRT: ", "SIGSEGV: ", "terminate called", "[FTL]", "CRITICAL "}

func isFatal(line string) bool {
	return slices.ContainsFunc(fatalWords, func(word string) bool { return strings.Contains(line, word) })
}

// Starved is closed once the program has said that it ran out of something.
func (o *Output) Starved() <-chan struct{} { return o.starved.done }

// Shortage is the line in which it did, or "".
func (o *Output) Shortage() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.shortage
}

func (o *Output) lastWords() (lines []string, panicked bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.report == nil {
		return o.lines(), false
	}
	return o.report, isPanic(o.report[0])
}

// Log is all the lines so far, or the end of very many.
func (o *Output) Log() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return string(o.log)
}

// Gist is the one line that says most.
func (o *Output) Gist() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.report != nil {
		// C++ prints an exception's text after its first words of dying.
		return o.report[max(0, slices.IndexFunc(o.report, func(line string) bool { return strings.Contains(line, "what():") }))]
	}
	lines := o.lines()
	return lines[len(lines)-1]
}

// Tail is the last few lines, each indented on a line of its own, to follow a
// colon. A line that tells of a crash is among them, however early it came.
func (o *Output) Tail() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	lines := o.lines()
	if o.report != nil && !slices.Contains(lines, o.report[0]) {
		lines = slices.Concat([]string{o.report[0], "..."}, lines)
	}
	const indent = "\n    "
	return indent + strings.Join(lines, indent)
}

func (o *Output) lines() []string {
	switch {
	case o.unfinished != "":
		return append(slices.Clip(o.last), secret.Hide(o.unfinished, o.secrets...))
	case o.last == nil:
		return []string{silence}
	}
	return o.last
}
