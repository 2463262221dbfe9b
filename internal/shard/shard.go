// Package shard is the I/N by which several machines split one piece of work.
package shard

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

const maxShards = 10_000

// Shard is part Index of Count, from 1. The zero value is the whole. It is a
// pflag.Value.
type Shard struct{ Index, Count int }

// Set reads I/N. It takes 0/N for N/N, so that schedulers which count from 0
// cover the work too.
func (s *Shard) Set(value string) error {
	indexText, countText, _ := strings.Cut(value, "/")
	index, indexErr := strconv.Atoi(indexText)
	count, countErr := strconv.Atoi(countText)
	if errors.Join(indexErr, countErr) != nil || count < 1 || count > maxShards || index < 0 || index > count {
		return fmt.Errorf("expected I/N with I from 1 to N and N at most %d, such as 2/4", maxShards)
	}
	if index == 0 {
		index = count
	}
	*s = Shard{Index: index, Count: count}
	return nil
}

// String returns I/N, or nothing for the whole.
func (s Shard) String() string {
	if s.Count == 0 {
		return ""
	}
	return fmt.Sprintf("%d/%d", s.Index, s.Count)
}

// Type names the value in help.
func (Shard) Type() string { return "I/N" }

// Holds reports whether item number i, from 0, falls to this shard.
func (s Shard) Holds(i int) bool { return s.Count == 0 || i%s.Count == s.Index-1 }
