package main

import (
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/conform/conform/internal/text"
)

const (
	redrawEvery = 100 * time.Millisecond
	logEvery    = 10 * time.Second
)

// status is the live progress line. On a terminal it is redrawn in place; in a
// log it is printed now and then.
type status struct {
	to      io.Writer
	width   int
	started time.Time
	stop    chan struct{}
	stopped chan struct{}

	mu   sync.Mutex
	text string
}

func startStatus(to io.Writer) *status {
	s := &status{to: to, width: terminalWidth(to), started: time.Now(), stop: make(chan struct{}), stopped: make(chan struct{})}
	interval := logEvery
	if s.width > 0 {
		interval = redrawEvery
	}
	go func() {
		defer close(s.stopped)
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				s.draw()
			case <-s.stop:
				return
			}
		}
	}()
	return s
}

// set replaces the line. It is cheap, and safe to call from any goroutine.
func (s *status) set(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.text = text
}

// interrupt lets write print whole lines without the status getting between.
func (s *status) interrupt(write func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.width > 0 {
		fmt.Fprint(s.to, "\r\x1b[K")
	}
	write()
}

func (s *status) draw() {
	s.interrupt(func() {
		line := fmt.Sprintf("[%s] %s", time.Since(s.started).Truncate(time.Second), text.Printable(s.text))
		if s.width == 0 {
			fmt.Fprintln(s.to, line)
		} else {
			fmt.Fprint(s.to, text.Clip(line, max(s.width-2, 1)))
		}
	})
}

func (s *status) close() {
	close(s.stop)
	<-s.stopped
	s.interrupt(func() {})
}
