package framesgen

import (
	"regexp"
	"slices"
	"strings"

	"github.com/conform/conform/fuzz/internal/generate"
)

var (
	// jsonMember matches a field with a value that holds no other, as group 1.
	jsonMember = regexp.MustCompile(`"\w+":("[^"]*"|[\w.-]+|\[[^]]*\])`)

	oddNumbers = []string{
		"0", "-1", "1", "-2147483649", "4294967296", "9223372036854775807", "-9223372036854775808",
		"18446744073709551615", "18446744073709551616", "1.5", "1e400", "-0", "01",
	}
	oddValues = []string{
		"null", "true", `""`, "[]", "{}", "[null]", `[""]`, `"\ud800"`, `"\u0000"`, "NaN", "",
		strings.Repeat("[", 500) + strings.Repeat("]", 500),
	}
	oddDocuments = []string{"", " ", "{", "}", "null", "[]", "0", `""`, "text", "\xef\xbb\xbf{}", "{\xff}", strings.Repeat(`{"":`, 100)}
)

// spoilJSON changes one value, field or piece of punctuation in a document.
func spoilJSON(d *generate.Draft, document []byte) []byte {
	found := generate.Pick(d, jsonMember.FindAllSubmatchIndex(document, -1)...)
	if found == nil || d.OneIn(10) {
		return []byte(generate.Pick(d, oddDocuments...))
	}
	start, value, end := found[0], found[2], found[1]
	replace := func(from, to int, with string) []byte {
		return slices.Concat(document[:from], []byte(with), document[to:])
	}
	switch d.Below(10) {
	case 0:
		return truncate(d, document)
	case 1:
		return replace(start+1, start+1, "x")
	case 2:
		return replace(end, end, ","+string(document[start:value])+generate.Pick(d, slices.Concat(oddNumbers, oddValues)...))
	case 3:
		return replace(len(document), len(document), generate.Pick(d, "}", ",", "x", "\x00", string(document)))
	case 4, 5:
		return replace(value, end, generate.Pick(d, oddValues...))
	}
	if document[value] == '"' {
		return replace(end-1, end-1, generate.Pick(d, oddEndings...))
	}
	return replace(value, end, generate.Pick(d, oddNumbers...))
}
