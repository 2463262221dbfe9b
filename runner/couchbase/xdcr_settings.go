package couchbase

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/url"
	"strconv"
	"time"

	"github.com/conform/conform/conformance/xdcr"
	driver "github.com/conform/conform/driver/xdcr"
)

// initialForm leaves out the settings that are off, which an older version or
// the Community edition may lack.
func initialForm(settings xdcr.Replicate) url.Values {
	form := differences(xdcr.Replicate{}, settings)
	// A cluster may have a default of its own.
	form.Set(thresholdSetting, formOf(settings).Get(thresholdSetting))
	form.Set("statsInterval", "200")
	form.Set("checkpointInterval", strconv.Itoa(int(driver.CheckpointInterval/time.Second)))
	form.Set("replicateCkptIntervalMin", strconv.Itoa(int(driver.PushInterval/time.Minute)))
	if settings.Compression != "" {
		form.Set("compressionType", map[string]string{"auto": "Auto", "none": "None"}[settings.Compression])
	}
	if settings.Throttled {
		form.Set("networkUsageLimit", "1")
	}
	if settings.Narrow {
		maps.Copy(form, url.Values{"sourceNozzlePerNode": {"1"}, "targetNozzlePerNode": {"1"}, "docBatchSizeKb": {"10"}})
	}
	return form
}

const thresholdSetting = "optimisticReplicationThreshold"

// pullSetting makes a pipeline start from its peers' checkpoints and tasks too.
const pullSetting = "preReplicateVBMasterCheck"

// isScenarioSetting reports whether verdicts count on the value that scenarios
// give a setting. None does on the pull.
func isScenarioSetting(name string) bool {
	all := xdcr.Replicate{Mobile: true, Compression: "auto", Map: []xdcr.Mapping{}}
	return name != pullSetting && (formOf(all).Has(name) || initialForm(all).Has(name) || name == "pauseRequested")
}

func changeForm(before, after xdcr.Replicate) url.Values {
	form := differences(before, after)
	if form.Has("filterExpression") {
		form.Set("filterSkipRestream", strconv.FormatBool(after.SkipRestream))
	}
	return form
}

// restartsPipelines reports whether a change does so in every release.
func restartsPipelines(change url.Values) bool {
	return change.Has("colMappingRules") || change.Has("collectionsExplicitMapping") || change.Has("filterExpression")
}

func differences(before, after xdcr.Replicate) url.Values {
	form, old := formOf(after), formOf(before)
	for name := range form {
		if form.Get(name) == old.Get(name) {
			form.Del(name)
		}
	}
	return form
}

func formOf(settings xdcr.Replicate) url.Values {
	form := url.Values{
		"filterBinary":               {strconv.FormatBool(settings.FilterBinary)},
		"filterDeletion":             {strconv.FormatBool(settings.FilterDeletion)},
		"filterExpiration":           {strconv.FormatBool(settings.FilterExpiration)},
		"filterBypassExpiry":         {strconv.FormatBool(settings.BypassExpiry)},
		"filterExpression":           {settings.Expression()},
		"collectionsExplicitMapping": {strconv.FormatBool(settings.Map != nil)},
		thresholdSetting:             {strconv.Itoa(int(*cmp.Or(settings.Threshold, new(uint32(256)))))},
		pullSetting:                  {strconv.FormatBool(!settings.SkipPull)},
	}
	if settings.Map != nil {
		rules := map[string]*string{}
		for from, to := range settings.Rules() {
			if rules[from] = nil; to != "" {
				rules[from] = &to
			}
		}
		encoded, _ := json.Marshal(rules) // A map of strings always encodes.
		form.Set("colMappingRules", string(encoded))
	}
	if form.Set("mobile", "Off"); settings.Mobile {
		form.Set("mobile", "Active")
	}
	return form
}
