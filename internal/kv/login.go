package kv

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/couchbase/gocbcore/v10/memd"
	"github.com/xdg-go/scram"

	"github.com/conform/conform/internal/mcbp"
)

// Login says who connects to what.
type Login struct {
	// Username may be empty where the server trusts the connection.
	Username, Password string
	// Plain sends the password as it is, in place of SCRAM. It is for
	// connections that nobody can overhear.
	Plain bool
	// Bucket is selected unless it is empty.
	Bucket string
	// Features are asked for besides extended errors and bucket selection.
	Features []memd.HelloFeature
}

// Open says HELLO, authenticates and selects the bucket.
func (c *Client) Open(ctx context.Context, login Login) error {
	features := mcbp.AppendFeatures(nil, memd.FeatureXerror, memd.FeatureSelectBucket)
	response, err := c.Do(ctx, mcbp.Frame{Opcode: memd.CmdHello, Key: []byte("conform"), Value: mcbp.AppendFeatures(features, login.Features...)})
	if err != nil {
		return err
	}
	if c.features, err = mcbp.ParseFeatures(response.Value); err != nil {
		return fmt.Errorf("HELLO: %w", err)
	}
	switch {
	case login.Username == "":
	case login.Plain:
		_, err = c.Do(ctx, mcbp.PlainLogin(login.Username, login.Password))
	default:
		err = c.scram(ctx, login)
	}
	if err == nil && login.Bucket != "" {
		_, err = c.Do(ctx, mcbp.Frame{Opcode: memd.CmdSelectBucket, Key: []byte(login.Bucket)})
	}
	return err
}

// Has reports whether HELLO granted a feature.
func (c *Client) Has(feature memd.HelloFeature) bool { return slices.Contains(c.features, feature) }

// The strongest comes first.
var scramMechanisms = []struct {
	name string
	hash scram.HashGeneratorFcn
}{{"SCRAM-SHA512", scram.SHA512}, {"SCRAM-SHA256", scram.SHA256}, {"SCRAM-SHA1", scram.SHA1}}

func (c *Client) scram(ctx context.Context, login Login) error {
	response, err := c.Do(ctx, mcbp.Frame{Opcode: memd.CmdSASLListMechs})
	if err != nil {
		return err
	}
	offered := strings.Fields(string(response.Value))
	for _, mechanism := range scramMechanisms {
		if !slices.Contains(offered, mechanism.name) {
			continue
		}
		// Couchbase hashes passwords as they are. Preparing them could also
		// put one into an error message.
		client, err := mechanism.hash.NewClientUnprepped(login.Username, login.Password, "")
		if err != nil {
			return err
		}
		return c.converse(ctx, mechanism.name, client.WithMinIterations(1).NewConversation())
	}
	return errors.New("the server offers no SCRAM mechanism, and the password would travel in the clear")
}

func (c *Client) converse(ctx context.Context, mechanism string, conversation *scram.ClientConversation) error {
	challenge, opcode := "", memd.CmdSASLAuth
	for {
		message, err := conversation.Step(challenge)
		if err != nil {
			return fmt.Errorf("%s: %w", mechanism, err)
		}
		if conversation.Done() {
			return nil
		}
		response, err := c.Do(ctx, mcbp.Frame{Opcode: opcode, Key: []byte(mechanism), Value: []byte(message)}, memd.StatusAuthContinue)
		if err != nil {
			return err
		}
		challenge, opcode = string(response.Value), memd.CmdSASLStep
	}
}
