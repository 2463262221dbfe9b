package cluster

import (
	"bytes"
	"context"
	"fmt"
	"strings"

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

// ReadPipelines returns what one node reports of its pipelines, as of some time
// after the call. The result is shared, since the page runs to megabytes.
func (c *Cluster) ReadPipelines(ctx context.Context, node Node) (map[Pipeline]Stats, error) {
	return c.metrics[node.KV].Get(func() (map[Pipeline]Stats, error) {
		page, err := c.fetch(ctx, get("/metrics").on(node))
		if err != nil {
			return nil, err
		}
		pipelines, err := parsePipelines(page)
		if err != nil {
			return nil, fmt.Errorf("the metrics of %s: %s", node.Management, c.quote(err.Error()))
		}
		return pipelines, nil
	})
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
