// Package bucket is the reference Couchbase data service: a cluster of nodes
// and buckets that speaks the key-value commands and produces DCP.
//
// Persistence and replication are instant, so the copies of a vbucket share
// their data. Background work runs one task per Step, which lets a caller order
// any race.
package bucket

import (
	"cmp"
	"crypto/md5"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/knobs"
)

// Options set up a cluster. The zero value is one node of the newest version.
type Options struct {
	// Name tells clusters apart: every UUID is derived from it.
	Name  string
	Nodes int
	// Version withholds the features that a release did not have.
	Version Version
	// Users may log in. By default there is one, Administrator.
	Users []User
	// Warmup is how long a new bucket refuses data commands.
	Warmup time.Duration
	// LandRaces makes every backfill report completion only after its last
	// item was sent, the rarer of two legal orders.
	LandRaces bool
	// SystemScope starts each bucket with the scope that a real one has had
	// since 7.6, whose events take the first three seqnos.
	SystemScope bool
}

// Cluster is a wire.Core.
type Cluster struct {
	now      func() time.Time
	knobs    *knobs.Knobs
	options  Options
	uuid     string
	revision uint64
	nodes    []*Node
	buckets  []*Bucket
	accounts []*account
	buffered wire.Budget

	tasks queue[*stream]
	// alarm is no later than the first timer, and zero when there is none.
	alarm time.Time

	// Whether it is eager is chosen when the first producer opens.
	eager, paceChosen bool
}

// NewCluster returns a cluster with no buckets.
func NewCluster(now func() time.Time, k *knobs.Knobs, options Options) *Cluster {
	options.Version = cmp.Or(options.Version, Newest)
	c := &Cluster{now: now, knobs: k, options: options, uuid: deriveUUID(options.Name), revision: 1, buffered: wire.Budget{Limit: maxBufferedBytes}}
	for index := range max(1, options.Nodes) {
		c.nodes = append(c.nodes, &Node{cluster: c, index: index})
	}
	if len(options.Users) == 0 {
		options.Users = []User{{Name: Administrator, Password: DefaultPassword, Privileges: AllPrivileges}}
	}
	for _, user := range options.Users {
		c.accounts = append(c.accounts, &account{User: user})
	}
	return c
}

func deriveUUID(from string) string {
	sum := md5.Sum([]byte(from))
	return hex.EncodeToString(sum[:])
}

// UUID returns 32 hex digits.
func (c *Cluster) UUID() string { return c.uuid }

// Version returns the release that the cluster imitates.
func (c *Cluster) Version() Version { return c.options.Version }

// Revision rises with every change of topology, buckets, manifests or settings.
func (c *Cluster) Revision() uint64 { return c.revision }

// Nodes returns every node, the failed ones too.
func (c *Cluster) Nodes() []*Node { return c.nodes }

// Node returns a node by its index, which starts at 0.
func (c *Cluster) Node(index int) *Node { return c.nodes[index] }

// Buckets returns the buckets in order of creation.
func (c *Cluster) Buckets() []*Bucket { return c.buckets }

// Bucket returns a bucket by name, or nil.
func (c *Cluster) Bucket(name string) *Bucket {
	for _, b := range c.buckets {
		if b.spec.Name == name {
			return b
		}
	}
	return nil
}

// CreateBucket spreads a new bucket over the nodes that are up.
func (c *Cluster) CreateBucket(spec Spec) (*Bucket, error) {
	if c.Bucket(spec.Name) != nil {
		return nil, fmt.Errorf("bucket %q %w", spec.Name, errExists)
	}
	c.revision++
	b := newBucket(c, spec)
	c.buckets = append(c.buckets, b)
	return b, nil
}

// DeleteBucket removes a bucket and hangs up on its clients.
func (c *Cluster) DeleteBucket(b *Bucket) {
	c.revision++
	c.buckets = without(c.buckets, b)
	for _, s := range c.sessions() {
		if s.bucket == b {
			s.Hangup()
		}
	}
}

// FailOver takes a node out for good. Each vbucket that it owned passes to its
// first replica, with no writes lost, or is left without an owner.
func (c *Cluster) FailOver(index int) {
	node := c.nodes[index]
	node.Disconnect()
	for _, b := range c.buckets {
		for id := range uint16(len(b.vbuckets)) {
			if b.Owner(id) == index {
				b.Failover(id, 0)
			}
		}
	}
	node.failed = true
	c.revision++
}

func (c *Cluster) sessions() []*session {
	var all []*session
	for _, node := range c.nodes {
		all = append(all, node.sessions...)
	}
	return all
}

// Step implements wire.Core.
func (c *Cluster) Step() bool {
	if !c.alarm.IsZero() && !c.now().Before(c.alarm) {
		c.runTimers()
		return true
	}
	st, ok := c.tasks.pop()
	if ok {
		st.work()
		st.producer.pushAhead()
	}
	return ok
}

// NextTimer implements wire.Core.
func (c *Cluster) NextTimer() (time.Time, bool) {
	if c.tasks.len() > 0 {
		return c.now(), true
	}
	return c.alarm, !c.alarm.IsZero()
}

// sometimes takes a legal freedom one time in n, and never without a seed.
func (c *Cluster) sometimes(n int) bool { return c.knobs.Choose(n) == 1 }

// without returns a copy, so that a loop over the original is not disturbed.
func without[T comparable](list []T, gone T) []T {
	return slices.DeleteFunc(slices.Clone(list), func(t T) bool { return t == gone })
}
