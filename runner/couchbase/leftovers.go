package couchbase

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
	"github.com/conform/conform/runner/target"
)

// Leftovers implements target.Cleaner.
func (t *live) Leftovers(ctx context.Context) ([]target.Leftover, error) {
	if err := t.connect(ctx); err != nil {
		return nil, err
	}
	return t.find(ctx, func(string) bool { return true })
}

// sweep removes all that is left of this run. It goes by the clusters' own
// lists, so it also finds what was created by a request that seemed to fail.
func (t *live) sweep() error {
	if !t.names.used() {
		return nil
	}
	ctx, limit, wasLost := t.watch.alive, removalLimit, t.watch.lost() != nil
	if wasLost {
		ctx, limit = t.watch.grace, lostRemovalLimit
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	leftovers, err := t.find(ctx, func(prefix string) bool { return prefix == t.names.prefix })
	for _, leftover := range leftovers {
		if failure := leftover.Remove(ctx); failure != nil {
			err = errors.Join(err, fmt.Errorf("could not remove the %s: %w", leftover.What, failure))
		}
	}
	if err == nil {
		return nil
	}
	advice := fmt.Errorf("things named %s-* may be left; to remove them, run: %s",
		t.names.prefix, text.Command(append([]string{"conform", "clean", "--target", t.Name()}, t.accessFlags()...)...))
	if wasLost {
		return advice
	}
	return errors.Join(cmp.Or(context.Cause(ctx), err), advice)
}

// finder gathers leftovers by kind, in the order of their removal. Alternate
// addresses come first, since they alone can disturb others.
type finder struct {
	ofRun                                      func(prefix string) bool
	detours, replications, buckets, references []target.Leftover
}

// find lists what it can even if a cluster fails to answer.
func (t *live) find(ctx context.Context, ofRun func(prefix string) bool) (_ []target.Leftover, err error) {
	f := &finder{ofRun: ofRun}
	for _, c := range t.distinctClusters() {
		err = errors.Join(err, cmp.Or(f.findBuckets(ctx, c), f.findReplications(ctx, c), f.findReferences(ctx, c)))
	}
	return slices.Concat(f.detours, f.replications, f.buckets, f.references), err
}

// is reports whether a name is that of a wanted run's thing in one of some roles.
func (f *finder) is(name string, roles ...string) bool {
	prefix, role := parseName(name)
	return slices.Contains(roles, role) && f.ofRun(prefix)
}

func (f *finder) findBuckets(ctx context.Context, c *cluster.Cluster) error {
	names, err := c.BucketNames(ctx)
	for _, name := range slices.Sorted(slices.Values(names)) {
		switch {
		case f.is(name, undoRole):
			f.detours = append(f.detours, target.Leftover{
				What:   "proxy's alternate addresses, with their record in bucket " + name,
				Remove: func(ctx context.Context) error { return undoDetours(ctx, c, name) },
			})
		case f.is(name, dcpRole, framesRole, sourceRole, targetRole):
			f.buckets = append(f.buckets, target.Leftover{
				What:   "bucket " + name,
				Remove: func(ctx context.Context) error { return c.DeleteBucket(ctx, name) },
			})
		}
	}
	return err
}

func (f *finder) findReplications(ctx context.Context, c *cluster.Cluster) error {
	all, err := c.Replications(ctx)
	for _, r := range slices.SortedFunc(slices.Values(all), func(a, b cluster.Replication) int { return cmp.Compare(a.Source, b.Source) }) {
		if f.is(r.Source, sourceRole, targetRole) && f.is(r.Target, sourceRole, targetRole) {
			f.replications = append(f.replications, target.Leftover{
				What:   "replication from " + r.Source + " to " + r.Target,
				Remove: func(ctx context.Context) error { return c.DeleteReplication(ctx, r) },
			})
		}
	}
	return err
}

func (f *finder) findReferences(ctx context.Context, c *cluster.Cluster) error {
	references, err := c.References(ctx)
	for _, reference := range references {
		if f.is(reference.Name, referenceRole) {
			f.references = append(f.references, target.Leftover{
				What:   "remote reference " + reference.Name,
				Remove: func(ctx context.Context) error { return c.DeleteReference(ctx, reference.Name) },
			})
		}
	}
	return err
}
