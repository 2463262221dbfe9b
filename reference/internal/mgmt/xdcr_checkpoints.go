package mgmt

import (
	"encoding/json"
	"math"
	"net/http"
)

var checkpointRoutes = []route{
	{pattern: "POST /_goxdcr/_pre_replicate/{bucket}", permission: "cluster.bucket[{bucket}].data.docs!write", handle: preReplicate},
}

// preReplicate tells a replicator which branch of history a vbucket is on, and
// whether the point that its checkpoint names is part of that history.
func preReplicate(c *call) reply {
	var asked struct {
		VBucket uint16 `json:"vb"`
		// Point is a vbucket UUID and a seqno. It is absent without a checkpoint.
		Point *[2]uint64 `json:"commitopaque"`
	}
	if err := json.Unmarshal(c.body, &asked); err != nil {
		return refuse(http.StatusBadRequest, problems{"_": err.Error()})
	}
	if uuid := c.Form.Get("bucket_uuid"); uuid != "" && uuid != c.bucket.UUID() {
		return notFound
	}
	if int(asked.VBucket) >= c.bucket.Spec().VBuckets || c.bucket.Owner(asked.VBucket) != c.node.Index() {
		return asJSON(http.StatusNotFound, problems{"error": "not_found", "reason": "not_my_vbucket"})
	}
	branches := c.bucket.FailoverLog(asked.VBucket)
	status, end := http.StatusBadRequest, uint64(math.MaxUint64)
	for _, branch := range branches {
		if asked.Point == nil || asked.Point[0] == branch.UUID && asked.Point[1] <= end {
			status = http.StatusOK
		}
		end = branch.Seqno
	}
	return asJSON(status, struct {
		UUID uint64 `json:"vbopaque"`
	}{branches[0].UUID})
}
