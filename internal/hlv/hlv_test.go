package hlv

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/leanovate/gopter"
	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"
)

func TestEncodeWritesLittleEndianDistances(t *testing.T) {
	vector := Vector{
		CAS:      0x0102030405060708,
		Current:  Version{"a", 0x0102030405060708},
		Previous: []Version{{"e", 0x111}, {"d", 0x111}, {"c", 0x101}, {"b", 0x100}},
	}
	const want = `{"cvCas":"0x0807060504030201","src":"a","ver":"0x0807060504030201",` +
		`"pv":["0001000000000000@b","01@c","1@d","0@e"]}`
	if got := string(vector.Encode()); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestSourceIsTheUnpaddedDigestOfBothUUIDs(t *testing.T) {
	// RFC 1321 gives 900150983cd24fb0d6963f7d28e17f72 for "abc".
	if got := SourceOf("ab", "c"); got != "kAFQmDzST7DWlj99KOF/cg" {
		t.Errorf("got %s", got)
	}
}

func TestParseNamesWhatIsWrong(t *testing.T) {
	const head = `{"cvCas":"0x0100000000000000","src":"a","ver":"0x0100000000000000"`
	for text, want := range map[string]string{
		`[]`:                         "_vv: json",
		`{}`:                         "no src",
		`{"src":"a","cvCas":"0x01"}`: "_vv.cvCas",
		`{"src":"a","cvCas":"0x0100000000000000"}`:   "_vv.ver",
		head + `,"mv":["01"]}`:                       "not version@source",
		head + `,"pv":["@b"]}`:                       "not 1 to 16 hex digits",
		head + `,"pv":["zz@b"]}`:                     "not hexadecimal",
		head + `,"pv":["ffffffffffffffff@b","1@c"]}`: "past 64 bits",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestVectorsSurviveARoundTrip(t *testing.T) {
	// Small numbers make equal versions and short distances likely.
	cas := gen.OneGenOf(gen.UInt64(), gen.UInt64Range(0, 40))
	version := gopter.CombineGens(gen.Identifier(), cas).Map(func(parts []any) Version {
		return Version{SourceOf(parts[0].(string), ""), parts[1].(uint64)}
	})
	sorted := func(versions []Version) []Version {
		return slices.SortedFunc(slices.Values(versions), compareVersions)
	}
	parameters := gopter.DefaultTestParametersWithSeed(1)
	parameters.MinSuccessfulTests, parameters.MaxSize = 500, 6
	properties := gopter.NewProperties(parameters)
	properties.Property("Parse undoes Encode", prop.ForAll(func(cas uint64, current Version, merged, previous []Version) bool {
		parsed, err := Parse(Vector{cas, current, merged, previous}.Encode())
		return err == nil && reflect.DeepEqual(parsed, Vector{cas, current, sorted(merged), sorted(previous)})
	}, cas, version, gen.SliceOf(version), gen.SliceOf(version)))
	properties.TestingRun(t)
}
