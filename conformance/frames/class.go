package frames

import (
	"slices"
	"strings"

	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/natswire"
)

// The classes of bytes that do not start with a whole request.
const (
	malformedClass  = "malformed"
	unfinishedClass = "unfinished"
)

// Class names the first request: its opcode, as in "touch".
func (s SendHex) Class() string {
	var splitter mcbp.Splitter
	splitter.Feed([]byte(s.Bytes))
	switch frame, err := splitter.Next(); {
	case err != nil:
		return malformedClass
	case frame == nil:
		return unfinishedClass
	default:
		return classWord(mcbp.OpcodeName(frame.Opcode))
	}
}

// Class names the first request: its endpoint, as in "stream-purge", or else
// its operation, as in "hpub".
func (s SendText) Class() string {
	var parser natswire.Parser
	parser.Feed([]byte(s.Bytes))
	op, whole, err := parser.Next()
	switch {
	case err != nil:
		return malformedClass
	case !whole:
		return unfinishedClass
	}
	for _, endpoint := range slices.Concat(plainEndpoints, configEndpoints) {
		if strings.HasPrefix(op.Subject, endpoint) {
			return classWord(strings.TrimPrefix(endpoint, natswire.APIPrefix))
		}
	}
	return classWord(strings.Fields(s.Bytes)[0])
}

func classWord(name string) string {
	return strings.Join(strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return strings.ContainsRune("._ ", r) }), "-")
}
