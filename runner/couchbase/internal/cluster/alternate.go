package cluster

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"strconv"
)

const alternatePath = "/node/controller/setupAlternateAddresses/external"

// Equal reports whether two endpoints are the same. Either may be nil.
func (e *Endpoint) Equal(other *Endpoint) bool {
	if e == nil || other == nil {
		return e == other
	}
	return e.Hostname == other.Hostname && maps.Equal(e.Ports, other.Ports)
}

// SetAlternate replaces a node's alternate address. Nil removes it.
func (c *Cluster) SetAlternate(ctx context.Context, node Node, alternate *Endpoint) error {
	if alternate == nil {
		return c.call(ctx, remove(alternatePath).on(node), nil)
	}
	form := url.Values{"hostname": {alternate.Hostname}}
	for service, port := range alternate.Ports {
		form.Set(service, strconv.Itoa(port))
	}
	return c.change(ctx, request{method: http.MethodPut, path: alternatePath, body: form.Encode()}.on(node))
}
