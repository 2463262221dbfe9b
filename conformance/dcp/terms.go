package dcp

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// terms are what a connection has negotiated.
type terms struct {
	collections, json, snappy                              bool
	streamIDs, noops, endOnClose, oso, purgeMarkers        bool
	osoAdvances, expirations, alwaysCompressed, flatEvents bool
	open                                                   memd.DcpOpenFlag
	buffer                                                 int
	// noopInterval is 0 while it is the server's own.
	noopInterval time.Duration
}

func (t *terms) opened(flags memd.DcpOpenFlag) bool { return t.open&flags != 0 }

// negotiated takes the response to a HELLO, an open, a control or a noop. A
// consumer asks only for what the server's release has.
func (c *Connection) negotiated(request, response *mcbp.Frame) {
	key, value := string(request.Key), string(request.Value)
	switch status := response.Status; {
	case key == "force_value_compression" && !c.terms.snappy:
		// A server can be set to decline snappy.
	case outsideTheProtocol(status):
	case status != memd.StatusSuccess:
		c.fail(requestDecision, "the producer refused something that its release has: "+mcbp.Describe(request.Raw), "ok", mcbp.StatusName(status))
	case request.Opcode == memd.CmdHello:
		c.granted(request.Value, response.Value)
	case request.Opcode == memd.CmdDcpOpenConnection:
		c.terms.open, _ = mcbp.ParseOpen(request.Extras)
	case request.Opcode == memd.CmdDcpControl:
		c.terms.control(key, value)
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
	c.terms.collections = slices.Contains(features, memd.FeatureCollections)
	c.terms.json = slices.Contains(features, memd.FeatureJSON)
	c.terms.snappy = slices.Contains(features, memd.FeatureSnappy)
}

func (t *terms) control(key, value string) {
	on := value == "true"
	switch key {
	case "enable_noop":
		t.noops = on
	case "set_noop_interval":
		t.noopInterval, _ = time.ParseDuration(value + "s")
	case "enable_stream_id":
		t.streamIDs = on
	case "send_stream_end_on_client_close_stream":
		t.endOnClose = t.endOnClose || on
	case "enable_out_of_order_snapshots":
		t.oso, t.osoAdvances = true, !on
	case "enable_expiry_opcode":
		t.expirations = on && t.opened(memd.DcpOpenFlagIncludeDeleteTimes)
	case "force_value_compression":
		t.alwaysCompressed = on
	case "flatbuffers_system_events":
		t.flatEvents = on
	case "max_marker_version":
		t.purgeMarkers = value == "2.2"
	case "connection_buffer_size":
		t.buffer, _ = strconv.Atoi(value)
	}
}
