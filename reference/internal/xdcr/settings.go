package xdcr

import (
	"errors"
	"fmt"
	"maps"
	"time"
)

// Settings are what a user can change about a replication.
type Settings struct {
	Paused bool

	FilterBinary, FilterDeletion, FilterExpiration bool
	// FilterBypassExpiry takes the expiry off each document.
	FilterBypassExpiry bool
	// FilterExpression is empty, or REGEXP_CONTAINS(META().id, "pattern").
	FilterExpression string

	// ExplicitMapping replicates only what MappingRules name. A rule leads from
	// "scope" or "scope.collection" to the like, or to "" to exclude it.
	ExplicitMapping bool
	MappingRules    map[string]string

	Mobile bool
	// OptimisticThreshold is the size in bytes below which a write in plain
	// mode goes without a lookup.
	OptimisticThreshold int

	CheckpointInterval, PushInterval time.Duration
	// PullOnStart has a starting node ask its peers about its vbuckets.
	PullOnStart bool
}

// DefaultSettings are those of a new replication on a real cluster.
func DefaultSettings() Settings {
	return Settings{
		OptimisticThreshold: 256,
		CheckpointInterval:  10 * time.Minute,
		PushInterval:        20 * time.Minute,
		PullOnStart:         true,
	}
}

// SettingError is a setting's refusal.
type SettingError struct {
	// Name is the setting's name in the REST API.
	Name string
	Err  error
}

func (e *SettingError) Error() string { return fmt.Sprintf("%s: %v", e.Name, e.Err) }
func (e *SettingError) Unwrap() error { return e.Err }

// adopt checks settings and makes them the current ones.
func (r *Replication) adopt(settings Settings) error {
	switch {
	case settings.CheckpointInterval <= 0:
		return &SettingError{"checkpointInterval", errors.New("must be positive")}
	case settings.PushInterval <= 0:
		return &SettingError{"replicateCkptIntervalMin", errors.New("must be positive")}
	case settings.Mobile && (r.source.VersionedFrom == nil || r.target.VersionedFrom == nil):
		return &SettingError{"mobile", errors.New("needs enableCrossClusterVersioning on both buckets")}
	}
	if err := checkRules(settings.MappingRules); err != nil {
		return &SettingError{"colMappingRules", err}
	}
	keyFilter, err := parseExpression(settings.FilterExpression)
	if err != nil {
		return &SettingError{"filterExpression", err}
	}
	settings.MappingRules = maps.Clone(settings.MappingRules)
	r.settings, r.keyFilter = settings, keyFilter
	return nil
}

// Settings returns a copy of the current settings.
func (r *Replication) Settings() Settings {
	settings := r.settings
	settings.MappingRules = maps.Clone(settings.MappingRules)
	return settings
}

// Change replaces the settings. Unless skipRestream is set, a new filter
// expression sends every document through again.
func (r *Replication) Change(settings Settings, skipRestream bool) error {
	r.observe()
	old := r.settings
	if err := r.adopt(settings); err != nil {
		return err
	}
	r.apply(old, skipRestream)
	return nil
}

// Pause checkpoints and stops every pipeline.
func (r *Replication) Pause() { r.setPaused(true) }

// Resume starts them again from their checkpoints.
func (r *Replication) Resume() { r.setPaused(false) }

func (r *Replication) setPaused(paused bool) {
	r.observe()
	old := r.settings
	r.settings.Paused = paused
	r.apply(old, false)
}

// apply does what the step from the old settings to the current ones calls for.
// The filter flags call for nothing, since each event looks at them afresh.
func (r *Replication) apply(old Settings, skipRestream bool) {
	now := &r.settings
	newExpression := now.FilterExpression != old.FilterExpression
	restream := now.ExplicitMapping != old.ExplicitMapping || newExpression && !skipRestream
	newRules := now.ExplicitMapping && !maps.Equal(now.MappingRules, old.MappingRules)
	if !restream && !newRules && !newExpression && now.Mobile == old.Mobile && now.Paused == old.Paused {
		return
	}
	if now.Paused && r.Knobs.Has(pauseIgnored) {
		return
	}
	raised := newRules && !restream && r.reroute()
	r.stopAll(saveCheckpoints)
	resumed := old.Paused && !now.Paused
	if restream && (!old.Paused || !r.Knobs.Has(pausedRestreamSkipped)) || resumed && r.Knobs.Has(resumeFromZero) {
		r.forgetProgress()
	}
	if restream {
		r.Knobs.Reach("xdcr/restream")
	}
	if raised && !now.Paused {
		r.startAndPush()
	} else {
		r.startAll()
	}
}
