package couchbase

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/conform/conform/internal/runid"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
	"github.com/conform/conform/runner/target"
)

// Leftovers implements target.Cleaner.
func (t *live) Leftovers(ctx context.Context) ([]target.Leftover, error) {
	if err := t.connect(ctx); err != nil {
		return nil, err
	}
	earlier, err := t.runsBeforeChecks(ctx)
	t.lookAlikes = nil
	leftovers, unlisted := t.find(ctx, func(kind, name, prefix string) bool {
		ours := runid.Hex.Made(strings.TrimPrefix(prefix, namePrefix)) || earlier[prefix]
		if what := kind + " " + name; !ours && !slices.Contains(t.lookAlikes, what) {
			t.lookAlikes = append(t.lookAlikes, what)
		}
		return ours
	})
	return leftovers, cmp.Or(unlisted, err)
}

// LookAlikes implements target.Discerner.
func (t *live) LookAlikes() []string { return t.lookAlikes }

// runsBeforeChecks knows the runs of the first release, whose ids have no check,
// by their buckets. All have the least quota, and no replica but for XDCR, which
// also leaves a remote reference.
func (t *live) runsBeforeChecks(ctx context.Context) (prefixes map[string]bool, err error) {
	var buckets []cluster.ListedBucket
	linked := map[string]bool{}
	for _, c := range t.distinctClusters() {
		listed, bucketsErr := c.Buckets(ctx)
		references, referencesErr := c.References(ctx)
		buckets, err = append(buckets, listed...), cmp.Or(err, bucketsErr, referencesErr)
		for _, reference := range references {
			if prefix, role := parseName(reference.Name); role == referenceRole {
				linked[prefix] = true
			}
		}
	}
	prefixes = map[string]bool{}
	for _, bucket := range buckets {
		prefix, _ := parseName(bucket.Name)
		fits := bucket.Quota.BytesPerNode == cluster.BucketMegabytes<<20 && (bucket.Replicas == 0 || bucket.Replicas == 1 && linked[prefix])
		othersFit, hasOthers := prefixes[prefix]
		prefixes[prefix] = fits && (othersFit || !hasOthers)
	}
	return prefixes, err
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
	leftovers, err := t.find(ctx, func(_, _, prefix string) bool { return prefix == t.names.prefix })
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
	ofRun                                      func(kind, name, prefix string) bool
	detours, replications, buckets, references []target.Leftover
}

// find lists what it can even if a cluster fails to answer.
func (t *live) find(ctx context.Context, ofRun func(kind, name, prefix string) bool) (_ []target.Leftover, err error) {
	f := &finder{ofRun: ofRun}
	for _, c := range t.distinctClusters() {
		err = errors.Join(err, cmp.Or(f.findBuckets(ctx, c), f.findReplications(ctx, c), f.findReferences(ctx, c)))
	}
	return slices.Concat(f.detours, f.replications, f.buckets, f.references), err
}

// is reports whether a name is that of a wanted run's thing in one of some roles.
func (f *finder) is(kind, name string, roles ...string) bool {
	prefix, role := parseName(name)
	return slices.Contains(roles, role) && f.ofRun(kind, name, prefix)
}

func (f *finder) findBuckets(ctx context.Context, c *cluster.Cluster) error {
	names, err := c.BucketNames(ctx)
	for _, name := range slices.Sorted(slices.Values(names)) {
		switch {
		case f.is("bucket", name, undoRole):
			f.detours = append(f.detours, target.Leftover{
				What:   "proxy's alternate addresses, with their record in bucket " + name,
				Remove: func(ctx context.Context) error { return undoDetours(ctx, c, name) },
			})
		case f.is("bucket", name, dcpRole, framesRole, sourceRole, targetRole):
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
		if f.is("bucket", r.Source, sourceRole, targetRole) && f.is("bucket", r.Target, sourceRole, targetRole) {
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
		if f.is("remote reference", reference.Name, referenceRole) {
			f.references = append(f.references, target.Leftover{
				What:   "remote reference " + reference.Name,
				Remove: func(ctx context.Context) error { return c.DeleteReference(ctx, reference.Name) },
			})
		}
	}
	return err
}
