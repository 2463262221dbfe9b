// Package hlv reads and writes the text of a hybrid logical vector, the _vv
// extended attribute in which Couchbase records where a document's versions
// were written. It makes no decisions about vectors.
package hlv

import (
	"cmp"
	"crypto/md5"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
)

// Xattr is the extended attribute that holds a vector.
const Xattr = "_vv"

const numberDigits = 16

// Source identifies a bucket in a cluster.
type Source string

// SourceOf returns the id under which a bucket's own writes appear.
func SourceOf(bucketUUID, clusterUUID string) Source {
	sum := md5.Sum([]byte(bucketUUID + clusterUUID))
	return Source(base64.RawStdEncoding.EncodeToString(sum[:]))
}

// PlainSourceOf is SourceOf as replicators had it until June 2024 (MB-62290).
func PlainSourceOf(bucketUUID string) Source {
	raw, _ := hex.DecodeString(bucketUUID) // What is no UUID matches no source.
	return Source(base64.RawStdEncoding.EncodeToString(raw))
}

// Version is one write: where it was made, and the CAS it was given there.
type Version struct {
	Source Source
	CAS    uint64
}

// Vector is the content of a _vv attribute.
type Vector struct {
	// CAS is the document's CAS at the time the vector was stamped (cvCas).
	CAS     uint64
	Current Version
	// Merged holds the inputs of a merge (mv), and Previous the earlier
	// versions (pv). Parse returns both in ascending order of CAS, then source.
	Merged, Previous []Version
}

type document struct {
	CAS      string   `json:"cvCas"`
	Source   Source   `json:"src"`
	Version  string   `json:"ver"`
	Merged   []string `json:"mv,omitempty"`
	Previous []string `json:"pv,omitempty"`
}

// Encode returns the attribute's value.
func (v Vector) Encode() []byte {
	// Marshal cannot fail on strings.
	text, _ := json.Marshal(document{
		CAS:      FormatCAS(v.CAS),
		Source:   v.Current.Source,
		Version:  FormatCAS(v.Current.CAS),
		Merged:   formatVersions(v.Merged),
		Previous: formatVersions(v.Previous),
	})
	return text
}

// Parse reads the attribute's value.
func Parse(text []byte) (Vector, error) {
	var doc document
	if err := json.Unmarshal(text, &doc); err != nil {
		return Vector{}, fmt.Errorf("%s: %w", Xattr, err)
	}
	if doc.Source == "" {
		return Vector{}, errors.New(Xattr + " has no src")
	}
	v := Vector{Current: Version{Source: doc.Source}}
	var err error
	if v.CAS, err = parseCAS(doc.CAS); err != nil {
		return Vector{}, fmt.Errorf("%s.cvCas: %w", Xattr, err)
	}
	if v.Current.CAS, err = parseCAS(doc.Version); err != nil {
		return Vector{}, fmt.Errorf("%s.ver: %w", Xattr, err)
	}
	if v.Merged, err = parseVersions(doc.Merged); err != nil {
		return Vector{}, fmt.Errorf("%s.mv: %w", Xattr, err)
	}
	if v.Previous, err = parseVersions(doc.Previous); err != nil {
		return Vector{}, fmt.Errorf("%s.pv: %w", Xattr, err)
	}
	return v, nil
}

// FormatCAS writes a CAS as the server's CAS macro does: 0x, then the bytes in
// little-endian order.
func FormatCAS(cas uint64) string { return "0x" + formatNumber(cas) }

// parseCAS is the inverse of FormatCAS.
func parseCAS(text string) (uint64, error) {
	digits, ok := strings.CutPrefix(text, "0x")
	if !ok || len(digits) != numberDigits {
		return 0, fmt.Errorf("%.40q is not 0x and %d hex digits", text, numberDigits)
	}
	return parseNumber(digits)
}

func formatNumber(n uint64) string {
	return hex.EncodeToString(binary.LittleEndian.AppendUint64(nil, n))
}

// parseNumber also reads a number whose trailing zeros were cut.
func parseNumber(digits string) (uint64, error) {
	if digits == "" || len(digits) > numberDigits {
		return 0, fmt.Errorf("%.40q is not 1 to %d hex digits", digits, numberDigits)
	}
	raw, err := hex.DecodeString(digits + strings.Repeat("0", numberDigits-len(digits)))
	if err != nil {
		return 0, fmt.Errorf("%q is not hexadecimal", digits)
	}
	return binary.LittleEndian.Uint64(raw), nil
}

func compareVersions(a, b Version) int {
	return cmp.Or(cmp.Compare(a.CAS, b.CAS), cmp.Compare(a.Source, b.Source))
}

// formatVersions writes the first version whole, and each later one as its
// distance from the one before.
func formatVersions(versions []Version) []string {
	var entries []string
	var before uint64
	for i, version := range slices.SortedFunc(slices.Values(versions), compareVersions) {
		digits := formatNumber(version.CAS - before)
		if i > 0 {
			digits = cmp.Or(strings.TrimRight(digits, "0"), "0")
		}
		entries = append(entries, digits+"@"+string(version.Source))
		before = version.CAS
	}
	return entries
}

func parseVersions(entries []string) ([]Version, error) {
	var versions []Version
	var before uint64
	for _, entry := range entries {
		digits, source, _ := strings.Cut(entry, "@")
		if source == "" {
			return nil, fmt.Errorf("%.60q is not version@source", entry)
		}
		distance, err := parseNumber(digits)
		if err != nil {
			return nil, err
		}
		if distance > math.MaxUint64-before {
			return nil, fmt.Errorf("%.60q takes the version past 64 bits", entry)
		}
		before += distance
		versions = append(versions, Version{Source: Source(source), CAS: before})
	}
	slices.SortFunc(versions, compareVersions)
	return versions, nil
}
