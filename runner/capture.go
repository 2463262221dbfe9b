package runner

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"sync"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/pcap"
	"github.com/conform/conform/internal/text"
)

const capturesFolder = "captures"

// captures spills each case's full traffic to disk while it runs, and keeps
// that of the cases which fail. With no folder it does nothing.
type captures struct {
	dir, target string
	scenarios   []*conformance.Scenario

	mu     sync.Mutex
	open   map[int]*capture
	failed error
}

type capture struct {
	file   *os.File
	writer *pcap.Writer
}

func newCaptures(dir, target string, scenarios []*conformance.Scenario) *captures {
	return &captures{dir: dir, target: target, scenarios: scenarios, open: map[int]*capture{}}
}

// trace gives all attempts at a scenario the same file.
func (c *captures) trace(index int) func(conformance.Frame) {
	if c.dir == "" {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open[index] == nil {
		file, err := os.CreateTemp(c.dir, ".capture-*")
		if err != nil {
			c.failed = err
			return nil
		}
		c.open[index] = &capture{file, pcap.NewWriter(file, c.scenarios[index].Protocol.Port)}
	}
	writer := c.open[index].writer
	return func(frame conformance.Frame) {
		c.mu.Lock()
		defer c.mu.Unlock()
		writer.Record(frame)
	}
}

var unsafeInFileName = regexp.MustCompile(`[^A-Za-z0-9.]+`)

// finish returns the path of a kept capture, relative to the folder.
func (c *captures) finish(index int, keep bool) string {
	const longestStem = 150
	c.mu.Lock()
	defer c.mu.Unlock()
	spilled := c.open[index]
	if spilled == nil {
		return ""
	}
	delete(c.open, index)
	defer func() { _ = os.Remove(spilled.file.Name()) }()
	err := errors.Join(spilled.writer.Flush(), spilled.file.Close())
	if !keep {
		return ""
	}
	stem := unsafeInFileName.ReplaceAllString(text.Clip(c.target+"-"+c.scenarios[index].Name, longestStem), "-")
	name := path.Join(capturesFolder, fmt.Sprintf("%s-%d.pcap", stem, index+1))
	err = errors.Join(err, os.MkdirAll(filepath.Join(c.dir, capturesFolder), 0o777), os.Chmod(spilled.file.Name(), 0o644))
	if err == nil {
		err = os.Rename(spilled.file.Name(), filepath.Join(c.dir, name))
	}
	if err != nil {
		c.failed = err
		return ""
	}
	return name
}

func (c *captures) err() error {
	if c.failed == nil {
		return nil
	}
	return fmt.Errorf("saving traffic: %w", c.failed)
}
