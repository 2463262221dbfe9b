// Package dcpform holds the decisions about DCP that need only a connection's own
// frames. The judge of scenarios and the judge of watched traffic both make them.
package dcpform

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// Terms are what a connection has negotiated.
type Terms struct {
	Collections, JSON, Snappy                              bool
	StreamIDs, Noops, EndOnClose, OSO, PurgeMarkers        bool
	OSOAdvances, Expirations, AlwaysCompressed, FlatEvents bool
	// Unfamiliar says that a control was accepted whose effects are not known here,
	// such as one for replicas or for change history.
	Unfamiliar bool
	Open       memd.DcpOpenFlag
	Buffer     int
	// NoopInterval is 0 while it is the server's own.
	NoopInterval time.Duration
}

// Opened reports whether the open had any of the flags.
func (t *Terms) Opened(flags memd.DcpOpenFlag) bool { return t.Open&flags != 0 }

// Grant takes the features of a response to HELLO.
func (t *Terms) Grant(features []memd.HelloFeature) {
	t.Collections = slices.Contains(features, memd.FeatureCollections)
	t.JSON = slices.Contains(features, memd.FeatureJSON)
	t.Snappy = slices.Contains(features, memd.FeatureSnappy)
}

// Control takes a control that the producer has accepted.
func (t *Terms) Control(key, value string) {
	on := value == "true"
	switch key {
	case "enable_noop":
		t.Noops = on
	case "set_noop_interval":
		t.NoopInterval, _ = time.ParseDuration(value + "s")
	case "enable_stream_id":
		t.StreamIDs = on
	case "send_stream_end_on_client_close_stream":
		t.EndOnClose = t.EndOnClose || on
	case "enable_out_of_order_snapshots":
		t.OSO, t.OSOAdvances = true, !on
	case "enable_expiry_opcode":
		t.Expirations = on && t.Opened(memd.DcpOpenFlagIncludeDeleteTimes)
	case "force_value_compression":
		t.AlwaysCompressed = on
	case "flatbuffers_system_events":
		t.FlatEvents = on
	case "max_marker_version":
		t.PurgeMarkers = value == "2.2"
	case "connection_buffer_size":
		t.Buffer, _ = strconv.Atoi(value)
	case "set_priority", "backfill_order", "v7_dcp_status_codes", "include_deleted_user_xattrs",
		"supports_cursor_dropping", "supports_cursor_dropping_vulcan", "supports_hifi_MFU":
	default:
		t.Unfamiliar = true
	}
}

// LacksNoops reports whether noops are off although something needs them.
func (t *Terms) LacksNoops() bool {
	return !t.Noops && (t.Collections || t.Opened(memd.DcpOpenFlagIncludeXattrs))
}

// CheckDatatype refuses a document's datatype if it was not agreed. A producer
// sends the JSON bit whatever HELLO asked for.
func (t *Terms) CheckDatatype(datatype mcbp.Datatype) error {
	allowed := mcbp.JSON
	if t.Snappy || t.Opened(mcbp.OpenNoValueWithDatatype) {
		allowed |= mcbp.Snappy
	}
	if t.Opened(memd.DcpOpenFlagIncludeXattrs | mcbp.OpenNoValueWithDatatype) {
		allowed |= mcbp.Xattrs
	}
	if datatype.Has(^allowed) {
		return fmt.Errorf("its datatype is %#x, where only the bits %#x may be set", uint8(datatype), uint8(allowed))
	}
	return nil
}

// CheckDeletion refuses a layout that was not agreed.
func (t *Terms) CheckDeletion(layout mcbp.DeletionLayout) error {
	switch {
	case (layout != mcbp.DeletionV1) != t.Opened(memd.DcpOpenFlagIncludeDeleteTimes):
		return errors.New("a deletion has a delete time if, and only if, that was asked for")
	case layout == mcbp.Expiration && !t.Expirations:
		return errors.New("expirations were not enabled")
	}
	return nil
}

// CheckMarker refuses a version that was not agreed.
func (t *Terms) CheckMarker(version mcbp.MarkerVersion) error {
	if version == mcbp.MarkerV20 || version == mcbp.MarkerV22 && !t.PurgeMarkers {
		return errors.New("that version of the marker was not asked for")
	}
	return nil
}

// CheckEvent refuses an encoding of a system event that was not agreed.
func (t *Terms) CheckEvent(version uint8) error {
	if (version == mcbp.FlatVersion) != t.FlatEvents {
		return errors.New("an event is in FlatBuffers if, and only if, that was asked for")
	}
	return nil
}

const streamIDBytes = 3

// CheckEnvelope refuses a message that is not addressed as its stream is.
func CheckEnvelope(frame *mcbp.Frame, vbucket, streamID uint16) error {
	id, err := frame.StreamID()
	switch {
	case err != nil:
		return err
	case frame.Magic != mcbp.Request && frame.Magic != mcbp.FlexibleRequest:
		return fmt.Errorf("its magic is %#x", uint8(frame.Magic))
	case frame.VBucket != vbucket:
		return fmt.Errorf("it names vbucket %d, not %d", frame.VBucket, vbucket)
	case id == 0 && streamID != 0 && frame.Magic.IsFlexible() && bytes.HasPrefix(frame.Raw[mcbp.HeaderBytes:], mcbp.AppendStreamID(nil, streamID)):
		return errors.New("its header gives the framing extras a length of 0 although the three bytes of its stream id follow, so a client reads every later field from the wrong place")
	case id == 0 && streamID != 0:
		return fmt.Errorf("it lacks the stream id %d", streamID)
	case id != streamID:
		return fmt.Errorf("it has the stream id %d", id)
	case frame.Magic.IsFlexible() && (id == 0 || len(frame.Framing) != streamIDBytes):
		return errors.New("it has framing extras other than a stream id")
	}
	return nil
}
