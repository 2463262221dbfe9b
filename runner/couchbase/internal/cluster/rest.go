package cluster

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/conform/conform/internal/grace"
	"github.com/conform/conform/internal/secret"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/internal/wire"
)

const (
	// Deleting a bucket can take the server half a minute.
	requestLimit = 75 * time.Second
	busyLimit    = time.Minute
	maxReply     = 64 << 20
	maxComplaint = 600
)

// request is one call of the management API.
type request struct {
	method, path, body string
	// node is a management address. Empty means the node first reached.
	node string
}

func get(path string) request    { return request{method: http.MethodGet, path: path} }
func remove(path string) request { return request{method: http.MethodDelete, path: path} }

func post(path string, form url.Values) request {
	return request{method: http.MethodPost, path: path, body: form.Encode()}
}

func (r request) on(node Node) request {
	r.node = node.Management
	return r
}

func (r request) String() string { return r.method + " " + r.path }

// refusal is a reply with a status of failure.
type refusal struct {
	status  int
	message string
}

func (r *refusal) Error() string { return r.message }

func refusedWith(err error, status int) bool {
	refused, ok := errors.AsType[*refusal](err)
	return ok && refused.status == status
}

func isRefusal(err error) bool {
	_, ok := errors.AsType[*refusal](err)
	return ok
}

// change sends a request that creates or alters something. Once sent it is
// seen through, or it might take effect after the run has cleaned up.
func (c *Cluster) change(ctx context.Context, r request) error { return c.changeFor(ctx, r, nil) }

// changeFor is change for a request whose reply is wanted.
func (c *Cluster) changeFor(ctx context.Context, r request, reply any) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	return c.call(grace.After(ctx), r, reply)
}

// call sends a request and decodes its reply into a pointer, unless that is nil.
func (c *Cluster) call(ctx context.Context, r request, reply any) error {
	body, err := c.fetch(ctx, r)
	if err != nil || reply == nil {
		return err
	}
	if len(body) == 0 {
		return fmt.Errorf("%v: the reply is empty, as when XDCR drops a request that has queued for 30 s", r)
	}
	if err := json.Unmarshal(body, reply); err != nil {
		return fmt.Errorf("%v: the reply is not what Couchbase Server sends: %w", r, err)
	}
	return nil
}

// fetch repeats a request for as long as the server says that it is busy.
func (c *Cluster) fetch(ctx context.Context, r request) (body []byte, err error) {
	_, interrupted := wire.Poll(ctx, wire.RealTime{}, busyLimit, func() (bool, error) {
		body, err = c.fetchOnce(ctx, r)
		return !refusedWith(err, http.StatusServiceUnavailable) && !refusedWith(err, http.StatusTooManyRequests), nil
	})
	if interrupted != nil {
		return nil, interrupted
	}
	return body, err
}

func (c *Cluster) fetchOnce(ctx context.Context, r request) ([]byte, error) {
	if r.node == "" {
		r.node = c.management
	}
	scheme := "http://"
	if c.address.Secure() {
		scheme = "https://"
	}
	outgoing, err := http.NewRequestWithContext(ctx, r.method, scheme+r.node+r.path, strings.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	outgoing.SetBasicAuth(c.access.Username, c.access.Password)
	outgoing.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	outgoing.Header.Set("User-Agent", userAgent)
	response, err := c.http.Do(outgoing)
	if err != nil {
		return nil, c.unanswered(ctx, r, err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxReply))
	if err != nil {
		return nil, c.unanswered(ctx, r, err)
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		return nil, &refusal{response.StatusCode, c.explainRefusal(r, response.StatusCode, body)}
	}
	return body, nil
}

func (c *Cluster) unanswered(ctx context.Context, r request, err error) error {
	var (
		dial    dialError
		wrapped *url.Error
	)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.As(err, &dial):
		return dial
	case errors.As(err, &wrapped):
		err = wrapped.Err
	}
	return fmt.Errorf("%s did not answer %v: %s", r.node, r, c.quote(err.Error()))
}

func (c *Cluster) explainRefusal(r request, status int, body []byte) string {
	var forbidden struct{ Permissions []string }
	switch {
	case status == http.StatusUnauthorized:
		return c.wrongCredentials(r.node).Error()
	case status == http.StatusForbidden && json.Unmarshal(body, &forbidden) == nil && len(forbidden.Permissions) > 0:
		return c.lacks(forbidden.Permissions).Error()
	}
	return strings.TrimSuffix(fmt.Sprintf("%v was answered with status %d: %s", r, status, c.quote(complaint(body))), ": ")
}

// complaint drops the figures that come with a refused bucket's errors.
func complaint(body []byte) string {
	var reply struct{ Errors json.RawMessage }
	if json.Unmarshal(body, &reply) == nil && reply.Errors != nil {
		return string(reply.Errors)
	}
	return strings.TrimSpace(string(body))
}

// quote makes a server's words fit for a message. A server may echo the
// password that it was sent.
func (c *Cluster) quote(words string) string {
	words = secret.Hide(words, c.access.Password, url.QueryEscape(c.access.Password),
		base64.StdEncoding.EncodeToString([]byte(c.access.Username+":"+c.access.Password)))
	return text.Printable(text.Clip(words, maxComplaint))
}

func (c *Cluster) wrongCredentials(address string) error {
	return fmt.Errorf("%s rejected the user name or password; check CB_USERNAME and CB_PASSWORD", address)
}

func (c *Cluster) lacks(permissions []string) error {
	return fmt.Errorf("user %q lacks privileges (%s); the Full Admin role has all that the kit needs",
		c.access.Username, text.Clip(strings.Join(permissions, ", "), maxComplaint))
}

// Require returns an error that names the permissions which the user lacks.
func (c *Cluster) Require(ctx context.Context, permissions ...string) error {
	var granted map[string]bool
	ask := request{method: http.MethodPost, path: "/pools/default/checkPermissions", body: strings.Join(permissions, ",")}
	if err := c.call(ctx, ask, &granted); err != nil {
		return err
	}
	if missing := slices.DeleteFunc(slices.Clone(permissions), func(p string) bool { return granted[p] }); len(missing) > 0 {
		return c.lacks(missing)
	}
	return nil
}
