package runner

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/pcap"
)

// captures spills each case's full traffic to disk while it runs, and keeps
// that of the cases which fail. With no folder it does nothing.
type captures struct {
	dir       string
	scenarios []*conformance.Scenario

	mu     sync.Mutex
	open   map[int]*capture
	failed error
}

type capture struct {
	file   *os.File
	writer *pcap.Writer
}

func newCaptures(dir string, scenarios []*conformance.Scenario) *captures {
	return &captures{dir: dir, scenarios: scenarios, open: map[int]*capture{}}
}

// trace gives all attempts at a scenario the same file.
func (c *captures) trace(index int) func(conformance.Frame) {
	if c.dir == "" {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open[index] == nil {
		file, err := os.CreateTemp(c.dir, "*.pcap")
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
		writer.Record(pcap.Frame(frame))
	}
}

// finish returns the path of a kept capture.
func (c *captures) finish(index int, keep bool) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	spilled := c.open[index]
	if spilled == nil {
		return ""
	}
	delete(c.open, index)
	err := errors.Join(spilled.writer.Flush(), spilled.file.Close())
	if keep && err == nil {
		return spilled.file.Name()
	}
	if keep {
		c.failed = err
	}
	_ = os.Remove(spilled.file.Name())
	return ""
}

func (c *captures) err() error {
	if c.failed == nil {
		return nil
	}
	return fmt.Errorf("saving traffic: %w", c.failed)
}
