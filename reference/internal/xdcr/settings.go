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
	// FilterExpression is empty, or what parseExpression understands.
	FilterExpression string

	// ExplicitMapping replicates only what MappingRules name. A rule leads from
	// "scope" or "scope.collection" to the like, or to "" to exclude it.
	ExplicitMapping bool
	MappingRules    map[string]string

	Mobile bool
	// OptimisticThreshold is the size in bytes below which a write in plain
	// mode goes without a lookup.
	OptimisticThreshold int
	// Compression is Auto, Snappy or None.
	Compression string

	CheckpointInterval, PushInterval time.Duration
	// PullOnStart has a starting node ask its peers about its vbuckets.
	PullOnStart bool
}

// DefaultSettings are those of a new replication on a real cluster.
func DefaultSettings() Settings {
	return Settings{
		OptimisticThreshold: 256,
		Compression:         "Auto",
		CheckpointInterval:  10 * time.Minute,
		PushInterval:        20 * time.Minute,
		PullOnStart:         true,
	}
}

func (s *Settings) compresses() bool { return s.Compression != "None" }

// SettingError is a setting's refusal.
type SettingError struct {
	// Name is the setting's name in the REST API.
	Name string
	Err  error
}

func (e *SettingError) Error() string { return fmt.Sprintf("%s: %v", e.Name, e.Err) }
func (e *SettingError) Unwrap() error { return e.Err }

// Check says why a replication between two buckets cannot have these settings.
// The error is a *SettingError if one setting is to blame.
func (s *Settings) Check(source, target *Layout) error {
	switch {
	case source.ID == target.ID:
		return errors.New("a bucket cannot be replicated to itself")
	case source.LWW != target.LWW:
		return errors.New("the buckets have different conflict resolution types")
	case len(source.Chains) != len(target.Chains):
		return &SettingError{"toBucket", fmt.Errorf("it has %d vbuckets, and the source has %d", len(target.Chains), len(source.Chains))}
	case s.CheckpointInterval <= 0:
		return &SettingError{"checkpointInterval", errors.New("must be positive")}
	case s.PushInterval <= 0:
		return &SettingError{"replicateCkptIntervalMin", errors.New("must be positive")}
	case s.Mobile && (source.VersionedFrom == nil || target.VersionedFrom == nil):
		return &SettingError{"mobile", errors.New("needs enableCrossClusterVersioning on both buckets")}
	}
	if err := checkRules(s.MappingRules); err != nil {
		return &SettingError{"colMappingRules", err}
	}
	if _, err := parseExpression(s.FilterExpression); err != nil {
		return &SettingError{"filterExpression", err}
	}
	return nil
}

// adopt checks settings and makes them the current ones.
func (r *Replication) adopt(settings Settings) (err error) {
	if err := settings.Check(r.source, r.target); err != nil {
		return err
	}
	settings.MappingRules = maps.Clone(settings.MappingRules)
	r.settings = settings
	r.expression, err = parseExpression(settings.FilterExpression)
	return err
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
	// The builds that lost the event changed mobile under a running pipeline.
	newMode := now.Mobile != old.Mobile && !r.Knobs.Has(lostCREvent) || now.compresses() != old.compresses()
	if !restream && !newRules && !newExpression && !newMode && now.Paused == old.Paused {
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
