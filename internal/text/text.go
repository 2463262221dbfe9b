// Package text keeps words from users and targets harmless and helpful in
// messages.
package text

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

// Printable escapes whatever a terminal would act on or hide, line breaks
// included, so that s stays one line of plain text.
func Printable(s string) string {
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if unicode.IsPrint(r) && (r != utf8.RuneError || size > 1) {
			out.WriteRune(r)
		} else {
			quoted := strconv.Quote(s[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return out.String()
}

// Clip shortens s to about limit bytes, on a character boundary.
func Clip(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	for limit > 0 && !utf8.RuneStart(s[limit]) {
		limit--
	}
	return s[:limit] + "…"
}

// Count renders a number with its noun: "1 step", "2 steps".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Unknown is the error for a name that is not among the known ones. It
// suggests the nearest, or lists them all when they are few.
func Unknown(kind, name string, known []string) error {
	const longestName, longestList = 80, 12
	name = Clip(name, longestName)
	guesses := nearest(strings.ToLower(name), known)
	switch {
	case len(guesses) != 1 && len(known) > 0 && len(known) <= longestList:
		return fmt.Errorf("unknown %s %q; expected one of: %s", kind, name, strings.Join(known, ", "))
	case len(guesses) > 0:
		return fmt.Errorf("unknown %s %q; did you mean %q?", kind, name, guesses[0])
	}
	return fmt.Errorf("unknown %s %q", kind, name)
}

// nearest returns the candidates that are equally few edits away, or else
// those that have most of the name's words.
func nearest(name string, known []string) []string {
	joined := func(s string) string { return strings.Join(wordsOf(s), "") }
	typed, words := joined(name), wordsOf(name)
	mistyped := lowest(known, max(2, len(name)/3), func(candidate string) int {
		// People leave out the protocol that starts a rule's id.
		_, short, _ := strings.Cut(candidate, "/")
		edits := min(levenshtein.ComputeDistance(name, candidate), levenshtein.ComputeDistance(name, cmp.Or(short, candidate)))
		if len(typed) > 3 && strings.Contains(joined(candidate), typed) {
			return min(edits, 2)
		}
		if edits >= len(candidate) {
			return math.MaxInt
		}
		return edits
	})
	if mistyped != nil || len(words) < 2 {
		return mistyped
	}
	return lowest(known, (len(words)-1)/2, func(candidate string) int {
		has := wordsOf(candidate)
		return len(slices.DeleteFunc(slices.Clone(words), func(word string) bool { return slices.Contains(has, word) }))
	})
}

func wordsOf(name string) []string {
	return strings.FieldsFunc(name, func(r rune) bool { return strings.ContainsRune("/-_ ", r) })
}

// lowest returns the candidates with the lowest cost, if that is within limit.
func lowest(candidates []string, limit int, cost func(string) int) (best []string) {
	for _, candidate := range candidates {
		switch c := cost(candidate); {
		case c < limit:
			best, limit = []string{candidate}, c
		case c == limit && !slices.Contains(best, candidate):
			best = append(best, candidate)
		}
	}
	return best
}

// Command joins words into a line that a POSIX shell splits back into them.
func Command(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = word
		if word == "" || strings.ContainsFunc(word, specialToShell) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

func specialToShell(r rune) bool {
	plain := r < utf8.RuneSelf && (unicode.IsLetter(r) || unicode.IsDigit(r))
	return !plain && !strings.ContainsRune("@%+=:,./_-", r)
}
