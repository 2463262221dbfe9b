package nats

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/internal/runid"
)

// kitStream matches the name of every stream that any run creates.
var kitStream = regexp.MustCompile(`^(?:KV_|OBJ_)?(conform_([a-z2-7]{10})_\d+_\d+(?:_\d+)?)$`)

// Leftovers implements target.Cleaner.
func (t *running) Leftovers(ctx context.Context) (leftovers []target.Leftover, err error) {
	if _, err := t.Open(ctx); err != nil {
		return nil, err
	}
	servers := t.servers()
	names, err := servers.StreamNames(ctx)
	t.lookAlikes = nil
	for _, name := range names {
		parts := kitStream.FindStringSubmatch(name)
		if parts == nil {
			continue
		}
		ours := runid.Base32.Made(parts[2])
		if !ours && err == nil {
			var config natswire.StreamConfig
			config, err = servers.Config(ctx, name)
			ours = err == nil && isFromBeforeChecks(config, parts[1])
		}
		if !ours {
			t.lookAlikes = append(t.lookAlikes, "stream "+name)
			continue
		}
		leftovers = append(leftovers, target.Leftover{
			What:   "stream " + name,
			Remove: func(ctx context.Context) error { return servers.Remove(ctx, []string{name}) },
		})
	}
	return leftovers, err
}

// LookAlikes implements target.Discerner.
func (t *running) LookAlikes() []string { return t.lookAlikes }

// isFromBeforeChecks knows the streams of the first release, whose ids have no
// check, by the settings that it gave all of them.
func isFromBeforeChecks(config natswire.StreamConfig, bucket string) bool {
	subjects := map[string]string{"": "", "KV_": "$KV.", "OBJ_": "$O."}[strings.TrimSuffix(config.Name, bucket)] + bucket + ".>"
	if !slices.Equal(config.Subjects, []string{subjects}) || config.Description != "" || config.MaxAge != 0 || config.MaxBytes > 0 || config.Retention != "limits" {
		return false
	}
	if forFrames := strings.HasSuffix(bucket, "_0_0"); forFrames {
		return config.Name == bucket && config.AllowRollup && config.AllowDirect
	}
	return config.DuplicateWindow == time.Hour && !config.AllowDirect
}
