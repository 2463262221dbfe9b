package goxdcr

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/conform/conform/internal/child"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
)

const (
	defaultsPath = "/settings/replications"
	// firstVersioned is the first release whose manager lets versioning be used.
	firstVersioned = "7.6.6"
)

// FirstStartLimit is how long an untried program has to answer. goxdcr needs a
// fraction of a second.
const FirstStartLimit = 15 * time.Second

// Program is a goxdcr binary that has been seen to start.
type Program struct {
	// Version is the newest release whose internal settings it has. goxdcr has no
	// version of its own.
	Version cluster.Version
	// ClusterVersion is the release that the cluster around it imitates. It is
	// later if the program can do versioning ahead of that feature's release.
	ClusterVersion string
	// PlainSources says that version vectors name a bucket by its UUID alone.
	PlainSources bool

	path     string
	settings url.Values
}

// marks has, oldest first, an internal setting that each release brought.
var marks = []struct {
	release cluster.Version
	setting string
}{
	{"7.6.0", "PeerManifestsGetterSleepTimeSec"},
	{"7.6.2", "CapellaHostNameSuffix"},
	{"7.6.4", "CasPoisoningPreCheckEnabled"},
	{"7.6.6", "TempMCErrorDisplayDelayFactor"},
	{"8.0.0", "SrcHeartbeatEnabled"},
}

// Examine starts a program once, to learn what it is. The settings become the
// defaults of its replications.
func Examine(ctx context.Context, path string, settings url.Values, limit time.Duration) (p *Program, err error) {
	p = &Program{settings: settings, ClusterVersion: firstVersioned}
	if p.path, err = child.Find(path); err != nil {
		return nil, err
	}
	c, err := p.start(ctx, p.options(1), limit)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	for _, step := range []func(context.Context, *node) error{p.findVersion, p.findVersioning, p.checkSettings} {
		if err := step(ctx, c.nodes[0]); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func (p *Program) findVersion(ctx context.Context, n *node) error {
	var internal map[string]json.RawMessage
	if err := n.ask(ctx, "/xdcr/internalSettings", nil, &internal); err != nil {
		return fmt.Errorf("asking for its internal settings: %w", err)
	}
	for _, mark := range marks {
		if internal[mark.setting] == nil {
			break
		}
		p.Version = mark.release
	}
	if p.Version == "" {
		return fmt.Errorf("it is older than Couchbase Server %s, the oldest whose goxdcr the kit can start", marks[0].release)
	}
	return nil
}

// findVersioning lets a build from between two releases show what it can do.
func (p *Program) findVersioning(ctx context.Context, n *node) error {
	versioning := p.Version.AtLeast("7.6.4")
	// The ids of sources changed around 7.6.2, so no build of that time is tried.
	if !p.Version.AtLeast("7.6.2") {
		err := n.ask(ctx, defaultsPath+"?just_validate=1", url.Values{"mobile": {"Active"}}, nil)
		if err != nil && !errors.Is(err, errRefused) {
			return err
		}
		versioning, p.PlainSources = err == nil, true
	}
	if !versioning || p.Version.AtLeast(firstVersioned) {
		p.ClusterVersion = string(p.Version)
	}
	return nil
}

// checkSettings is needed since goxdcr ignores a setting that it does not know.
func (p *Program) checkSettings(ctx context.Context, n *node) error {
	var known map[string]json.RawMessage
	if err := n.ask(ctx, defaultsPath, p.defaults(), &known); err != nil {
		return fmt.Errorf("the server settings were %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(p.settings)) {
		if known[name] == nil {
			return text.Unknown("replication setting", name, slices.Sorted(maps.Keys(known)))
		}
	}
	return nil
}

func (p *Program) defaults() url.Values {
	// A pipeline that fails would wait ten seconds for its next try.
	form := url.Values{"failureRestartInterval": {"1"}}
	maps.Copy(form, p.settings)
	return form
}

// ManifestPoll is how often goxdcr is told to read the target's collections.
const ManifestPoll = time.Second

// tuning shortens the timers that a scenario would otherwise wait out, and
// changes nothing else.
func tuning() entry {
	value, _ := json.Marshal(map[string]map[string]int{"values": { // Numbers always encode.
		"WaitTimeBetweenMetadataChangeListeners": 10,
		"ManifestRefreshTgtInterval":             int(ManifestPoll / time.Second),
		"TimeoutCheckpointBeforeStop":            10,
		"TopologyChangeCheckInterval":            1,
		"MaxTopologyStableCountBeforeRestart":    1,
		"MaxTopologyChangeCountBeforeRestart":    2,
	}})
	return entry{Path: "/V2InternalSettings/InternalSettings", Value: value}
}
