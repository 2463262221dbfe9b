package bucket

import (
	"fmt"
	"regexp"
	"strconv"
)

// Version is a Couchbase Server release: 7.6.2 is 7_06_02.
type Version int

// The releases at which features arrived.
const (
	V55  Version = 5_05_00
	V65  Version = 6_05_00
	V66  Version = 6_06_00
	V70  Version = 7_00_00
	V71  Version = 7_01_00
	V72  Version = 7_02_00
	V721 Version = 7_02_01
	V76  Version = 7_06_00
	V766 Version = 7_06_06
	V80  Version = 8_00_00

	Newest = V80
)

var versionPattern = regexp.MustCompile(`^([5-8])\.(\d)(?:\.(\d\d?))?$`)

// ParseVersion reads "7.2" or "7.2.4".
func ParseVersion(s string) (Version, error) {
	var v Version
	if match := versionPattern.FindStringSubmatch(s); match != nil {
		for _, digits := range match[1:] {
			n, _ := strconv.Atoi(digits) // A missing patch number is 0.
			v = v*100 + Version(n)
		}
	}
	if v < V55 || v/100 > Newest/100 {
		return 0, fmt.Errorf("cannot imitate version %q; expected one from 5.5 to 8.0, such as 7.2 or 7.6.2", s)
	}
	return v, nil
}

func (v Version) String() string { return fmt.Sprintf("%d.%d.%d", v/1_00_00, v/100%100, v%100) }

// Build is the version as a server reports it, with a build number.
func (v Version) Build() string { return v.String() + "-0000" }

func (c *Cluster) since(v Version) bool { return c.options.Version >= v }

// sinceBackport is since for a change that an older line of releases got too.
func (c *Cluster) sinceBackport(v, backport Version) bool {
	return c.since(v) || c.since(backport) && c.options.Version/100 == backport/100
}
