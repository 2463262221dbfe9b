package dcp

import (
	"strings"
	"testing"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

func TestAnAcceptedRequestMustReturnTheFailoverLog(t *testing.T) {
	for name, log := range map[string][]byte{
		"none":           nil,
		"one cut short":  rigLog[:len(rigLog)-1],
		"another branch": mcbp.FailoverLog{{UUID: rigUUID + 1}}.Append(nil),
		"another seqno":  mcbp.FailoverLog{{UUID: rigUUID, Seqno: 1}}.Append(nil),
		"an entry more":  mcbp.FailoverLog{{UUID: rigUUID}, {UUID: 1}}.Append(nil),
	} {
		r := newRig(newest)
		r.call(request(0, 0, ""), memd.StatusSuccess, log)
		if found := r.history.Judge(nil).Findings; len(found) != 1 || found[0].Rule != requestDecision.ID || !strings.Contains(found[0].Message, "failover log") {
			t.Errorf("%s gave %+v", name, found)
		}
	}
}
