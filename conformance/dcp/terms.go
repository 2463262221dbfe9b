package dcp

import (
	"fmt"
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// negotiated takes the response to a HELLO, an open, a control or a noop. A
// consumer asks only for what the server's release has.
func (c *Connection) negotiated(request, response *mcbp.Frame) {
	key, value := string(request.Key), string(request.Value)
	switch status := response.Status; {
	case key == "force_value_compression" && !c.terms.Snappy:
		// A server can be set to decline snappy.
	case outsideTheProtocol(status):
	case status != memd.StatusSuccess:
		c.fail(requestDecision, "the producer refused something that its release has: "+mcbp.Describe(request.Raw), "ok", mcbp.StatusName(status))
	case request.Opcode == memd.CmdHello:
		c.granted(request.Value, response.Value)
	case request.Opcode == memd.CmdDcpOpenConnection:
		c.terms.Open, _ = mcbp.ParseOpen(request.Extras)
	case request.Opcode == memd.CmdDcpControl:
		c.terms.Control(key, value)
	}
}

// outsideTheProtocol reports whether a refusal is about rights, limits or load.
func outsideTheProtocol(status memd.StatusCode) bool {
	const firstAboutAccess, lastAboutLimits = 0x1f, 0x3f
	return status >= firstAboutAccess && status <= lastAboutLimits && status != memd.StatusRangeError && status != memd.StatusRollback ||
		slices.Contains([]memd.StatusCode{memd.StatusNoBucket, memd.StatusOutOfMemory, memd.StatusBusy, memd.StatusTmpFail}, status)
}

func (c *Connection) granted(request, response []byte) {
	asked, _ := mcbp.ParseFeatures(request)
	features, err := mcbp.ParseFeatures(response)
	if err != nil || slices.ContainsFunc(features, func(feature memd.HelloFeature) bool { return !slices.Contains(asked, feature) }) {
		c.fail(negotiatedFormat, "HELLO granted a feature that was not asked for", fmt.Sprintf("some of %x", request), fmt.Sprintf("%.64x", response))
	}
	c.terms.Grant(features)
}
