package bucket_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/reference/internal/bucket"
)

var releases = strings.Fields("5.5.0 5.5.3 6.0.0 6.0.1 6.5.0 6.6.0 7.0.0 7.1.0 7.2.0 7.2.1 7.2.8 7.6.0 7.6.8 8.0.0")

type trait func(*rig) bool

func succeeds(p peer, request mcbp.Frame) bool { return p.call(request).Status == memd.StatusSuccess }

func granted(feature memd.HelloFeature) trait {
	return func(r *rig) bool { return r.connect(feature).Has(feature) }
}

func opens(flags memd.DcpOpenFlag) trait {
	return func(r *rig) bool { return succeeds(r.peer, open("n", flags|memd.DcpOpenFlagProducer)) }
}

func accepted(request mcbp.Frame) trait {
	return func(r *rig) bool { return succeeds(r.produce(0, memd.FeatureCollections), request) }
}

// streams reports whether a stream of one document on disk brings some words.
func streams(flags memd.DcpStreamAddFlag, words string) trait {
	return func(r *rig) bool {
		r.write("k")
		r.bucket.DropCheckpoints(0)
		p := r.produce(0)
		return succeeds(p, streamAll(flags)) && strings.Contains(p.heard(), words)
	}
}

// Each line lists the release tags of kv_engine at which a trait came or went.
func TestVersionsFollowTheReleaseTags(t *testing.T) {
	for _, test := range []struct {
		name, changes string
		has           trait
	}{
		{"unordered execution", "5.5.0", granted(memd.FeatureUnorderedExec)},
		{"flexible framing", "6.5.0", granted(memd.FeatureAltRequests)},
		{"collections", "7.0.0", granted(memd.FeatureCollections)},

		{"no value but its datatype", "5.5.3 6.0.0 6.0.1", opens(mcbp.OpenNoValueWithDatatype)},
		{"deleted user xattrs", "6.6.0", opens(mcbp.OpenDeletedUserXattrs | memd.DcpOpenFlagIncludeXattrs)},
		{"open flag 0x200", "", opens(0x200)},
		{"long names", "5.5.0 6.5.0", func(r *rig) bool { return succeeds(r.peer, open(strings.Repeat("n", 201), memd.DcpOpenFlagProducer)) }},

		{"stream ids", "6.5.0", accepted(control("enable_stream_id", "true"))},
		{"expirations", "6.5.0", accepted(control("enable_expiry_opcode", "true"))},
		{"backfill order", "6.6.0", accepted(control("backfill_order", "sequential"))},
		{"out of order", "7.0.0", accepted(control("enable_out_of_order_snapshots", "true"))},
		{"out of order, advanced", "7.1.0", accepted(control("enable_out_of_order_snapshots", "true_with_seqno_advanced"))},
		{"FlatBuffers", "7.2.0", accepted(control("flatbuffers_system_events", "true"))},
		{"fractions of a second", "7.6.0", accepted(control("set_noop_interval", "0.5"))},
		{"marker 2.2", "8.0.0", accepted(control("max_marker_version", "2.2"))},

		{"backfill threshold", "5.5.0", accepted(parameter(mcbp.ParamFlush, "backfill_mem_threshold", "0"))},
		{"checkpoint period", "5.5.0 7.6.0", accepted(parameter(mcbp.ParamCheckpoint, "chk_period", "1"))},
		{"a checkpoint on request", "5.5.0 7.6.0", accepted(about(mcbp.CmdCreateCheckpoint, ""))},
		{"lower mark", "5.5.0 7.1.0", accepted(parameter(mcbp.ParamCheckpoint, "cursor_dropping_checkpoint_mem_lower_mark", "0"))},
		{"upper mark", "5.5.0 7.1.0", accepted(parameter(mcbp.ParamCheckpoint, "cursor_dropping_checkpoint_mem_upper_mark", "0"))},
		{"choice of order", "7.2.1", accepted(parameter(mcbp.ParamDCP, "dcp_oso_backfill", "enabled"))},
		{"backfill buffer", "7.6.0", accepted(parameter(mcbp.ParamDCP, "dcp_backfill_byte_limit", "1"))},

		{"stream flag 0x08 overlooked", "5.5.0 7.2.0", streams(0x08, "MUTATION")},
		{"stream flag 0x100 overlooked", "5.5.0 7.2.0", streams(0x100, "MUTATION")},
		{"from-latest overlooked", "5.5.0 7.2.0", streams(mcbp.StreamFromLatest, "MUTATION")},
		{"from-latest not refused", "5.5.0 7.2.0 7.6.0", accepted(streamAll(mcbp.StreamFromLatest))},
		{"checkpoint flag from disk", "6.5.0", streams(0, "disk checkpoint")},
		{"keys without metadata", "7.6.0", func(r *rig) bool {
			r.write("k")
			r.bucket.DropCheckpoints(0)
			p := r.produce(memd.DcpOpenFlagNoValue)
			return succeeds(p, streamAll(0)) && p.rest()[1].CAS == 0
		}},
		{"to-latest heeds the filter", "7.6.0", func(r *rig) bool {
			r.write("k")
			_, err := r.bucket.CreateScope("s")
			r.check(err)
			fromHigh := r.resume(2)
			fromHigh.Flags = memd.DcpStreamAddFlagLatest
			return r.produce(0).call(streamRequest(fromHigh)).Status == memd.StatusRangeError
		}},
		{"the state is checked first", "7.2.8 7.6.0 7.6.8", func(r *rig) bool {
			r.bucket.SetState(0, memd.VbucketStateDead)
			return r.produce(0).call(streamRequest(r.resume(5))).Status == memd.StatusNotMyVBucket
		}},
		{"requests heed the backfill threshold", "7.6.0", func(r *rig) bool {
			r.answers("threshold", parameter(mcbp.ParamFlush, "backfill_mem_threshold", "0"), "ok")
			return r.produce(0).call(streamAll(0)).Status == memd.StatusOutOfMemory
		}},
		{"tasks by bucket", "7.6.0", func(r *rig) bool { return r.stat("tasks", "ep_tasks:tasks:b") != "" }},
	} {
		want := false
		for _, release := range releases {
			version, err := bucket.ParseVersion(release)
			want = want != slices.Contains(strings.Fields(test.changes), release)
			if got := test.has(newRig(t, bucket.Options{Version: version}, bucket.Spec{})); got != want || err != nil {
				t.Errorf("%s on %s: got %t, error %v", test.name, release, got, err)
			}
		}
	}
}
