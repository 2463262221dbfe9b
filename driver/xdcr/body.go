package xdcr

import (
	"strconv"
	"strings"
	"time"

	"github.com/conform/conform/conformance/xdcr"
	"github.com/conform/conform/internal/hlv"
	"github.com/conform/conform/internal/mcbp"
)

const (
	// paddingBytes is past the default optimisticReplicationThreshold of 256.
	paddingBytes    = 400
	repetitiveBytes = 2000
)

// bodyOf returns a body that no write with another number has, unless it is empty.
func bodyOf(step xdcr.Set, number int) string {
	start, end := `{"write":`+strconv.Itoa(number), "}"
	if step.Tagged {
		start += `,"tag":1`
	}
	switch step.Body {
	case "empty":
		return ""
	case "number":
		return strconv.Itoa(number)
	case "array":
		start, end = "["+start, "}]"
	case "spaced":
		start, end = " "+start, "} \r\n"
	}
	if step.Binary {
		start, end = "\xff"+start, ""
	}
	const opening, closing = `,"padding":"`, `"`
	var padding int
	switch {
	case step.Size > 0:
		padding = step.Size - len(start) - len(opening) - len(closing) - len(end)
	case step.Body == "repetitive":
		padding = repetitiveBytes
	case step.Large:
		padding = paddingBytes
	default:
		return start + end
	}
	if step.Body == "repetitive" {
		return start + opening + strings.Repeat("x", padding) + closing + end
	}
	return start + opening + noise(number, padding) + closing + end
}

// noise is text that stays large when it is compressed.
func noise(seed, size int) string {
	text := make([]byte, 0, size+16)
	for state := uint64(seed); len(text) < size; {
		state = state*6364136223846793005 + 1442695040888963407
		text = strconv.AppendUint(text, state, 36)
	}
	return string(text[:size])
}

func xattrsOf(step xdcr.Set, number int, now time.Time) (xattrs []mcbp.Xattr) {
	for _, name := range step.Xattrs {
		value := `{"of":` + strconv.Itoa(number) + "}"
		switch name {
		case "system", "sync":
			name = "_" + name
		case "vector", "merged":
			name, value = hlv.Xattr, string(foreignVector(now, name == "merged").Encode())
		case "long":
			// The name is as long as a bucket allows.
			name, value = "long_attributes", `"`+noise(number, xdcr.LongXattrBytes-2)+`"`
		}
		xattrs = append(xattrs, mcbp.Xattr{Key: name, Value: value})
	}
	return xattrs
}

// foreignVector has the writes of four other buckets, a day ago. Their distances
// are those at which the encoding cuts zeros, or cannot.
func foreignVector(now time.Time, merged bool) hlv.Vector {
	cas := uint64(now.Add(-24 * time.Hour).UnixNano())
	var versions []hlv.Version
	for i, distance := range []uint64{0, 1, 16, 1 << 32} {
		cas += distance
		versions = append(versions, hlv.Version{Source: hlv.SourceOf("elsewhere", strconv.Itoa(i)), CAS: cas})
	}
	if merged {
		return hlv.Vector{CAS: cas, Current: versions[3], Merged: versions[1:3], Previous: versions[:1]}
	}
	return hlv.Vector{CAS: cas, Current: versions[3], Previous: versions[:3]}
}
