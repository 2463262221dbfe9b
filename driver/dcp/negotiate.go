package dcp

import (
	"fmt"
	"strconv"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
)

func (c *consumer) negotiate(options dcp.Connect) error {
	features := []memd.HelloFeature{memd.FeatureXattr, memd.FeatureAltRequests}
	if options.Snappy || options.AcceptSnappy {
		features = append(features, memd.FeatureSnappy)
	}
	if !options.NoJSON {
		features = append(features, memd.FeatureJSON)
	}
	err := c.client.Open(c.ctx, c.login(!options.Legacy && c.site.Offers.Has(dcp.Collections), features...))
	if c.history.Failed() || err != nil && blame(c.judged, err) {
		return errOver
	}
	if err != nil {
		return err
	}
	open := mcbp.Frame{Opcode: memd.CmdDcpOpenConnection, Key: []byte(c.name), Extras: mcbp.AppendOpen(nil, openFlags(options))}
	if err := c.require(open); err != nil {
		return err
	}
	for _, control := range controls(options) {
		if err := c.require(mcbp.Frame{Opcode: memd.CmdDcpControl, Key: []byte(control.key), Value: []byte(control.value)}); err != nil {
			return err
		}
	}
	return nil
}

// require makes an error of the refusals that are not the producer's fault.
func (c *consumer) require(request mcbp.Frame) error {
	status, err := c.call(request)
	if err == nil && status != memd.StatusSuccess {
		return fmt.Errorf("%s %s: %w", request.Key, request.Value, &kv.StatusError{Opcode: request.Opcode, Status: status})
	}
	return err
}

func openFlags(options dcp.Connect) memd.DcpOpenFlag {
	flags := memd.DcpOpenFlagProducer
	add := func(wanted bool, flag memd.DcpOpenFlag) {
		if wanted {
			flags |= flag
		}
	}
	add(options.DeleteTimes || options.Expirations, memd.DcpOpenFlagIncludeDeleteTimes)
	add(options.NoValue, memd.DcpOpenFlagNoValue)
	add(options.DatatypeOnly, mcbp.OpenNoValueWithDatatype)
	add(options.Xattrs || options.DeletedXattrs, memd.DcpOpenFlagIncludeXattrs)
	add(options.DeletedXattrs, mcbp.OpenDeletedUserXattrs)
	return flags
}

type control struct{ key, value string }

func controls(options dcp.Connect) []control {
	var list []control
	add := func(wanted bool, key, value string) {
		if wanted {
			list = append(list, control{key, value})
		}
	}
	add(options.Noop == nil || *options.Noop > 0, "enable_noop", "true")
	if options.Noop != nil {
		add(*options.Noop > 0, "set_noop_interval", strconv.Itoa(*options.Noop))
	}
	add(options.Buffer > 0, "connection_buffer_size", strconv.Itoa(options.Buffer))
	add(options.StreamIDs, "enable_stream_id", "true")
	add(options.Expirations || options.BareExpirations, "enable_expiry_opcode", "true")
	add(options.Snappy, "force_value_compression", "true")
	add(options.OSO == "plain", "enable_out_of_order_snapshots", "true")
	add(options.OSO == "advanced", "enable_out_of_order_snapshots", "true_with_seqno_advanced")
	add(options.PurgeMarkers, "max_marker_version", "2.2")
	add(options.EndOnClose, "send_stream_end_on_client_close_stream", "true")
	add(options.DeletedXattrs, "include_deleted_user_xattrs", "true")
	add(options.FlatBuffers, "flatbuffers_system_events", "true")
	add(options.Priority != "", "set_priority", options.Priority)
	add(options.BackfillOrder != "", "backfill_order", options.BackfillOrder)
	add(options.CursorDropping != "", "supports_cursor_dropping", strconv.FormatBool(options.CursorDropping == "on"))
	add(options.V7Statuses, "v7_dcp_status_codes", "true")
	return list
}
