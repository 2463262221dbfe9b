package mgmt

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"time"

	"github.com/conform/conform/reference/internal/bucket"
	"github.com/conform/conform/reference/internal/remote"
	"github.com/conform/conform/reference/internal/xdcr"
)

const (
	settingsPath   = "/settings/replications/"
	cancelPath     = "/controller/cancelXDCR/"
	enterpriseOnly = "is available only in the Enterprise edition"
)

// These check their own permissions, which depend on the source bucket.
var replicationRoutes = []route{
	{pattern: "POST /controller/createReplication", unlocked: true, handle: createReplication},
	{pattern: "GET " + settingsPath + "{id...}", handle: onReplication("read", getSettings)},
	{pattern: "POST " + settingsPath + "{id...}", unlocked: true, handle: changeSettings},
	{pattern: "DELETE " + cancelPath + "{id...}", handle: onReplication("write", cancelReplication)},
	{pattern: "POST " + cancelPath + "{id...}", handle: onReplication("write", cancelReplication)},
}

func xdcrPermission(source, action string) string {
	return "cluster.bucket[" + source + "].xdcr!" + action
}

// onReplication finds the replication in the path for a handler.
func onReplication(action string, handle func(*call, *replication) reply) func(*call) reply {
	return func(c *call) reply {
		r := c.XDCR.replication(c.PathValue("id"))
		if r == nil {
			return refuse(http.StatusBadRequest, problems{"_": "requested resource not found"})
		}
		if permission := xdcrPermission(r.sourceName(), action); !c.may(permission) {
			return forbidden(permission)
		}
		return handle(c, r)
	}
}

func createReplication(c *call) reply {
	f := c.form()
	from, cluster, to := f.required("fromBucket"), f.required("toCluster"), f.required("toBucket")
	if f.Form.Get("replicationType") != "continuous" {
		f.problems["replicationType"] = "The value must be continuous"
	}
	wanted, dryRun := f.settings(defaultSettings(c.Community)), f.flag("just_validate")
	if f.failed() {
		return f.refusal()
	}
	if permission := xdcrPermission(from, "write"); !c.may(permission) {
		return forbidden(permission)
	}
	target, found := f.openTarget(cluster, to)
	if f.failed() {
		return f.refusal()
	}
	return c.locked(func() reply {
		r := &replication{source: c.Cluster.Bucket(from), target: target, via: c.XDCR.reference(cluster), inert: wanted.inert}
		if f.checkEnds(r, found); !f.failed() {
			f.checkSettings(&wanted, xdcr.Local(c.Cluster, r.source), target)
		}
		if !f.failed() && !dryRun {
			f.blame(c.XDCR.start(r, wanted.Settings))
		}
		if r.Replication == nil {
			target.Close()
		}
		if f.failed() {
			return f.refusal()
		}
		return asJSON(http.StatusOK, struct {
			ID string `json:"id"`
		}{r.id()})
	})
}

// openTarget waits for the remote cluster, so the host must not be locked.
func (f form) openTarget(cluster, name string) (*remote.Bucket, remote.Identity) {
	var ref reference
	f.API.Host.Do(func() {
		if found := f.XDCR.reference(cluster); found != nil {
			ref = *found
		}
	})
	if ref.name == "" {
		f.problems["toCluster"] = unknownReference
		return nil, ref.Identity
	}
	target, err := f.XDCR.client.Open(f.Context(), ref.Reference, ref.UUID, name)
	if err != nil {
		f.problems["toBucket"] = fmt.Sprintf("Cannot use the target bucket %.100q: %v", name, err)
	}
	return target, ref.Identity
}

func (f form) checkEnds(r *replication, opened remote.Identity) {
	switch {
	case r.source == nil:
		f.problems["fromBucket"] = "The source bucket does not exist"
	case r.via == nil || r.via.Identity != opened:
		// It has gone while the target was being read.
		f.problems["toCluster"] = unknownReference
	case f.XDCR.replication(r.id()) != nil:
		f.problems["_"] = "Replication to the same remote cluster and bucket already exists"
	case !f.Community:
	case r.source.Spec().Ephemeral:
		f.problems["fromBucket"] = "XDCR from an ephemeral bucket " + enterpriseOnly
	case r.target.Ephemeral():
		f.problems["toBucket"] = "XDCR to an ephemeral bucket " + enterpriseOnly
	case !opened.Enterprise && f.Cluster.Version() >= bucket.V80:
		f.problems["_"] = "XDCR needs the Enterprise edition at one end at least"
	}
}

func (x *XDCR) start(r *replication, settings xdcr.Settings) (err error) {
	r.Replication, err = xdcr.New(xdcr.Config{
		Now: time.Now, Knobs: x.knobs, Source: xdcr.Local(x.cluster, r.source), Target: r.target,
		Settings: settings, PeerOrder: x.peerOrder, NoPeers: x.cluster.Version() < bucket.V71,
	})
	if err == nil {
		x.replications = append(x.replications, r)
	}
	return err
}

// blame files an error of the replicator's under the field that caused it.
func (f form) blame(err error) {
	if setting, ok := errors.AsType[*xdcr.SettingError](err); ok {
		f.problems[setting.Name] = setting.Err.Error()
	} else if err != nil {
		f.problems["_"] = err.Error()
	}
}

func (r *replication) settings() settings {
	return settings{Settings: r.Settings(), inert: maps.Clone(r.inert)}
}

func getSettings(c *call, r *replication) reply {
	return asJSON(http.StatusOK, r.settings().shownBy(c.Cluster.Version()))
}

func changeSettings(c *call) reply {
	action := "write"
	if len(c.PostForm) == 1 && c.PostForm.Has(pauseField) {
		action = "execute"
	}
	var target *remote.Bucket
	refusal := c.locked(func() reply {
		return onReplication(action, func(_ *call, r *replication) reply { target = r.target; return reply{} })(c)
	})
	if target == nil {
		return refusal
	}
	// New rules may name new collections. A target that is down stops no change.
	if action == "write" {
		_ = target.Refresh(c.Context())
	}
	return c.locked(func() reply { return onReplication(action, applySettings)(c) })
}

func applySettings(c *call, r *replication) reply {
	const skipField = "filterSkipRestream"
	f := c.form()
	wanted, skipRestream, dryRun := f.settings(r.settings()), f.flag(skipField), f.flag("just_validate")
	if f.Form.Has(expressionField) && !f.Form.Has(skipField) {
		f.problems[expressionField] = "A change of the filter must come with " + skipField
	}
	if !f.failed() {
		f.checkSettings(&wanted, r.Source, r.Target)
	}
	if !f.failed() && !dryRun {
		f.blame(r.Change(wanted.Settings, skipRestream))
	}
	switch {
	case f.failed():
		return refuseBare(f.problems)
	case dryRun:
		return nothingToSay
	}
	r.inert = wanted.inert
	return getSettings(c, r)
}

func cancelReplication(c *call, r *replication) reply {
	c.XDCR.remove(r)
	return nothingToSay
}
