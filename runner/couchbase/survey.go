package couchbase

import (
	"context"
	"fmt"

	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
)

const (
	oldestVersion = "5.5"
	// A bucket costs a server a thousand vbuckets, and a busy server is slow
	// enough to look stuck.
	maxBuckets     = 24
	bucketsPerCore = 2
	// XDCR takes two buckets at once.
	minBuckets = 2
)

// survey checks that a run can go ahead, and finds what the clusters offer.
func (t *live) survey(ctx context.Context) error {
	local, remote := t.clusters[xdcr.Source], t.clusters[xdcr.Target]
	t.offer = offer{
		dcpVersion:  local.Version,
		xdcrVersion: local.Version,
		enterprise:  local.Enterprise && remote.Enterprise,
		nodes:       len(local.Nodes),
		noProxy:     t.whyNoProxy(),
	}
	if !remote.Version.AtLeast(local.Version) {
		t.offer.xdcrVersion = remote.Version
	}
	t.capacity = maxBuckets
	for _, c := range t.distinctClusters() {
		if !c.Version.AtLeast(oldestVersion) {
			return fmt.Errorf("%s runs Couchbase Server %s; the kit needs %s or later", c.Address(), c.Version, oldestVersion)
		}
		if err := c.Require(ctx, t.permissions(c)...); err != nil {
			return err
		}
		reserved := 0
		if c == remote && t.offer.noProxy == "" {
			reserved = 1 // For the record of the alternate addresses.
		}
		buckets, err := roomOn(ctx, c, reserved)
		if err != nil {
			return err
		}
		t.capacity = min(t.capacity, buckets)
	}
	return t.surveyLinks(ctx)
}

func (t *live) whyNoProxy() string {
	switch remote := t.clusters[xdcr.Target]; {
	case !t.options.AllowClusterChanges:
		return needsPermission
	case remote.Address().Secure():
		return "needs a proxy that reads XDCR's frames, which couchbases:// would hide"
	case remote.External():
		return "needs to replace the alternate addresses by which the kit itself reaches the cluster"
	}
	return ""
}

func (t *live) permissions(c *cluster.Cluster) []string {
	bucket := "cluster.bucket[" + t.names.prefix + "]"
	permissions := []string{
		"cluster.buckets!create", bucket + "!delete", bucket + ".data.docs!read", bucket + ".data.dcp!read",
		// The last is for parameters and DCP stats, although of the kit's buckets only.
		"cluster.xdcr.remote_clusters!write", bucket + ".xdcr!write", "cluster.admin.memcached!all",
	}
	if c.Version.AtLeast(oldestXDCR) {
		permissions = append(permissions, "cluster.admin.stats_export!read")
	}
	if c == t.clusters[xdcr.Target] && t.offer.noProxy == "" {
		permissions = append(permissions, "cluster.admin.setup!write")
	}
	return permissions
}

// roomOn returns how many buckets scenarios may have on a cluster at once.
func roomOn(ctx context.Context, c *cluster.Cluster, reserved int) (int, error) {
	room, err := c.ReadRoom(ctx)
	needed := minBuckets + reserved
	switch {
	case err != nil:
		return 0, err
	case room.Megabytes < needed*cluster.BucketMegabytes:
		return 0, fmt.Errorf("too little memory quota on %s: the kit needs %d MiB on each node for its buckets, and %d MiB is free",
			c.Address(), needed*cluster.BucketMegabytes, max(room.Megabytes, 0))
	case room.Buckets < needed:
		return 0, fmt.Errorf("too many buckets on %s: the kit needs %d of its own, and the limit allows %d more", c.Address(), needed, max(room.Buckets, 0))
	}
	buckets := min(room.Megabytes/cluster.BucketMegabytes, room.Buckets) - reserved
	if room.Cores > 0 {
		buckets = min(buckets, room.Cores*bucketsPerCore)
	}
	return buckets, nil
}

// surveyLinks finds what would keep the kit from making its remote references.
func (t *live) surveyLinks(ctx context.Context) error {
	if !t.offer.xdcrVersion.AtLeast(oldestXDCR) {
		return nil
	}
	for _, from := range []xdcr.Side{xdcr.Source, xdcr.Target} {
		if t.clusters[from.Other()].Address().Secure() && t.access.RootsPEM == nil {
			t.offer.noLink[from] = "needs --ca-file, since a remote reference over TLS carries the certificate to trust"
		}
		references, err := t.clusters[from].References(ctx)
		if err != nil {
			return err
		}
		for _, reference := range references {
			if reference.UUID != t.clusters[from.Other()].UUID {
				continue
			}
			advice := "name another cluster with --remote"
			if _, role := parseName(reference.Name); role == referenceRole {
				advice = "if the run that made it is over, conform clean removes it, or says why not"
			}
			t.offer.noLink[from] = fmt.Sprintf("needs a remote reference of its own, but Couchbase allows one for each cluster, and %s has %.100q; %s",
				t.clusters[from].Address(), reference.Name, advice)
		}
	}
	return nil
}
