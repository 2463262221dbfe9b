package xdcr_test

import (
	"bytes"
	"flag"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/sweep"
	"github.com/conform/conform/reference/inprocess"
)

var sweepSeed = flag.Uint64("sweep-seed", 1, "draw the sweep's new values from this seed")

// Between them these have every kind of frame, reply and document.
var swept = []string{
	"replicate; set k flags=7 expires=true xattrs=user,txn,system,sync; set gone xattrs=system; settle; delete gone; expire expired",
	"buckets resolution=lww versioning=true; set k on=target xattrs=sync; set k xattrs=user,sync; set gone; replicate mobile=true; settle; delete gone; settle; set gone",
	"set lost large=true; set lost on=target; set rejected; set rejected on=target; set won on=target; set won large=true rev=5; replicate",
	"buckets versioning=true; replicate two-way=true; set k; settle; set k on=target; settle; set k",
	"buckets versioning=true; replicate; hold k; set k rev=5; await k; set k on=target",
	"replicate compression=auto filter-binary=true; set k body=repetitive; set blob binary=true; refuse k",
	"replicate; lose k what=reply; set k",
	"refuse k status=not-my-vbucket; replicate; set k",
	"replicate; set k; settle; set k; settle; pause; resume; settle; pause; promote k lose=1; set k durable=true",
	"buckets collections=orders first-id=200; set k in=orders; replicate map=_default; settle; change map=_default,orders",
}

func recordOf(t *testing.T, steps string) *bytes.Buffer {
	t.Helper()
	scenario := must.Get(conformance.Parse("swept", []byte("protocol xdcr\n"+strings.ReplaceAll(steps, ";", "\n")), xdcr.Protocol))
	trial, record := &target.Trial{Scenario: scenario, History: conformance.NewHistory(scenario, nil)}, new(bytes.Buffer)
	end := trial.History.Record(record, conformance.Origin{}, time.Now)
	if err := must.Get(inprocess.New(inprocess.Options{})).Play(t.Context(), []*target.Trial{trial}); err != nil || trial.Err != nil {
		t.Fatal(steps, err, trial.Err)
	}
	if err := end(nil); err != nil {
		t.Fatal(err)
	}
	return record
}

func TestEveryChangeIsAFindingOrAFreedom(t *testing.T) {
	var tally sweep.Tally
	check, scenarios := tally.Check, swept
	if testing.Short() {
		check, scenarios = tally.Unexcused, swept[:1]
	}
	for _, steps := range scenarios {
		xdcr.Sweep(t, recordOf(t, steps), *sweepSeed, &tally)
	}
	t.Log(&tally)
	if err := check(must.Get(sweep.ReadFreedoms("../../docs/xdcr.md"))); err != nil {
		t.Error(err)
	}
	for _, message := range []string{
		"HELLO", "GET_META", "GET_META reply", "SUBDOC_LOOKUP", "SUBDOC_LOOKUP reply", "SET_WITH_META", "SET_WITH_META reply", "ADD_WITH_META",
		"DEL_WITH_META", "STREAM_REQUEST", "DCP", "copy", "original", "counters",
	} {
		if !testing.Short() && !slices.Contains(tally.Messages(), message) {
			t.Errorf("no %s was swept", message)
		}
	}
}
