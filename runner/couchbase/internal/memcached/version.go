package memcached

import (
	"strings"

	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
)

const oldestRelease = "5.5.0"

// releaseOf goes by what a build says of itself. One made outside a release's
// manifest calls itself 0.0.0, and is known by its commit if that has a tag, or
// else taken for the oldest release that has all of its parameters.
func releaseOf(general, config kv.Stats) cluster.Version {
	stated, _, _ := strings.Cut(general["version"], "-")
	if cluster.Version(stated).AtLeast("1.0") {
		return cluster.Version(stated)
	}
	if tag, ok := taggedCommits[general["memcached_version"][:min(len(general["memcached_version"]), commitDigits)]]; ok {
		return tag
	}
	for _, first := range firstParameters {
		if _, has := config[parameterPrefix+first.name]; has {
			return first.release
		}
	}
	return oldestRelease
}

// firstParameters has, newest first, a parameter that came with a release and
// has stayed.
var firstParameters = []struct {
	release cluster.Version
	name    string
}{
	{"8.0.0", "hlc_invalid_strategy"},
	{"7.6.6", "not_locked_returns_tmpfail"},
	{"7.6.2", "dcp_backfill_byte_drain_ratio"},
	{"7.6.0", "item_eviction_strategy"},
	{"7.2.1", "dcp_oso_backfill"},
	{"7.1.0", "checkpoint_max_size"},
	{"7.0.2", "defragmenter_mode"},
	{"7.0.0", "collections_drop_compaction_delay"},
	{"6.6.0", "durability_min_level"},
	{"6.5.0", "chk_expel_enabled"},
}

const commitDigits = 10

// taggedCommits are kv_engine's. A commit with several tags has the oldest.
var taggedCommits = map[string]cluster.Version{
	"9d9127443f": "5.5.0", "610e6d3880": "5.5.1", "84af631574": "5.5.2", "6d878c4478": "5.5.3", "4e8f55fe93": "5.5.4",
	"9ea0523f0a": "5.5.5", "90bd9f550a": "5.5.6", "d0c17cc8a8": "6.0.0", "94a16e416b": "6.0.1", "f29b4df830": "6.0.2",
	"a30fd9d57c": "6.0.3", "c4ede32c57": "6.0.4", "0df2087be7": "6.0.5", "2a368c3948": "6.5.0", "715d4c32c5": "6.5.1",
	"72614b453f": "6.5.2", "b08424f820": "6.6.0", "d16973029d": "6.6.1", "028f229b39": "6.6.2", "8f4df8119d": "6.6.3",
	"121f613b73": "6.6.4", "c7ce4bf96f": "6.6.5", "125434c41b": "7.0.0", "9ffdc309f6": "7.0.1", "d7889ff8c4": "7.0.2",
	"15cd7bf258": "7.0.4", "206fd0132e": "7.0.5", "f9c565b58b": "7.1.0", "84f34ca1ac": "7.1.1", "e093b2430c": "7.1.2",
	"62515e299a": "7.1.3", "ad7d202096": "7.1.4", "2fac25387a": "7.1.5", "4128ca720a": "7.1.6", "840f209f82": "7.2.0",
	"2da6480644": "7.2.1", "3071fdcc09": "7.2.4", "d6f7f5d339": "7.2.5", "3be4f51601": "7.2.6", "08b6593cb0": "7.2.7",
	"7777c6728f": "7.2.8", "10ce1dafc2": "7.2.9", "f5c8430b43": "7.6.0", "a64ec941bb": "7.6.1", "cfff435cf5": "7.6.2",
	"42f4bd1217": "7.6.3", "dac32ed7bc": "7.6.4", "b80914ca72": "7.6.5", "b74afcb5b8": "7.6.6", "80d8559809": "7.6.7",
	"887bb98279": "7.6.8", "2c98fcb3a0": "7.6.10", "a070cb10d4": "7.6.11", "664f4010e2": "7.6.12", "8c2b87e4e0": "8.0.0",
	"81d05fecc1": "8.0.1", "68b298574f": "8.0.2",
}
