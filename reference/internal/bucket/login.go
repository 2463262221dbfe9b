package bucket

import (
	"bytes"
	"crypto/sha512"
	"fmt"

	"github.com/couchbase/gocbcore/v10/memd"
	"github.com/xdg-go/scram"

	"github.com/conform/conform/internal/mcbp"
)

const (
	mechanismList   = "SCRAM-SHA512 SCRAM-SHA256 SCRAM-SHA1 PLAIN"
	scramIterations = 4096
)

var scramHashes = map[string]scram.HashGeneratorFcn{
	"SCRAM-SHA512": sha512.New, "SCRAM-SHA256": scram.SHA256, "SCRAM-SHA1": scram.SHA1,
}

func (c *Cluster) scramKeys(mechanism, name string) (scram.StoredCredentials, error) {
	a := c.account(name)
	if a == nil {
		return scram.StoredCredentials{}, fmt.Errorf("user %q %w", name, ErrNotFound)
	}
	if keys, ok := a.keys[mechanism]; ok {
		return keys, nil
	}
	client, err := scramHashes[mechanism].NewClientUnprepped(a.Name, a.Password, "")
	if err != nil {
		return scram.StoredCredentials{}, err
	}
	keys, err := client.GetStoredCredentialsWithError(scram.KeyFactors{Salt: deriveUUID(c.uuid + name), Iters: scramIterations})
	if err != nil {
		return keys, err
	}
	if a.keys == nil {
		a.keys = map[string]scram.StoredCredentials{}
	}
	a.keys[mechanism] = keys
	return keys, nil
}

func listMechanisms(_ *session, request *mcbp.Frame) mcbp.Frame {
	return replyWith(request, memd.StatusSuccess, []byte(mechanismList))
}

func startLogin(s *session, request *mcbp.Frame) mcbp.Frame {
	if s.producer != nil {
		return request.Reply(memd.StatusNotSupported)
	}
	s.user, s.login = nil, nil
	mechanism := string(request.Key)
	if mechanism == "PLAIN" {
		return plainLogin(s, request)
	}
	if hash, ok := scramHashes[mechanism]; ok {
		server, err := hash.NewServer(func(name string) (scram.StoredCredentials, error) {
			return s.cluster.scramKeys(mechanism, name)
		})
		if err == nil {
			s.login = server.NewConversation()
		}
	}
	return continueLogin(s, request)
}

func plainLogin(s *session, request *mcbp.Frame) mcbp.Frame {
	if parts := bytes.SplitN(request.Value, []byte{0}, 3); len(parts) == 3 {
		name, password := string(parts[1]), string(parts[2])
		if _, ok := s.cluster.Authenticate(name, password); ok {
			s.user = s.cluster.account(name)
			return request.Reply(memd.StatusSuccess)
		}
	}
	return request.Reply(memd.StatusAuthError)
}

func continueLogin(s *session, request *mcbp.Frame) mcbp.Frame {
	login := s.login
	if s.login = nil; login == nil {
		return request.Reply(memd.StatusAuthError)
	}
	answer, err := login.Step(string(request.Value))
	switch {
	case err != nil:
		return request.Reply(memd.StatusAuthError)
	case !login.Valid():
		s.login = login
		return replyWith(request, memd.StatusAuthContinue, []byte(answer))
	}
	s.user = s.cluster.account(login.Username())
	return replyWith(request, memd.StatusSuccess, []byte(answer))
}
