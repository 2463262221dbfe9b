package couchbase

import (
	"context"
	"errors"
	"strings"

	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/runner/couchbase/internal/proxy"
)

// link is the run's remote reference from one cluster to the other. Couchbase
// allows only one, so every scenario's replications share it.
type link struct {
	reference string
	// proxy is nil if the reference does not lead through one, and noProxy says why.
	proxy   *proxy.Proxy
	noProxy string
	err     error
}

// lacking says that a cluster turned out to lack something a scenario needs.
type lacking string

func (l lacking) Error() string { return string(l) }

// asLacking recognises a refusal for want of the Enterprise edition, which
// newer versions give for any XDCR between Community clusters.
func asLacking(err error) error {
	if err != nil && strings.Contains(strings.ToLower(err.Error()), "enterprise") {
		return lacking("needs the Enterprise edition: " + err.Error())
	}
	return err
}

// link returns the reference from a side, which the first caller creates.
func (t *live) link(ctx context.Context, from xdcr.Side) (*link, error) {
	if t.clusters[xdcr.Source] == t.clusters[xdcr.Target] {
		from = xdcr.Source
	}
	t.linking.Lock()
	defer t.linking.Unlock()
	if t.links[from] == nil {
		t.links[from] = t.createLink(ctx, from)
	}
	return t.links[from], t.links[from].err
}

func (t *live) createLink(ctx context.Context, from xdcr.Side) *link {
	l := &link{reference: t.names.next(referenceRole), noProxy: t.offer.noProxy}
	if from == xdcr.Source && l.noProxy == "" {
		var refused unreachable
		if l.proxy, l.err = t.linkThroughProxy(ctx, l.reference); !errors.As(l.err, &refused) {
			return l
		}
		// The scenarios that need no proxy can still run.
		l.noProxy = "needs a proxy that the cluster can reach: " + refused.Error()
	}
	l.err = asLacking(t.clusters[from].CreateReference(ctx, l.reference, t.clusters[from.Other()], ""))
	return l
}
