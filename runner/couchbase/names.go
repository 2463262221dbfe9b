package couchbase

import (
	"fmt"
	"regexp"
	"sync/atomic"

	"github.com/conform/conform/internal/runid"
)

// The roles of what a run creates, which are part of its name.
const (
	dcpRole       = "dcp"
	sourceRole    = "source"
	targetRole    = "target"
	referenceRole = "remote"
	framesRole    = "frames"
	undoRole      = "undo"
)

const namePrefix = "conform-"

// kitName matches all that the kit names.
var kitName = regexp.MustCompile(`^(conform-[0-9a-f]{12})-(dcp|frames|source|target|remote|undo)-[1-9][0-9]*$`)

// names hands out the names of one run.
type names struct {
	prefix string
	count  atomic.Int64
}

func newNames() *names { return &names{prefix: namePrefix + runid.Hex.New()} }

func (n *names) next(role string) string {
	return fmt.Sprintf("%s-%s-%d", n.prefix, role, n.count.Add(1))
}

// used reports whether the run may have created anything.
func (n *names) used() bool { return n.count.Load() > 0 }

// parseName returns nothing for a name that is not the kit's.
func parseName(name string) (prefix, role string) {
	if parts := kitName.FindStringSubmatch(name); parts != nil {
		return parts[1], parts[2]
	}
	return "", ""
}
