package bucket

import (
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// controls are what a client has asked of its producer.
type controls struct {
	noops        bool
	noopInterval time.Duration
	// window is the flow-control buffer in bytes, or 0 for none.
	window           int
	endsOnClose      bool
	streamIDs        bool
	expirations      bool
	outOfOrder       bool
	advancesAfterOSO bool
	allowsCursorDrop bool
	forceCompression bool
	markerV22        bool
	flatEvents       bool
}

type controlKey struct {
	since Version
	// values lists what is allowed, unless apply parses the value itself.
	values []string
	// apply is nil where any behaviour is legal whatever the value.
	apply func(p *producer, value string) memd.StatusCode
}

var onlyTrue = []string{"true"}

var controlKeys = map[string]controlKey{
	"enable_noop":             {apply: enableNoop},
	"set_noop_interval":       {apply: setNoopInterval},
	"connection_buffer_size":  {apply: setWindow},
	"set_priority":            {values: []string{"high", "medium", "low"}},
	"backfill_order":          {since: V66, values: []string{"round-robin", "sequential"}},
	"v7_dcp_status_codes":     {since: V70, values: onlyTrue},
	"force_value_compression": {apply: forceCompression},
	"max_marker_version":      {since: V80, values: []string{"2.2"}, apply: raiseMarkerVersion},

	"supports_cursor_dropping":        {apply: allowCursorDrop},
	"supports_cursor_dropping_vulcan": {apply: allowCursorDrop},
	"supports_hifi_MFU":               {},
	"consumer_name":                   {since: V65},
	"include_deleted_user_xattrs":     {since: V66, values: onlyTrue, apply: confirmDeletedUserXattrs},

	"enable_stream_id":     {since: V65, values: onlyTrue, apply: toggle(func(p *producer) *bool { return &p.streamIDs })},
	"enable_expiry_opcode": {since: V65, apply: toggle(func(p *producer) *bool { return &p.expirations })},

	"flatbuffers_system_events":              {since: V72, values: onlyTrue, apply: toggle(func(p *producer) *bool { return &p.flatEvents })},
	"send_stream_end_on_client_close_stream": {apply: enableEndOnClose},
	"enable_out_of_order_snapshots":          {since: V70, values: []string{"true", "true_with_seqno_advanced"}, apply: enableOutOfOrder},

	"stream_buffer_size": {apply: refuseControl},
	"enable_sync_writes": {since: V65, apply: refuseControl},
	"change_streams":     {since: V72, apply: refuseControl},
}

func control(s *session, request *mcbp.Frame) mcbp.Frame {
	key, known := controlKeys[string(request.Key)]
	value := string(request.Value)
	switch {
	case !known || !s.cluster.since(key.since) || value == "" || len(request.Extras) > 0,
		key.values != nil && !slices.Contains(key.values, value):
		return request.Reply(memd.StatusInvalidArgs)
	case key.apply == nil:
		return request.Reply(memd.StatusSuccess)
	}
	return request.Reply(key.apply(s.producer, value))
}

func toggle(field func(*producer) *bool) func(*producer, string) memd.StatusCode {
	return func(p *producer, value string) memd.StatusCode {
		*field(p) = value == "true"
		return memd.StatusSuccess
	}
}

var allowCursorDrop = toggle(func(p *producer) *bool { return &p.allowsCursorDrop })

// enableEndOnClose cannot be undone.
func enableEndOnClose(p *producer, value string) memd.StatusCode {
	p.endsOnClose = p.endsOnClose || value == "true"
	return memd.StatusSuccess
}

// confirmDeletedUserXattrs only tells whether the open had that flag.
func confirmDeletedUserXattrs(p *producer, _ string) memd.StatusCode {
	if !p.has(mcbp.OpenDeletedUserXattrs) {
		return memd.StatusInvalidArgs
	}
	return memd.StatusSuccess
}

func refuseControl(*producer, string) memd.StatusCode { return memd.StatusNotSupported }

func enableNoop(p *producer, value string) memd.StatusCode {
	p.noops = value == "true"
	p.restartNoops()
	return memd.StatusSuccess
}

func setNoopInterval(p *producer, value string) memd.StatusCode {
	const shortest = 0.1
	interval, ok := parseQuantity(value)
	if !ok || interval < shortest || (interval != math.Trunc(interval) && !p.cluster.since(V76)) {
		return memd.StatusInvalidArgs
	}
	p.noopInterval = seconds(interval)
	p.restartNoops()
	return memd.StatusSuccess
}

func setWindow(p *producer, value string) memd.StatusCode {
	bytes, err := strconv.ParseUint(value, 10, 32)
	if err != nil {
		return memd.StatusInvalidArgs
	}
	if p.window = int(bytes); bytes == 0 {
		p.unacked = 0
	}
	return memd.StatusSuccess
}

func forceCompression(p *producer, value string) memd.StatusCode {
	if !p.session.features.has(memd.FeatureSnappy) {
		return memd.StatusInvalidArgs
	}
	p.forceCompression = value == "true"
	return memd.StatusSuccess
}

func raiseMarkerVersion(p *producer, _ string) memd.StatusCode {
	if !p.session.hasCollections() {
		return memd.StatusNotSupported
	}
	p.markerV22 = true
	return memd.StatusSuccess
}

func enableOutOfOrder(p *producer, value string) memd.StatusCode {
	advances := value != "true"
	if advances && !p.cluster.since(V71) {
		return memd.StatusInvalidArgs
	}
	p.outOfOrder, p.advancesAfterOSO = true, advances
	return memd.StatusSuccess
}
