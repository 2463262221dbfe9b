package cluster

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

type manifest struct {
	Scopes []struct {
		Name, UID   string
		Collections []struct{ Name, UID string }
	}
}

func (b *Bucket) scopesPath() string { return bucketPath(b.Name) + "/scopes" }

func (b *Bucket) collectionsPath(scope string) string {
	return b.scopesPath() + "/" + url.PathEscape(scope) + "/collections"
}

// IDField asks for a scope's or a collection's id. Only the kit's own stand-in
// for the cluster manager knows it.
const IDField = "conformID"

// manifestForm leaves out what is 0.
func manifestForm(name string, id uint32, maxTTL time.Duration) url.Values {
	form := url.Values{"name": {name}}
	if id != 0 {
		form.Set(IDField, fmt.Sprint(id))
	}
	if maxTTL != 0 {
		form.Set("maxTTL", fmt.Sprint(int(maxTTL.Seconds())))
	}
	return form
}

// CreateScope returns the new scope's id once every node has it.
func (b *Bucket) CreateScope(ctx context.Context, name string, id uint32) (uint32, error) {
	if err := b.changeManifest(ctx, post(b.scopesPath(), manifestForm(name, id, 0))); err != nil {
		return 0, err
	}
	return b.lookUp(ctx, name, "")
}

// DropScope returns once every node has dropped it.
func (b *Bucket) DropScope(ctx context.Context, name string) error {
	return b.changeManifest(ctx, remove(b.scopesPath()+"/"+url.PathEscape(name)))
}

// CreateCollection returns the new collection's id once every node has it.
func (b *Bucket) CreateCollection(ctx context.Context, scope, name string) (uint32, error) {
	return b.CreateCollectionAs(ctx, scope, name, 0, 0)
}

// CreateCollectionAs is CreateCollection with an id or a maximum time to live.
func (b *Bucket) CreateCollectionAs(ctx context.Context, scope, name string, id uint32, maxTTL time.Duration) (uint32, error) {
	if err := b.changeManifest(ctx, post(b.collectionsPath(scope), manifestForm(name, id, maxTTL))); err != nil {
		return 0, err
	}
	return b.lookUp(ctx, scope, name)
}

// ModifyCollection returns once every node has the new maximum time to live.
func (b *Bucket) ModifyCollection(ctx context.Context, scope, name string, maxTTL time.Duration) error {
	change := post(b.collectionsPath(scope)+"/"+url.PathEscape(name), manifestForm(name, 0, maxTTL))
	change.method = http.MethodPatch
	return b.changeManifest(ctx, change)
}

// DropCollection returns once every node has dropped it.
func (b *Bucket) DropCollection(ctx context.Context, scope, name string) error {
	return b.changeManifest(ctx, remove(b.collectionsPath(scope)+"/"+url.PathEscape(name)))
}

func (b *Bucket) changeManifest(ctx context.Context, change request) error {
	var changed struct{ UID string }
	if err := b.cluster.call(ctx, change, &changed); err != nil {
		return err
	}
	return b.cluster.call(ctx, post(b.scopesPath()+"/@ensureManifest/"+url.PathEscape(changed.UID), nil), nil)
}

// lookUp returns the id of a collection, or of its scope if it has no name.
func (b *Bucket) lookUp(ctx context.Context, scopeName, name string) (uint32, error) {
	var current manifest
	if err := b.cluster.call(ctx, get(b.scopesPath()), &current); err != nil {
		return 0, err
	}
	ids := map[[2]string]string{}
	for _, scope := range current.Scopes {
		ids[[2]string{scope.Name}] = scope.UID
		for _, collection := range scope.Collections {
			ids[[2]string{scope.Name, collection.Name}] = collection.UID
		}
	}
	id, err := strconv.ParseUint(ids[[2]string{scopeName, name}], 16, 32)
	if err != nil {
		return 0, fmt.Errorf("the manifest of bucket %s has no id for %s.%s", b.Name, scopeName, name)
	}
	return uint32(id), nil
}
