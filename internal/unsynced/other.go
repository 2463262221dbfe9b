//go:build !linux || !(amd64 || arm64)

package unsynced

import (
	"errors"
	"os/exec"
)

var errNeedsLinux = errors.New("that takes Linux, on amd64 or arm64")

// Disk cannot be had on this system.
type Disk struct{}

// Unavailable says why.
func Unavailable() error { return errNeedsLinux }

// New fails.
func New(_, _ string) (*Disk, error) { return nil, errNeedsLinux }

// Watch fails.
func (*Disk) Watch(*exec.Cmd, func() error) error { return errNeedsLinux }

// WriteBack fails.
func (*Disk) WriteBack() error { return errNeedsLinux }

// CutPower fails.
func (*Disk) CutPower(func() error) (Loss, error) { return Loss{}, errNeedsLinux }

// Close does nothing.
func (*Disk) Close() {}
