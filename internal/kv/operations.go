package kv

import (
	"context"
	"fmt"
	"strconv"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

const maxStats = 1 << 20

// Address names a document.
type Address struct {
	VBucket    uint16
	Collection uint32
	Key        string
}

// Result is the outcome of an operation on a document.
type Result struct {
	// Status is success, not-found, exists or, for a durable write, ambiguous.
	// Any other is an error.
	Status memd.StatusCode
	CAS    uint64
	// Seqno is that of a set, add or delete, if HELLO granted seqnos.
	Seqno uint64
}

// Request starts a request about a document, for operations that have no
// method here.
func (c *Client) Request(opcode memd.CmdCode, at Address) mcbp.Frame {
	request := mcbp.Frame{Opcode: opcode, VBucket: at.VBucket}
	if c.Has(memd.FeatureCollections) {
		request.Key = mcbp.AppendKey(nil, at.Collection, at.Key)
	} else {
		request.Key = []byte(at.Key)
	}
	return request
}

// Set writes a document.
func (c *Client) Set(ctx context.Context, at Address, store mcbp.Store, value []byte) (Result, error) {
	return c.operate(ctx, memd.CmdSet, at, store.Append(nil), value)
}

// Delete deletes a document.
func (c *Client) Delete(ctx context.Context, at Address) (Result, error) {
	return c.operate(ctx, memd.CmdDelete, at, nil, nil)
}

// Get returns the response to a GET, whose status is success or not-found.
func (c *Client) Get(ctx context.Context, at Address) (*mcbp.Frame, error) {
	return c.Do(ctx, c.Request(memd.CmdGet, at), memd.StatusKeyNotFound)
}

func (c *Client) operate(ctx context.Context, opcode memd.CmdCode, at Address, extras, value []byte) (Result, error) {
	request := c.Request(opcode, at)
	request.Extras, request.Value = extras, value
	return c.Write(ctx, request)
}

// Write sends a request that changes a document.
func (c *Client) Write(ctx context.Context, request mcbp.Frame) (Result, error) {
	response, err := c.Do(ctx, request, memd.StatusKeyNotFound, memd.StatusKeyExists, memd.StatusSyncWriteAmbiguous)
	if err != nil {
		return Result{}, err
	}
	result := Result{Status: response.Status, CAS: response.CAS}
	if token, err := mcbp.ParseToken(response.Extras); err == nil {
		result.Seqno = token.Seqno
	}
	return result, nil
}

// FailoverLog returns a vbucket's failover log, which has at least one entry.
// Unlike its DCP twin, the command works on any connection.
func (c *Client) FailoverLog(ctx context.Context, vbucket uint16) (mcbp.FailoverLog, error) {
	response, err := c.Do(ctx, mcbp.Frame{Opcode: mcbp.CmdGetFailoverLog, VBucket: vbucket})
	if err != nil {
		return nil, err
	}
	if len(response.Value) == 0 {
		return nil, fmt.Errorf("the failover log of vbucket %d is empty", vbucket)
	}
	return mcbp.ParseFailoverLog(response.Value)
}

// Stats is a group of statistics, by name.
type Stats map[string]string

// Number returns a statistic that must be a whole number.
func (s Stats) Number(name string) (uint64, error) {
	number, err := strconv.ParseUint(s[name], 10, 64)
	if err != nil {
		return 0, fmt.Errorf("the stat %s is %.40q, not a number", name, s[name])
	}
	return number, nil
}

// Stats fetches a group, such as "dcp" or "vbucket-seqno 3".
func (c *Client) Stats(ctx context.Context, group string) (Stats, error) {
	deadline := c.Deadline()
	stats := Stats{}
	response, err := c.Do(ctx, mcbp.Frame{Opcode: memd.CmdStat, Key: []byte(group)})
	for ; err == nil && len(response.Key) > 0; response, err = c.response(ctx, memd.CmdStat, deadline) {
		if len(stats) == maxStats {
			return nil, fmt.Errorf("the stat group %q has more than %d entries", group, maxStats)
		}
		stats[string(response.Key)] = string(response.Value)
	}
	if err != nil {
		return nil, err
	}
	return stats, check(response, nil)
}
