package dcp

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/internal/mcbp"
)

const (
	// collectionTTL is above every document's own.
	collectionTTL = 25 * 24 * time.Hour
	// unknownID, or the nearest free one below, stands for a scope or collection
	// that was never created.
	unknownID = 0xfffffe
)

// place is where a collection is.
type place struct {
	id     uint32
	scope  string
	maxTTL time.Duration
}

func (w *writer) changeManifest(step conformance.Step) error {
	var change dcp.Change
	var err error
	w.returned = w.history.Call(writerName)
	switch target := w.site.Target; step := step.(type) {
	case dcp.CreateScope:
		change = dcp.Change{Kind: dcp.ScopeCreated, Name: step.Name}
		change.Scope, err = target.CreateScope(w.ctx, step.Name, step.ID)
		w.scopes[step.Name] = change.Scope
	case dcp.DropScope:
		change = dcp.Change{Kind: dcp.ScopeDropped, Name: step.Name, Scope: w.scopes[step.Name]}
		err = target.DropScope(w.ctx, step.Name)
	case dcp.CreateCollection:
		created := place{scope: cmp.Or(step.Scope, dcp.Default)}
		if step.Expires {
			created.maxTTL = collectionTTL
		}
		created.id, err = target.CreateCollection(w.ctx, onServer(created.scope), step.Name, step.ID, created.maxTTL)
		change = w.settle(dcp.CollectionCreated, step.Name, created)
	case dcp.ModifyCollection:
		modified := w.collections[step.Name]
		modified.maxTTL = max(modified.maxTTL, collectionTTL) + time.Second
		err = target.ModifyCollection(w.ctx, onServer(modified.scope), step.Name, modified.maxTTL)
		change = w.settle(dcp.CollectionModified, step.Name, modified)
	case dcp.DropCollection:
		dropped := w.collections[step.Name]
		dropped.maxTTL = 0
		err = target.DropCollection(w.ctx, onServer(dropped.scope), onServer(step.Name))
		change = w.settle(dcp.CollectionDropped, step.Name, dropped)
	}
	if err == nil {
		err = w.readManifest()
	}
	if err != nil {
		return err
	}
	change.Manifest, w.settled = w.manifest, w.vbucket.High+1
	return w.commit(change)
}

// settle notes what a collection is now, and returns the change that made it so.
func (w *writer) settle(kind dcp.ChangeKind, name string, now place) dcp.Change {
	w.collections[name] = now
	return dcp.Change{Kind: kind, Name: name, Scope: w.scopes[now.scope], Collection: now.id, TTL: now.maxTTL}
}

func (w *writer) readManifest() error {
	response, err := w.client.Do(w.ctx, mcbp.Frame{Opcode: memd.CmdCollectionsGetManifest})
	if err != nil {
		return err
	}
	var manifest struct{ UID string }
	value, _, err := response.Plain()
	if err = cmp.Or(err, json.Unmarshal(value, &manifest)); err == nil {
		w.manifest, err = strconv.ParseUint(manifest.UID, 16, 64)
	}
	if err != nil {
		return fmt.Errorf("reading the manifest's uid: %w", err)
	}
	return nil
}

func onServer(name string) string {
	if name == dcp.Default {
		return mcbp.DefaultName
	}
	return name
}

func (w *writer) collectionID(name string) uint32 {
	if found, ok := w.collections[name]; ok {
		return found.id
	}
	return w.unusedID()
}

func (w *writer) scopeID(name string) uint32 {
	if id, ok := w.scopes[name]; ok {
		return id
	}
	return w.unusedID()
}

func (w *writer) unusedID() uint32 {
	used := slices.Collect(maps.Values(w.scopes))
	for _, known := range w.collections {
		used = append(used, known.id)
	}
	id := uint32(unknownID)
	for slices.Contains(used, id) {
		id--
	}
	return id
}
