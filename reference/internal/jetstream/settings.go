package jetstream

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/conform/conform/internal/natswire"
)

const (
	maxNameBytes           = 255
	maxStreamSubjects      = 256
	maxReplicas            = 5
	shortestPeriod         = 100 * time.Millisecond
	defaultDuplicateWindow = 2 * time.Minute
	unlimited              = -1
)

// settings is one version of a stream's configuration. It is never modified.
type settings struct {
	natswire.StreamConfig
	// revision counts the updates before it.
	revision int
}

func (s *settings) inMemory() bool { return s.Storage == natswire.StorageMemory }

type configRequest struct {
	natswire.StreamConfig
	lackedInStreams
	Mirror  *originRequest  `json:"mirror"`
	Sources []originRequest `json:"sources"`
}

type originRequest struct {
	natswire.Origin
	lackedInOrigins
}

// settings also says which feature is asked for that the reference lacks, if any.
func (r *configRequest) settings() (config *settings, lacked string) {
	config, lacked = &settings{StreamConfig: r.StreamConfig}, firstGiven(r.lackedInStreams)
	if r.Mirror != nil {
		config.Mirror, lacked = &r.Mirror.Origin, cmp.Or(lacked, firstGiven(r.Mirror.lackedInOrigins))
	}
	for _, source := range r.Sources {
		config.Sources, lacked = append(config.Sources, source.Origin), cmp.Or(lacked, firstGiven(source.lackedInOrigins))
	}
	return config, lacked
}

// readSettings takes the configuration from a request to create or update.
func (c *Cluster) readSettings(r request) (*settings, *natswire.APIError) {
	var asked configRequest
	if err := r.decodeStrictly(&asked); err != nil {
		return nil, err
	}
	config, lacked := asked.settings()
	if config.Name != r.stream {
		return nil, errNameMismatch
	}
	fillDefaults(config)
	if flaw := cmp.Or(lacked, flawInNames(config), flawInPolicies(config)); flaw != "" {
		return nil, invalidConfig(flaw)
	}
	if err := c.checkOrigins(config); err != nil {
		return nil, err
	}
	for _, other := range c.streams {
		taken := func(filter string) bool { return overlapsAny(other.config.Subjects, filter) }
		if other.config.Name != config.Name && slices.ContainsFunc(config.Subjects, taken) {
			return nil, errSubjectsOverlap
		}
	}
	return config, nil
}

func fillDefaults(config *settings) {
	if len(config.Subjects) == 0 && !config.copies() {
		config.Subjects = []string{config.Name}
	}
	config.Retention = cmp.Or(config.Retention, natswire.RetainLimits)
	config.Storage = cmp.Or(config.Storage, natswire.StorageFile)
	config.Discard = cmp.Or(config.Discard, natswire.DiscardOld)
	config.Compression = cmp.Or(config.Compression, "none")
	config.Replicas = cmp.Or(config.Replicas, 1)
	for _, limit := range [...]*int64{&config.MaxMsgs, &config.MaxMsgsPerSubject, &config.MaxBytes} {
		if *limit <= 0 {
			*limit = unlimited
		}
	}
	if config.MaxMsgSize <= 0 {
		config.MaxMsgSize = unlimited
	}
	if config.MarkerTTL > 0 {
		if config.AllowTTL = true; !config.AllowRollup {
			config.AllowRollup, config.DenyPurge = true, false
		}
	}
	if config.DuplicateWindow == 0 && !config.copies() {
		config.DuplicateWindow = min(defaultDuplicateWindow, cmp.Or(config.MaxAge, defaultDuplicateWindow))
	}
}

func validName(name string) bool {
	return name != "" && len(name) <= maxNameBytes && !strings.ContainsAny(name, ".*>/\\ \t\r\n")
}

func flawInNames(config *settings) string {
	if !validName(config.Name) {
		return "invalid stream name"
	}
	if len(config.Subjects) > maxStreamSubjects {
		return "too many subjects"
	}
	for i, filter := range config.Subjects {
		switch {
		case !natswire.ValidFilter(filter):
			return "invalid subject"
		case natswire.Overlap(filter, "$JS.>"):
			return "subjects overlap the JetStream API"
		case overlapsAny(config.Subjects[:i], filter):
			return "subjects overlap each other"
		}
	}
	return ""
}

func flawInPolicies(config *settings) string {
	switch {
	case config.Storage != natswire.StorageFile && config.Storage != natswire.StorageMemory:
		return "unknown storage"
	case !slices.Contains([]string{natswire.RetainLimits, natswire.RetainInterest, natswire.RetainWorkQueue}, config.Retention):
		return "unknown retention"
	case config.Discard != natswire.DiscardOld && config.Discard != natswire.DiscardNew:
		return "unknown discard policy"
	case config.Compression != "none" && config.Compression != "s2":
		return "unknown compression"
	case config.Replicas < 1 || config.Replicas > maxReplicas:
		return "invalid number of replicas"
	case config.MaxAge != 0 && config.MaxAge < shortestPeriod:
		return "max age is too short"
	case config.MarkerTTL != 0 && config.MarkerTTL < time.Second:
		return "the delete markers' TTL is too short"
	case config.DuplicateWindow != 0 && config.DuplicateWindow < shortestPeriod:
		return "duplicate window is too short"
	case config.MaxAge != 0 && config.DuplicateWindow > config.MaxAge:
		return "duplicate window exceeds max age"
	case config.AllowRollup && config.DenyPurge:
		return "rollups need permission to purge"
	case config.DiscardNewPerSubject && (config.Discard != natswire.DiscardNew || config.MaxMsgsPerSubject == unlimited):
		return "discard new per subject needs discard new and a limit per subject"
	}
	return ""
}

func flawInUpdate(old, next *settings) string {
	switch {
	case next.Storage != old.Storage:
		return "storage cannot change"
	case (old.Retention == natswire.RetainWorkQueue) != (next.Retention == natswire.RetainWorkQueue):
		return "retention cannot change to or from a work queue"
	case old.AllowTTL && !next.AllowTTL:
		return "TTLs cannot be switched off"
	case old.Sealed && !next.Sealed:
		return "a seal cannot be lifted"
	case old.DenyDelete && !next.DenyDelete:
		return "deny delete cannot be lifted"
	case old.DenyPurge && !next.DenyPurge:
		return "deny purge cannot be lifted"
	}
	return ""
}
