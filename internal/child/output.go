package child

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"github.com/conform/conform/internal/secret"
	"github.com/conform/conform/internal/text"
)

const (
	longestLine = 400
	keptLines   = 6
	silence     = "it printed nothing"
)

// Output keeps the little of a process's output that explains its end.
type Output struct {
	secrets []string

	mu sync.Mutex
	// fatal is the first line that tells of a crash.
	fatal      string
	last       []string
	unfinished string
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
		if o.fatal == "" && (strings.HasPrefix(line, "panic:") || strings.HasPrefix(line, "fatal error:") || strings.Contains(line, "[FTL]")) {
			o.fatal = line
		}
	}
	return len(data), nil
}

// Gist is the one line that says most.
func (o *Output) Gist() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	lines := o.lines()
	return cmp.Or(o.fatal, lines[len(lines)-1])
}

// Tail is the last few lines, each indented on a line of its own, to follow a
// colon. A line that tells of a crash is among them, however early it came.
func (o *Output) Tail() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	lines := o.lines()
	if o.fatal != "" && !slices.Contains(lines, o.fatal) {
		lines = slices.Concat([]string{o.fatal, "..."}, lines)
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
