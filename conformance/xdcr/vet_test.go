package xdcr

import (
	"fmt"
	"strings"
	"testing"

	"github.com/conform/conform/conformance"
)

// parse takes steps that are separated by semicolons.
func parse(steps string) (*conformance.Scenario, error) {
	return conformance.Parse("test.scn", []byte("protocol xdcr\n"+strings.ReplaceAll(steps, ";", "\n")), Protocol)
}

func TestTheLastStepIsRefusedWithItsCause(t *testing.T) {
	for steps, cause := range map[string]string{
		"set k; buckets":                              "must be the first step",
		"buckets collections=a,a":                     "named twice",
		"buckets collections=_a":                      "starts with _",
		"buckets collections=a.b":                     "letters, digits",
		"buckets collections=a,b,c,d,e,f,g,h,i":       "more than 8 collections",
		"replicate; replicate":                        "one replication",
		"replicate mobile=true":                       "versioning=true",
		"replicate absent-key=set":                    "versioning=true",
		"replicate two-way=true map=_default":         "two-way",
		"replicate map=orders":                        "orders",
		"replicate map=_default,_default":             "mapped twice",
		"replicate key-prefix=a.*":                    "letters, digits",
		"change filter-binary=true":                   "no replication yet",
		"replicate; change":                           "names no setting",
		"replicate; change key-prefix=(":              "letters, digits",
		"replicate two-way=true; change map=_default": "two-way",
		"pause":                    "no replication yet",
		"replicate; pause; settle": "is paused",
		"replicate; resume":        "not paused",
		"set k on=middle":          "middle",
		"set k in=orders":          "orders",
		"set k xattrs=user,user":   "named twice",
		"set k value=a:b":          "letters, digits",
		"set " + strings.Repeat("k", 249) + " count=2":     "1 to 250",
		"lock k-2; set k on=target count=2":                "k-2 is locked",
		"lock k; unlock k; unlock k":                       "not locked",
		"lock k; replicate; settle; unlock k":              "not locked",
		"drop-collection _default":                         "cannot come back",
		"create-collection c":                              "only a dropped collection",
		"hold k; hold k":                                   "held already",
		"replicate; await k":                               "not held",
		"release":                                          "nothing is held",
		"restart owner=k":                                  "no replication yet",
		"replicate; failover owner=k":                      "nodes=2",
		"replicate; enable-versioning":                     "must come before",
		"buckets versioning=true; enable-versioning":       "on already",
		"replicate; change mobile=true":                    "enable-versioning",
		"replicate; pause; checkpoint":                     "is paused",
		"wait 31m":                                         "at most 30m",
		"replicate; settle; set k; expect k":               `follow a "settle"`,
		"replicate; settle; expect k state=absent value=v": "only a live document",
		"replicate; settle; expect-stats":                  "names no counter",
		"buckets first-id=128":                             "needs collections",
		"set k xattrs=user durable=true":                   "cannot be durable",
		"set k expires=true expiry=4000000000":             "not both",
		"set k large=true size=64":                         "not both",
		"set k body=empty size=64":                         "has no size",
		"refuse k request=lookup status=exists":            "only a write",
		"replicate map=_default:!":                         "goes with *",
		"replicate map=*,_default":                         "takes no other pair",
		"replicate; renew-collection _default":             "cannot come back",
		"set k xattrs=vector,merged":                       "the same xattr",
		"purge k":                                          "no replication yet",
		"replicate two-way=true; promote k":                "one-way",
		"replicate; lock k; promote k on=target":           "locked document",
		"set k count=2000 size=20000":                      "more than 24 MiB",
		"set k count=400 xattrs=long":                      "more than 24 MiB",

		"buckets collections=c; set " + strings.Repeat("k", 247):                               "at most 246 bytes",
		strings.Repeat("set k count=2000;", 50) + "delete k":                                   "more than 100000 documents",
		"replicate; settle" + strings.Repeat("; expect k count=2000", 101):                     "more than 200000 documents",
		strings.Repeat("set k count=2000;", 50) + "replicate" + strings.Repeat("; settle", 51): "more than 5000000 times",

		"replicate; settle; expect-stats from=target lost=0":                "nothing replicates from the target",
		"buckets nodes=3; replicate; failover owner=k; failover owner=k":    "one failover",
		"buckets collections=c; drop-collection c; drop-collection c":       "dropped already",
		"buckets collections=c; drop-collection c; delete k in=c on=target": "is dropped",
		"buckets collections=c; drop-collection c; replicate two-way=true":  "two-way",
		"buckets collections=c; replicate two-way=true; drop-collection c":  "two-way",
		"buckets collections=c; lock k in=c; drop-collection c":             "holds a locked document",
	} {
		line := fmt.Sprintf("test.scn:%d:", strings.Count(steps, ";")+2)
		if _, err := parse(steps); err == nil || !strings.HasPrefix(err.Error(), line) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want %s … %s", steps, err, line, cause)
		}
	}
}
