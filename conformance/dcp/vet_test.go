package dcp

import (
	"strconv"
	"strings"
	"testing"

	"github.com/conform/conform/conformance"
)

func parse(steps string) (*conformance.Scenario, error) {
	return conformance.Parse("test.scn", []byte("protocol dcp\n"+strings.ReplaceAll(steps, "; ", "\n")), Protocol)
}

func TestTheVetterNamesLineAndCause(t *testing.T) {
	for steps, cause := range map[string]string{
		"set k; bucket type=ephemeral":     "must be the first step",
		"set high":                         "names a seqno",
		"set default/k":                    "default collection",
		"set Key":                          "lower-case letter",
		"set a/k":                          `no collection "a"`,
		"set k count=65 size=1048576":      "at most",
		"state replica; set k":             "not active",
		"create-collection a scope=s":      `no scope "s"`,
		"create-scope s; create-scope s":   "has been used",
		"drop-collection a":                "can be dropped",
		"drop-collection default; set k":   `no collection "default"`,
		"modify-collection default":        "can be modified",
		"set k empty=true compressed=true": "no client compresses",
		"set k empty=true size=1":          "no size",
		"set k xattrs=user durable=commit": "cannot be durable",
		"set k; set k key-byte=0":          "another key-size",
		"bucket type=ephemeral; eject k":   "no disk",
		"query failover-log state=dead":    "only seqnos",
		"drop-scope default":               "can be dropped",
		"release-backfills":                "must alternate",
		"connect legacy=true oso=plain":    "need collections",
		"stream from=k":                    "names no seqno",
		"stream from=high@2":               "names no seqno",
		"stream to=a/*":                    "names no seqno",
		"resume":                           "no stream step without a name",
		"stream; close other":              `no stream step named "other"`,
		"listen 11m":                       "at most 10m",
		"stream; expect":                   "states nothing",
		"stream; expect holds=k":           "has not been written",
		"create-collection a; drop-collection a; delete a/k":          `no collection "a"`,
		"create-collection a; drop-collection a; create-collection a": "has been used",
		"create-collection a; set a/k key-size=247":                   "at most 246",
		"create-collection a id=9; create-collection b id=9":          "the next is 10",
		"create-scope s id=4294967295; create-scope t":                "have 32 bits",
		"connect no-value=true datatype-only=true":                    "rule each other out",
		"connect expirations=true bare-expirations=true":              "without delete times",
		"create-scope s; create-collection a scope=s; drop-scope s":   "still has a collection",
	} {
		place := "test.scn:" + strconv.Itoa(2+strings.Count(steps, ";")) + ":"
		if _, err := parse(steps); err == nil || !strings.Contains(err.Error(), place) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: want %s and %q, got %v", steps, place, cause, err)
		}
	}
}

func TestNeeds(t *testing.T) {
	for steps, want := range map[string]Capabilities{
		"set k; connect buffer=1; stream to=high; listen 5s":                        0,
		"connect legacy=true noop=0":                                                0,
		"connect noop=0":                                                            Collections,
		"stream filter=default flags=ignore-purged":                                 Collections | LaterFlags,
		"connect expirations=true; stream purge-seqno=purge":                        expirationMessages | purgeSeqnos,
		"bucket backfill-buffer=1; evict; purge; drop-cursors; failover; listen 2m": Provocations,
	} {
		scenario, err := parse(steps)
		if err != nil {
			t.Fatal(err)
		}
		if got := Needs(scenario); got != want {
			t.Errorf("%s needs %q, want %q", steps, got, want)
		}
	}
}
