package bucket

import (
	"slices"
	"strconv"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// purgeAgeLife is how soon the cluster manager overwrites a purge age that was
// set behind its back.
const purgeAgeLife = 10 * time.Second

// params are a bucket's engine parameters. Its nodes share them.
type params struct {
	checkpointItems, checkpointBytes int
	checkpointRatio, recoveryMark    float64
	lowWatermark, backfillBytes      int
	purgeAge, managedPurgeAge        time.Duration
	purgeInterval, pagerInterval     time.Duration
	checkpointPeriod                 time.Duration
	// These are percentages of the quota.
	backfillThreshold, cursorDropMark float64
	inOrderOnly                       bool
}

func defaultParams(spec Spec) params {
	const purgeAge = 3 * 24 * time.Hour
	return params{
		checkpointItems: 10_000, checkpointRatio: 0.2, recoveryMark: 0.9,
		lowWatermark: spec.QuotaBytes / 4 * 3, backfillBytes: spec.BackfillBytes,
		backfillThreshold: 96, cursorDropMark: 50,
		purgeAge: purgeAge, managedPurgeAge: purgeAge,
		purgeInterval: time.Minute, pagerInterval: 10 * time.Minute,
	}
}

// PurgeAge returns how old an ephemeral bucket's tombstones must be to be purged.
func (b *Bucket) PurgeAge() time.Duration { return b.params.managedPurgeAge }

// SetPurgeAge changes PurgeAge.
func (b *Bucket) SetPurgeAge(age time.Duration) {
	b.params.purgeAge, b.params.managedPurgeAge = age, age
}

type parameter struct {
	family uint32
	// The parameter exists from since and, if that is not 0, below before.
	since, before Version
	// set is nil for a parameter that changes nothing here.
	set func(b *Bucket, value float64)
	// A parameter with choices takes one of them, and set gets its index.
	choices []string
}

var parameters = map[string]parameter{
	"chk_expel_enabled":      {family: mcbp.ParamFlush, since: V65},
	"mem_low_wat":            {family: mcbp.ParamFlush, set: func(b *Bucket, v float64) { b.params.lowWatermark = int(v) }},
	"backfill_mem_threshold": {family: mcbp.ParamFlush, set: func(b *Bucket, v float64) { b.params.backfillThreshold = v }},
	"exp_pager_stime": {family: mcbp.ParamFlush, set: func(b *Bucket, v float64) {
		b.params.pagerInterval = seconds(max(1, v))
		b.cluster.arm(&b.pager, b.params.pagerInterval)
	}},
	"ephemeral_metadata_purge_age": {family: mcbp.ParamFlush, set: func(b *Bucket, v float64) {
		b.params.purgeAge = seconds(v)
		b.cluster.arm(&b.purgeAgeReset, purgeAgeLife)
	}},
	"ephemeral_metadata_purge_interval": {family: mcbp.ParamFlush, set: func(b *Bucket, v float64) {
		if interval := seconds(v).Truncate(time.Second); interval != b.params.purgeInterval {
			b.params.purgeInterval = interval
			b.armPurger()
		}
	}},

	"chk_period": {family: mcbp.ParamCheckpoint, before: V76, set: func(b *Bucket, v float64) {
		b.params.checkpointPeriod = seconds(max(1, v))
		b.cluster.arm(&b.closer, b.params.checkpointPeriod)
	}},
	"chk_max_items":                         {family: mcbp.ParamCheckpoint, before: V76, set: func(b *Bucket, v float64) { b.params.checkpointItems = int(v) }},
	"checkpoint_max_size":                   {family: mcbp.ParamCheckpoint, since: V71, set: func(b *Bucket, v float64) { b.params.checkpointBytes = int(v) }},
	"checkpoint_memory_ratio":               {family: mcbp.ParamCheckpoint, since: V71, set: func(b *Bucket, v float64) { b.params.checkpointRatio = v }},
	"checkpoint_memory_recovery_upper_mark": {family: mcbp.ParamCheckpoint, since: V71, set: func(b *Bucket, v float64) { b.params.recoveryMark = v }},
	"checkpoint_memory_recovery_lower_mark": {family: mcbp.ParamCheckpoint, since: V71},

	"cursor_dropping_checkpoint_mem_upper_mark": {family: mcbp.ParamCheckpoint, before: V71, set: func(b *Bucket, v float64) { b.params.cursorDropMark = v }},
	"cursor_dropping_checkpoint_mem_lower_mark": {family: mcbp.ParamCheckpoint, before: V71},

	"dcp_oso_backfill": {family: mcbp.ParamDCP, since: V721, choices: []string{"disabled", "enabled", "auto"}, set: func(b *Bucket, v float64) {
		b.params.inOrderOnly = v == 0
	}},
	"dcp_backfill_byte_limit": {family: mcbp.ParamDCP, since: V76, set: func(b *Bucket, v float64) { b.params.backfillBytes = max(1, int(v)) }},
}

// seconds converts a number from a client, which may be of any size.
func seconds(n float64) time.Duration {
	const century = 100 * 365 * 24 * 60 * 60
	return time.Duration(min(n, century) * float64(time.Second))
}

// parseQuantity accepts a number that is neither negative nor absurd.
func parseQuantity(text string) (float64, bool) {
	n, err := strconv.ParseFloat(text, 64)
	return n, err == nil && n >= 0 && n < 1<<53
}

func (p parameter) parse(text string) (float64, bool) {
	if p.choices == nil {
		return parseQuantity(text)
	}
	index := slices.Index(p.choices, text)
	return float64(index), index >= 0
}

func setParam(s *session, request *mcbp.Frame) mcbp.Frame {
	family, err := mcbp.ParseUint32(request.Extras)
	if err != nil || len(request.Key) == 0 || len(request.Value) == 0 {
		return request.Reply(memd.StatusInvalidArgs)
	}
	p, known := parameters[string(request.Key)]
	if !known || p.family != family || !s.cluster.since(p.since) || (p.before != 0 && s.cluster.since(p.before)) {
		return request.Reply(memd.StatusKeyNotFound)
	}
	if p.set != nil {
		value, ok := p.parse(string(request.Value))
		if !ok {
			return request.Reply(memd.StatusInvalidArgs)
		}
		p.set(s.bucket, value)
		s.bucket.watchMemory()
	}
	return request.Reply(memd.StatusSuccess)
}
