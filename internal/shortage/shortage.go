// Package shortage knows the words in which systems and servers say that the
// machine has run out of something.
package shortage

import (
	"slices"
	"strings"
)

var phrases = []string{
	"no space left", "not enough space", "disk quota exceeded", "file too large", "out of space",
	"out of memory", "cannot allocate memory", "bad_alloc",
	"too many open files", "pthread_create failed", "failed to create new os thread",
	// Couchbase, of a bucket and of a write for which it has no room.
	"quota specified is too large", ": no-memory",
	// A nats-server that has used up its own allowance.
	"resources, will be disabled", "resource limits exceeded for server",
}

// Named reports whether a message tells of one.
func Named(message string) bool {
	message = strings.ToLower(message)
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(message, phrase) })
}
