package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/conform/conform/internal/natswire"
)

const (
	// Every server that an account reaches answers this, and says what it is.
	rollCallSubject = "$SYS.REQ.SERVER.PING.CONNZ"
	rollCallLimit   = 2 * time.Second
	// lateAnswerLimit is how long others get once one with JetStream has answered.
	lateAnswerLimit = 500 * time.Millisecond
)

var errNoJetStream = errors.New("JetStream is not enabled on the server; start it with -js, or name a domain behind it with --js-domain")

// Survey is Probe for servers that others have set up. It finds their Domain, if
// none is given, and whether there are Nodes for a cluster. It returns the
// version of those that run JetStream, and changes nothing on them.
func (s *Servers) Survey(ctx context.Context) (version string, err error) {
	aside := s.aside(ctx)
	defer aside.hangUp()
	greeting, err := s.probe(aside)
	remote := !greeting.JetStream || s.Domain != "" || hasCode(err, natswire.CodeNotEnabledForAccount)
	var versions map[string]string
	if remote && aside.client != nil {
		versions = aside.client.rollCall()
	}
	if err != nil && s.Domain == "" {
		switch domains := slices.DeleteFunc(slices.Sorted(maps.Keys(versions)), func(d string) bool { return d == "" || d == greeting.Domain }); {
		case len(domains) > 1:
			return "", fmt.Errorf("the server leads to the JetStream domains %.200q; choose one with --js-domain", domains)
		case len(domains) == 1:
			s.Domain = domains[0]
			_, err = s.probe(aside)
		}
	}
	if s.Nodes = 1; err == nil && (remote || greeting.Cluster != "") && aside.isClustered() {
		s.Nodes = clusterSize
	}
	return cmp.Or(versions[s.Domain], greeting.Version), err
}

// isClustered asks what only a cluster can do, of a stream that does not exist.
// A lone server that takes leaf nodes also names a cluster in its greeting.
func (s *session) isClustered() bool {
	s.hangUp()
	err := s.retry(deafLimit, nil, func() error {
		_, err := call[natswire.SuccessReply](s, natswire.APIStepDown+s.id, nil, replyLimit)
		return err
	})
	return !hasCode(err, natswire.CodeClusterRequired)
}

// rollCall returns a server's version for each JetStream domain that answers.
func (c *client) rollCall() map[string]string {
	const mostDomains = 100
	versions := map[string]string{}
	subject, err := c.ask(natswire.Op{Subject: rollCallSubject, Payload: []byte(`{"limit":1}`)})
	for deadline := c.clock.Now().Add(rollCallLimit); err == nil && len(versions) < mostDomains; {
		var reply natswire.Op
		reply, err = c.await(subject, deadline.Sub(c.clock.Now()), nil)
		answer, _ := decode[struct {
			Server struct {
				Domain, Ver string
				JetStream   bool
			}
		}](reply.Payload)
		if server := answer.Server; server.JetStream && (server.Domain == "" || natswire.IsDomain(server.Domain)) {
			if len(versions) == 0 {
				deadline = c.clock.Now().Add(lateAnswerLimit)
			}
			versions[server.Domain] = server.Ver
		}
	}
	return versions
}

// inDomain gives a subject the form in which it crosses a leaf connection.
func inDomain(domain, subject string) string {
	if rest, isAPI := strings.CutPrefix(subject, natswire.APIPrefix); domain != "" && (isAPI || strings.HasPrefix(subject, "$KV.")) {
		return "$JS." + domain + ".API." + rest
	}
	return subject
}
