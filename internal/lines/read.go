// Package lines is the line syntax that scenarios and known-failure lists
// share: a verb, positional words, then key=value pairs, with # comments.
package lines

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	encodings "golang.org/x/text/encoding/unicode"
)

// Limits on input, far above real use.
const (
	maxFileBytes = 4 << 20
	maxLineBytes = 64 << 10
)

// Word is one argument. Key is empty for a positional one.
type Word struct{ Key, Value string }

// Line is a line that holds a verb.
type Line struct {
	Number int
	Verb   string
	Words  []Word
	// Above holds the comment lines before it, and Beside the comment after it.
	Above  []string
	Beside string
}

// At places an error in a file. A line of 0 means the file as a whole.
func At(file string, line int, err error) error {
	if line == 0 {
		return fmt.Errorf("%s: %w", file, err)
	}
	return fmt.Errorf("%s:%d: %w", file, line, err)
}

// ReadFile reads at most one byte past the limit, so that Split can refuse an
// endless file quickly.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.LimitReader(file, maxFileBytes+1))
}

// Split reads a file in UTF-8 or UTF-16 with any line ending. It also returns
// the comments after the last line.
func Split(file string, data []byte) (all []Line, trailing []string, err error) {
	if len(data) > maxFileBytes {
		return nil, nil, At(file, 0, fmt.Errorf("larger than the limit of %d MiB", maxFileBytes>>20))
	}
	content, err := decode(data)
	if err != nil {
		return nil, nil, At(file, 0, err)
	}
	number := 0
	for raw := range strings.SplitSeq(lineEndings.Replace(content), "\n") {
		number++
		line, hasComment, err := splitLine(raw)
		switch {
		case err != nil:
			return nil, nil, At(file, number, err)
		case line.Verb != "":
			line.Number, line.Above, trailing = number, trailing, nil
			all = append(all, line)
		case hasComment:
			trailing = append(trailing, line.Beside)
		}
	}
	return all, trailing, nil
}

var lineEndings = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

func decode(data []byte) (string, error) {
	var order encodings.Endianness
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), len(data) > 1 && data[0] != 0 && data[1] == 0:
		order = encodings.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}), len(data) > 1 && data[0] == 0 && data[1] != 0:
		order = encodings.BigEndian
	default:
		return string(data), nil
	}
	if len(data)%2 != 0 {
		return "", errors.New("looks like UTF-16 but ends in the middle of a character")
	}
	decoded, err := encodings.UTF16(order, encodings.UseBOM).NewDecoder().Bytes(data)
	return string(decoded), err
}

// Joining files leaves a byte order mark in the middle, so it counts as space.
func isSpace(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' }

func splitLine(rest string) (line Line, hasComment bool, err error) {
	if len(rest) > maxLineBytes {
		return line, false, fmt.Errorf("line is longer than the limit of %d KiB", maxLineBytes>>10)
	}
	for {
		rest = strings.TrimFunc(rest, isSpace)
		if rest == "" {
			return line, false, nil
		}
		if comment, ok := strings.CutPrefix(rest, "#"); ok {
			line.Beside = strings.ToValidUTF8(strings.TrimPrefix(comment, " "), "\ufffd")
			return line, true, nil
		}
		var word Word
		if word, rest, err = cutWord(rest); err != nil {
			return line, false, err
		}
		switch {
		case line.Verb != "":
			line.Words = append(line.Words, word)
		case word.Key != "" || word.Value == "":
			return line, false, errors.New("a line must start with a keyword")
		default:
			line.Verb = strings.ToLower(word.Value)
		}
	}
}

func cutWord(s string) (word Word, rest string, err error) {
	if end := strings.IndexFunc(s, endsKey); end >= 0 && s[end] == '=' {
		if end == 0 {
			return word, "", errors.New(`"=" needs a name directly before it, as in key=value`)
		}
		word.Key, s = strings.ToLower(s[:end]), s[end+1:]
	}
	if strings.HasPrefix(s, "“") || strings.HasPrefix(s, "”") {
		return word, "", errors.New(`curly quote; use a straight one (")`)
	}
	if !strings.HasPrefix(s, `"`) {
		end := strings.IndexFunc(s, isSpace)
		if end < 0 {
			end = len(s)
		}
		word.Value = s[:end]
		return word, s[end:], checkPlain(word.Value)
	}
	quoted, err := strconv.QuotedPrefix(s)
	if err != nil {
		return word, "", errors.New("a quoted value is not closed, or holds a bad backslash escape")
	}
	rest = s[len(quoted):]
	if next, _ := utf8.DecodeRuneInString(rest); rest != "" && !isSpace(next) {
		return word, "", errors.New("a space must follow a closing quote")
	}
	if !utf8.ValidString(quoted) {
		return word, "", errNotUnicode
	}
	word.Value, err = strconv.Unquote(quoted)
	return word, rest, err
}

var errNotUnicode = errors.New("the text is neither UTF-8 nor UTF-16; save the file as UTF-8")

func checkPlain(value string) error {
	if !utf8.ValidString(value) {
		return errNotUnicode
	}
	for _, r := range value {
		if !unicode.IsPrint(r) {
			return fmt.Errorf("invisible character %U; remove it, or escape it inside quotes", r)
		}
	}
	return nil
}

func endsKey(r rune) bool { return r == '=' || r == '"' || isSpace(r) }

// Quote renders a value so that Split reads it back as one word.
func Quote(value string) string {
	plain := value != "" && !strings.ContainsAny(value, `="#“”`) &&
		!strings.ContainsFunc(value, isSpace) && checkPlain(value) == nil
	if plain {
		return value
	}
	return strconv.Quote(value)
}
