package memcached

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
)

func TestABuildIsKnownByItsVersionThenItsCommitThenItsParameters(t *testing.T) {
	const tagged, untagged = "206fd0132e3fb88cc35b032fd97f431bd619ca65", "0123456789abcdef"
	parameters := kv.Stats{"ep_chk_expel_enabled": "true", "ep_defragmenter_mode": "auto_pid"}
	for _, build := range []struct {
		version, commit string
		config          kv.Stats
		want            cluster.Version
	}{
		{"7.0.4-7279", tagged, parameters, "7.0.4"},
		{"0.0.0-0000", tagged, parameters, "7.0.5"},
		{"0.0.0-0000", untagged, parameters, "7.0.2"},
		{"unknown", "", nil, "5.5.0"},
	} {
		if got := releaseOf(kv.Stats{"version": build.version, "memcached_version": build.commit}, build.config); got != build.want {
			t.Errorf("%+v: got %s", build, got)
		}
	}
}

func TestAManifestNeverReusesAnID(t *testing.T) {
	m := newManifest()
	err := errors.Join(
		m.change(http.MethodPost, "old", named{}), m.change(http.MethodDelete, "old", named{}), m.change(http.MethodPost, "s", named{}),
		m.change(http.MethodPost, "s", named{Name: "a"}), m.change(http.MethodPost, "s", named{"b", 200, 5}),
		m.change(http.MethodPatch, "s", named{Name: "b", MaxTTL: 6}), m.change(http.MethodDelete, "s", named{Name: "a"}), m.change(http.MethodPost, "_default", named{Name: "c"}),
	)
	got, _ := json.Marshal(m)
	const want = `{"uid":"8","scopes":[{"name":"_default","uid":"0","collections":[{"name":"_default","uid":"0"},{"name":"c","uid":"c9"}]},` +
		`{"name":"s","uid":"9","collections":[{"name":"b","uid":"c8","maxTTL":6}]}]}`
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
	if err := m.change(http.MethodPost, "old", named{Name: "a"}); !errors.Is(err, errNoScope) {
		t.Errorf("a collection in a dropped scope: %v", err)
	}
}

func TestASettingReplacesADefaultButNotTheKitsOwn(t *testing.T) {
	n := &Node{dir: "/a;b", settings: []Setting{{"compression_mode", "off"}, {"dbname", "/elsewhere"}, {"alog_path", "/elsewhere"}}}
	got := n.engineConfig(newBucket("b", false, 100))
	if strings.Contains(got, "passive") || strings.Contains(got, "elsewhere") || strings.Contains(got, "ephemeral_") ||
		!strings.Contains(got, "compression_mode=off") || !strings.Contains(got, `a\;b`) {
		t.Errorf("got %s", got)
	}
}
