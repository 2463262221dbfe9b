package mgmt

import (
	"bytes"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/conform/conform/reference/internal/bucket"
	"github.com/conform/conform/reference/internal/xdcr"
)

var statsRoutes = []route{
	{pattern: "GET /pools/default/tasks", permission: "cluster.tasks!read", handle: getTasks},
	{pattern: "GET /metrics", permission: "cluster.admin.stats_export!read", since: bucket.V70, handle: getMetrics},
	{pattern: "GET " + bucketPath + "/stats/{stat}", permission: "cluster.bucket[{bucket}].stats!read", handle: getLegacyStat},
}

// The values of the status label.
const (
	running = "Running"
	paused  = "Paused"
	failing = "Error"
)

func (r *replication) status(node int, kind xdcr.Pipeline) string {
	switch up := r.Running(node, kind); {
	case r.Settings().Paused || kind == xdcr.Backfill && !up:
		return paused
	case !up || r.target.Err() != nil:
		return failing
	}
	return running
}

type taskHeader struct {
	Type   string `json:"type"`
	Status string `json:"status"`
}

type replicationTask struct {
	taskHeader
	ID              string   `json:"id"`
	Source          string   `json:"source"`
	Target          string   `json:"target"`
	CancelURI       string   `json:"cancelURI"`
	SettingsURI     string   `json:"settingsURI"`
	ReplicationType string   `json:"replicationType"`
	Continuous      bool     `json:"continuous"`
	Paused          bool     `json:"pauseRequested"`
	Filter          string   `json:"filterExpression"`
	RefreshSeconds  int      `json:"recommendedRefreshPeriod"`
	ChangesLeft     int64    `json:"changesLeft"`
	DocsChecked     int64    `json:"docsChecked"`
	DocsWritten     int64    `json:"docsWritten"`
	Errors          []string `json:"errors"`
}

func getTasks(c *call) reply {
	tasks := []any{taskHeader{"rebalance", "notRunning"}}
	for _, r := range c.XDCR.current() {
		tasks = append(tasks, c.describeTask(r))
	}
	return asJSON(http.StatusOK, tasks)
}

func (c *call) describeTask(r *replication) replicationTask {
	settings, escapedID := r.Settings(), url.PathEscape(r.id())
	task := replicationTask{
		taskHeader: taskHeader{"xdcr", "running"}, ID: r.id(),
		Source: r.sourceName(), Target: "/remoteClusters/" + r.via.UUID + "/buckets/" + r.targetName(),
		CancelURI: cancelPath + escapedID, SettingsURI: settingsPath + escapedID, ReplicationType: "xmem", Continuous: true,
		Paused: settings.Paused, Filter: settings.FilterExpression, RefreshSeconds: 10, Errors: []string{},
	}
	for node := range c.Cluster.Nodes() {
		stats := r.Stats(node, xdcr.Main)
		task.ChangesLeft += stats[xdcr.ChangesLeft]
		task.DocsChecked += stats[xdcr.DocsChecked]
		task.DocsWritten += stats[xdcr.DocsWritten]
		switch r.status(node, xdcr.Main) {
		case paused:
			task.Status = "paused"
		case failing:
			task.Status = "notRunning"
		}
	}
	if err := r.target.Err(); err != nil {
		task.Errors = append(task.Errors, err.Error())
	}
	return task
}

// laterMetrics holds the figures that came later than the metrics did.
var laterMetrics = map[xdcr.Stat]func(bucket.Version) bool{xdcr.DocsFailedCRTarget: since(bucket.V71), xdcr.BinaryFiltered: hasBinaryFilter}

// gauges are the figures that can fall, although their names end in _total too.
var gauges = []xdcr.Stat{xdcr.ChangesLeft, xdcr.DocsChecked, xdcr.DocsProcessed, xdcr.DocsFiltered, xdcr.DocsUnableToFilter}

// reading is one pipeline on one node.
type reading struct {
	labels, status string
	stats          xdcr.Stats
}

func (c *call) readPipelines() (readings []reading) {
	for _, r := range c.XDCR.current() {
		for _, kind := range []xdcr.Pipeline{xdcr.Main, xdcr.Backfill} {
			stats := r.Stats(c.node.Index(), kind)
			if kind == xdcr.Backfill && stats == (xdcr.Stats{}) {
				continue
			}
			labels := fmt.Sprintf("targetClusterUUID=%q, sourceBucketName=%q, targetBucketName=%q, pipelineType=%q",
				r.via.UUID, r.sourceName(), r.targetName(), kind)
			readings = append(readings, reading{labels, r.status(c.node.Index(), kind), stats})
		}
	}
	return readings
}

// getMetrics writes the page by hand, to have the spaces that the real one has
// before and within the braces.
func getMetrics(c *call) reply {
	var page bytes.Buffer
	readings, version := c.readPipelines(), c.Cluster.Version()
	if len(readings) == 0 {
		return plainText(http.StatusOK, "")
	}
	for stat := range xdcr.Stat(len(xdcr.Stats{})) {
		if known := laterMetrics[stat]; known != nil && !known(version) {
			continue
		}
		kind := "counter"
		if slices.Contains(gauges, stat) {
			kind = "gauge"
		}
		fmt.Fprintf(&page, "# TYPE xdcr_%s_total %s\n", stat, kind)
		for _, r := range readings {
			fmt.Fprintf(&page, "xdcr_%s_total {%s} %d\n", stat, r.labels, r.stats[stat])
		}
		page.WriteByte('\n')
	}
	if version > bucket.V72 {
		writeStatuses(&page, readings)
	}
	return plainText(http.StatusOK, page.String())
}

func writeStatuses(page *bytes.Buffer, readings []reading) {
	page.WriteString("# TYPE xdcr_pipeline_status gauge\n")
	for _, r := range readings {
		for _, status := range []string{running, paused, failing} {
			value := 0
			if status == r.status {
				value = 1
			}
			fmt.Fprintf(page, "xdcr_pipeline_status {%s, status=%q} %d\n", r.labels, status, value)
		}
	}
}

// legacyStats are the figures that the older route knows.
var legacyStats = []xdcr.Stat{
	xdcr.ChangesLeft, xdcr.DocsChecked, xdcr.DocsWritten, xdcr.DocsFailedCRSource, xdcr.DocsFiltered, xdcr.DocsReceivedFromDCP,
}

// getLegacyStat answers for replications/ID/STAT, with one sample for each node.
func getLegacyStat(c *call) reply {
	for _, r := range c.XDCR.current() {
		name, ofThis := strings.CutPrefix(c.PathValue("stat"), "replications/"+r.id()+"/")
		at := slices.IndexFunc(legacyStats, func(stat xdcr.Stat) bool { return stat.String() == name })
		if !ofThis || at < 0 || r.source != c.bucket {
			continue
		}
		samples := map[string][]int64{}
		for index, node := range c.Cluster.Nodes() {
			if node.Up() {
				samples[node.ConfigNode().Hostname] = []int64{r.Stats(index, xdcr.Main)[legacyStats[at]]}
			}
		}
		return asJSON(http.StatusOK, struct {
			Timestamps []int64            `json:"timestamp"`
			Samples    map[string][]int64 `json:"nodeStats"`
		}{[]int64{time.Now().UnixMilli()}, samples})
	}
	return notFound
}
