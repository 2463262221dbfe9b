package dcp

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Key names a document: "k" in the default collection, "a/k" in collection a.
type Key string

// Split returns the key's collection and its name within it.
func (k Key) Split() (collection, name string) {
	if collection, name, ok := strings.Cut(string(k), "/"); ok {
		return collection, name
	}
	return Default, string(k)
}

// Keys lists the documents that the step writes.
func (s Set) Keys() []Key {
	if s.Count == 0 {
		return []Key{s.Key}
	}
	keys := make([]Key, s.Count)
	for i := range keys {
		keys[i] = s.Key + Key(strconv.Itoa(i+1))
	}
	return keys
}

// keyShape is what a key's first write has said of its form on the wire.
type keyShape struct {
	size     int
	prefixed bool
	first    uint8
}

func (s Set) shapesKey() bool { return s.KeySize > 0 || s.KeyByte != nil }

func (s Set) keyShape() keyShape {
	if s.KeyByte == nil {
		return keyShape{size: s.KeySize}
	}
	return keyShape{s.KeySize, true, *s.KeyByte}
}

// Point names a seqno by what it means, since a live vbucket has seqnos of its
// own. It is one of these, optionally followed by +N or -N:
//
//	k, a/k   the newest write to a document
//	k@2      the second write to it
//	a/*      the newest change to a collection
//	high     the vbucket's high seqno
//	purge    its purge seqno
//	0, max   the ends of the range
type Point string

// The points that name no write.
const (
	pointZero  = "0"
	pointHigh  = "high"
	pointPurge = "purge"
	pointMax   = "max"
)

const wholeCollection = "*"

type parsedPoint struct {
	key    Key
	write  int
	offset int64
}

var pointSyntax = regexp.MustCompile(`^([a-z0-9/*]+)(?:@([1-9][0-9]{0,5}))?([+-][0-9]{1,9})?$`)

func (p Point) parse() (parsedPoint, bool) {
	// Names are lower-case, so folding makes nothing ambiguous.
	parts := pointSyntax.FindStringSubmatch(strings.ToLower(string(p)))
	if parts == nil {
		return parsedPoint{}, false
	}
	// An absent part is 0, and the syntax admits no other failure.
	write, _ := strconv.Atoi(parts[2])
	offset, _ := strconv.ParseInt(parts[3], 10, 64)
	return parsedPoint{Key(parts[1]), write, offset}, true
}

func isLandmark(key Key) bool {
	return key == pointZero || key == pointHigh || key == pointPurge || key == pointMax
}

func checkName(kind, name string) error {
	const longest = 30
	valid := name != "" && len(name) <= longest && name[0] >= 'a' &&
		!strings.ContainsFunc(name, func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') })
	if !valid {
		return fmt.Errorf("%s name %.40q is not a lower-case letter followed by at most %d letters and digits", kind, name, longest-1)
	}
	return nil
}
