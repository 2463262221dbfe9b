package cluster

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Pipeline is one of the two through which a node runs a replication.
type Pipeline struct {
	Replication
	Backfill bool
}

// Stats holds a pipeline's figures by their names in XDCR, such as
// docs_written. Its status is a figure too: pipeline_status_Running is 1 or 0.
type Stats map[string]int64

// sharedReading lets those who wait for a node's metrics at the same time share
// one request, since the page runs to megabytes.
type sharedReading struct {
	mu        sync.Mutex
	started   time.Time
	pipelines map[Pipeline]Stats
}

// ReadPipelines returns what one node reports of its pipelines, as of some time
// after the call. The result must not be changed.
func (c *Cluster) ReadPipelines(ctx context.Context, node Node) (map[Pipeline]Stats, error) {
	asked, latest := time.Now(), c.metrics[node.KV]
	latest.mu.Lock()
	defer latest.mu.Unlock()
	if latest.started.After(asked) {
		return latest.pipelines, nil
	}
	started := time.Now()
	page, err := c.fetch(ctx, get("/metrics").on(node))
	if err != nil {
		return nil, err
	}
	pipelines, err := parsePipelines(page)
	if err != nil {
		return nil, fmt.Errorf("the metrics of %s: %s", node.Management, c.quote(err.Error()))
	}
	latest.started, latest.pipelines = started, pipelines
	return pipelines, nil
}

func parsePipelines(page []byte) (map[Pipeline]Stats, error) {
	const prefix = "xdcr_"
	// The page joins the output of several services, and repeats TYPE lines in
	// a way that the parser refuses.
	var samples bytes.Buffer
	for line := range bytes.Lines(page) {
		if bytes.HasPrefix(line, []byte(prefix)) {
			samples.Write(bytes.TrimSpace(line))
			samples.WriteByte('\n')
		}
	}
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(&samples)
	if err != nil {
		return nil, err
	}
	pipelines := map[Pipeline]Stats{}
	for name, family := range families {
		for _, sample := range family.GetMetric() {
			labels := map[string]string{}
			for _, label := range sample.GetLabel() {
				labels[label.GetName()] = label.GetValue()
			}
			pipeline := Pipeline{
				Replication{labels["targetClusterUUID"], labels["sourceBucketName"], labels["targetBucketName"]},
				labels["pipelineType"] == "Backfill",
			}
			stat := strings.TrimSuffix(strings.TrimPrefix(name, prefix), "_total")
			if status := labels["status"]; status != "" {
				stat += "_" + status
			}
			if pipelines[pipeline] == nil {
				pipelines[pipeline] = Stats{}
			}
			pipelines[pipeline][stat] = int64(sample.GetUntyped().GetValue())
		}
	}
	return pipelines, nil
}
