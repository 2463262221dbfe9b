// Package unsynced takes from a folder what a power loss would: all that a program has
// written there and not synced. It needs no root and no mount, and any program will do,
// since the kernel is asked to hold each sync, close and rename until it has been noted.
//
// Contents last once they are synced, or written through O_SYNC. Names last at once, as
// on a journalling file system, but a file that took another's name before it was
// synced gets that one's contents back.
package unsynced

import "errors"

// ErrUnwatched says that the program was never seen to use the folder, so that its syncs may have been missed.
var ErrUnwatched = errors.New("no process under watch has used the store")

// Loss is what a power loss took.
type Loss struct {
	Files int
	// Bytes is how much shorter they became.
	Bytes int64
}
