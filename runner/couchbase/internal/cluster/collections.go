package cluster

import (
	"context"
	"fmt"
	"net/url"
	"strconv"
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

// CreateScope returns the new scope's id once every node has it.
func (b *Bucket) CreateScope(ctx context.Context, name string) (uint32, error) {
	if err := b.changeManifest(ctx, post(b.scopesPath(), url.Values{"name": {name}})); err != nil {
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
	if err := b.changeManifest(ctx, post(b.collectionsPath(scope), url.Values{"name": {name}})); err != nil {
		return 0, err
	}
	return b.lookUp(ctx, scope, name)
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
