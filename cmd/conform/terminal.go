package main

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/conform/conform/internal/text"
)

const paragraphWidth = 100

// terminal writes for people: in colour on a terminal, plain anywhere else.
// Its styles escape what they are given, so text from a target stays text.
type terminal struct {
	to     io.Writer
	colour bool
}

func newTerminal(to io.Writer) terminal {
	return terminal{to: to, colour: terminalWidth(to) > 0 && os.Getenv("NO_COLOR") == ""}
}

// terminalWidth returns 0 for anything that cannot redraw a line.
func terminalWidth(to io.Writer) int {
	file, ok := to.(*os.File)
	if !ok || os.Getenv("TERM") == "dumb" || !term.IsTerminal(int(file.Fd())) {
		return 0
	}
	if width, _, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
		return width
	}
	return paragraphWidth
}

// line writes text that has been through a style, or that the kit wrote itself.
func (t terminal) line(styled string) { fmt.Fprintln(t.to, styled) }

func (t terminal) paragraph(indent, words string) {
	current := indent
	for word := range strings.FieldsSeq(text.Printable(words)) {
		if current != indent && len(current)+len(word) > paragraphWidth {
			t.line(strings.TrimRight(current, " "))
			current = indent
		}
		current += word + " "
	}
	t.line(strings.TrimRight(current, " "))
}

func (t terminal) plain(s string) string  { return text.Printable(s) }
func (t terminal) bold(s string) string   { return t.styled("1", s) }
func (t terminal) faint(s string) string  { return t.styled("2", s) }
func (t terminal) red(s string) string    { return t.styled("1;31", s) }
func (t terminal) green(s string) string  { return t.styled("32", s) }
func (t terminal) yellow(s string) string { return t.styled("33", s) }

func (t terminal) styled(code, s string) string {
	if !t.colour {
		return t.plain(s)
	}
	return "\x1b[" + code + "m" + t.plain(s) + "\x1b[0m"
}
