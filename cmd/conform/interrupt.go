package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/conform/conform/internal/grace"
)

// Within signalEcho, a signal is the same one again: timeout(1) sends each to
// its child and then to the group.
const signalEcho = 250 * time.Millisecond

// interruptible returns a context that the first signal ends. The second ends
// its grace, so that the report is written at once, and the third the process.
func interruptible() context.Context {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	running, stop := context.WithCancel(context.Background())
	cleaning, giveUp := context.WithCancelCause(context.Background())
	go func() {
		var last time.Time
		for _, act := range []func(){stop, func() { giveUp(errors.New("cleaning up was interrupted")) }, func() { os.Exit(int(exitInterrupted)) }} {
			for range signals {
				if time.Since(last) > signalEcho {
					break
				}
			}
			last = time.Now()
			act()
		}
	}()
	return grace.With(running, cleaning)
}
