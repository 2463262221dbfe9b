package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/conform/conform/internal/wire"
)

const referencesPath = "/pools/default/remoteClusters"

// Reference is a cluster's record of another one to replicate to. A cluster
// holds at most one for each UUID.
type Reference struct {
	Name, UUID string
	Deleted    bool
}

// References lists the remote references.
func (c *Cluster) References(ctx context.Context) ([]Reference, error) {
	var all, live []Reference
	err := c.call(ctx, get(referencesPath), &all)
	for _, reference := range all {
		if !reference.Deleted {
			live = append(live, reference)
		}
	}
	return live, err
}

// CreateReference makes a reference to a cluster, which may be this one. With
// a gateway, replication goes to the alternate addresses, and starts from it.
func (c *Cluster) CreateReference(ctx context.Context, name string, remote *Cluster, gateway string) error {
	form := url.Values{"name": {name}, "username": {remote.access.Username}, "password": {remote.access.Password}}
	if gateway != "" {
		form.Set("hostname", gateway)
		form.Set("network_type", externalNetwork)
	} else {
		form.Set("hostname", remote.managementFrom(c))
	}
	if remote.address.Secure() {
		form.Set("secureType", "full")
		form.Set("certificate", string(remote.access.RootsPEM))
	}
	err := c.changeFor(ctx, post(referencesPath, form), new(Reference))
	if refused, ok := errors.AsType[*refusal](err); ok {
		refused.message = remote.quote(refused.message)
	}
	return err
}

// managementFrom returns the address by which a cluster reaches this one. The
// kit's own way in may be a port that only its machine forwards.
func (c *Cluster) managementFrom(source *Cluster) string {
	inside := c.Nodes[0].Inside
	if source.UUID == c.UUID {
		inside.Hostname = cmp.Or(inside.Hostname, "127.0.0.1")
	} else if inside.Hostname == "" || c.External() {
		return c.management
	}
	address, _ := inside.address(ManagementService, c.address.Secure())
	return address
}

// DeleteReference removes a reference if it exists. The server refuses that
// until it has let go of the last replication, which takes it a moment.
func (c *Cluster) DeleteReference(ctx context.Context, name string) error {
	var refused error
	_, err := wire.Poll(ctx, wire.RealTime{}, busyLimit, func() (bool, error) {
		references, err := c.References(ctx)
		refused = nil
		for _, reference := range references {
			if reference.Name == name {
				refused = c.call(ctx, remove(referencesPath+"/"+url.PathEscape(name)), nil)
			}
		}
		return !refusedWith(refused, http.StatusBadRequest), err
	})
	return cmp.Or(err, refused)
}

// Replication names a replication from one of this cluster's buckets.
type Replication struct{ RemoteUUID, Source, Target string }

func (r Replication) id() string { return r.RemoteUUID + "/" + r.Source + "/" + r.Target }

// CreateReplication starts a replication through a reference. Callers take
// turns: XDCR needs seconds for each, and serves nothing else meanwhile.
func (c *Cluster) CreateReplication(ctx context.Context, reference string, r Replication, settings url.Values) error {
	form := url.Values{
		"fromBucket": {r.Source}, "toCluster": {reference}, "toBucket": {r.Target},
		"replicationType": {"continuous"},
	}
	for name, values := range settings {
		form[name] = values
	}
	if err := c.creating.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.creating.Release(1)
	var created struct{ ID string }
	request := post("/controller/createReplication", form)
	if err := c.changeFor(ctx, request, &created); err != nil || created.ID == r.id() {
		return err
	}
	return fmt.Errorf("%v: the reply has the id %q, not %q", request, c.quote(created.ID), r.id())
}

// ChangeReplication changes some settings of a replication.
func (c *Cluster) ChangeReplication(ctx context.Context, r Replication, settings url.Values) error {
	return c.call(ctx, post("/settings/replications/"+url.PathEscape(r.id()), settings), new(json.RawMessage))
}

// PauseReplication asks for a replication to be paused or resumed.
func (c *Cluster) PauseReplication(ctx context.Context, r Replication, paused bool) error {
	return c.ChangeReplication(ctx, r, url.Values{"pauseRequested": {strconv.FormatBool(paused)}})
}

// DeleteReplication removes a replication if it exists, and gives every node time
// to act on that. One that loses a bucket first can hang for good.
func (c *Cluster) DeleteReplication(ctx context.Context, r Replication) error {
	if err := c.call(ctx, remove("/controller/cancelXDCR/"+url.PathEscape(r.id())), new(json.RawMessage)); err != nil {
		// Versions differ in how they say that there is none.
		if all, listErr := c.Replications(ctx); listErr != nil || slices.Contains(all, r) {
			return err
		}
	}
	// A node whose metrics cannot be read, or never change, must not stop a removal.
	_, _ = wire.Poll(ctx, wire.RealTime{}, requestLimit, func() (bool, error) {
		return !slices.ContainsFunc(c.Nodes, func(node Node) bool {
			pipelines, _ := c.ReadPipelines(ctx, node)
			return pipelines[Pipeline{Replication: r}] != nil
		}), nil
	})
	return nil
}

// Replications lists those that start from this cluster.
func (c *Cluster) Replications(ctx context.Context) (all []Replication, err error) {
	tasks, err := c.tasks(ctx)
	for _, task := range tasks {
		if parts := strings.Split(task.ID, "/"); task.Type == "xdcr" && len(parts) == 3 {
			all = append(all, Replication{parts[0], parts[1], parts[2]})
		}
	}
	return all, err
}
