package lines

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/conform/conform/internal/text"
)

// Field is one argument of a line, declared by a struct tag:
//
//	Subject string `scn:"subject,positional,required"`
//	Count   int    `scn:"count,min=1,max=100000"`
//	Storage string `scn:"storage,oneof=file|memory"`
//
// A field is a string, bool, integer or time.Duration, a type with MarshalText
// and UnmarshalText, a slice of those (comma-separated, or "none"), or a
// pointer to one. The zero value means "not given" and is not printed, so use
// a pointer where zero is a value of its own.
type Field struct {
	Name       string
	Index      []int
	Positional bool
	Required   bool
	OneOf      []string
	Min, Max   uint64
}

var fieldsByType sync.Map

// Fields lists the arguments that a struct type declares or embeds.
func Fields(of reflect.Type) []Field {
	if cached, ok := fieldsByType.Load(of); ok {
		return cached.([]Field)
	}
	var fields []Field
	for _, field := range reflect.VisibleFields(of) {
		if tag, ok := field.Tag.Lookup("scn"); ok {
			fields = append(fields, parseTag(field.Index, tag))
		}
	}
	fieldsByType.Store(of, fields)
	return fields
}

func parseTag(index []int, tag string) Field {
	options := strings.Split(tag, ",")
	field := Field{Name: options[0], Index: index, Max: math.MaxUint64}
	for _, option := range options[1:] {
		var err error
		switch name, value, _ := strings.Cut(option, "="); name {
		case "positional":
			field.Positional = true
		case "required":
			field.Required = true
		case "oneof":
			field.OneOf = strings.Split(value, "|")
		case "min":
			field.Min, err = strconv.ParseUint(value, 10, 64)
		case "max":
			field.Max, err = strconv.ParseUint(value, 10, 64)
		default:
			err = fmt.Errorf("unknown option %q", name)
		}
		if err != nil {
			panic(fmt.Sprintf("scn tag %q: %v", tag, err))
		}
	}
	return field
}

// Bind fills a struct from the words of a line.
func Bind(words []Word, into reflect.Value) error {
	fields := Fields(into.Type())
	given := make([]bool, len(fields))
	for _, word := range words {
		at, err := fieldFor(word, fields, given)
		if err != nil {
			return err
		}
		given[at] = true
		if err := fields[at].set(into.FieldByIndex(fields[at].Index), word.Value); err != nil {
			return fmt.Errorf("%s: %w", fields[at].Name, err)
		}
	}
	for at, field := range fields {
		if field.Required && !given[at] {
			return fmt.Errorf("%s is missing", field.Name)
		}
	}
	return nil
}

func fieldFor(word Word, fields []Field, given []bool) (int, error) {
	names := make([]string, len(fields))
	for at, field := range fields {
		if word.Key == "" && field.Positional && !given[at] {
			return at, nil
		}
		names[at] = field.Name
	}
	at := slices.Index(names, strings.ReplaceAll(word.Key, "_", "-"))
	switch {
	case len(fields) == 0:
		return 0, fmt.Errorf("takes no arguments, but has %q", text.Clip(word.Key+word.Value, longestEcho))
	case word.Key == "":
		return 0, fmt.Errorf("unexpected word %q; write arguments as key=value, and put quotes around a value with spaces", text.Clip(word.Value, longestEcho))
	case at < 0:
		return 0, text.Unknown("argument", word.Key, names)
	case given[at]:
		return 0, fmt.Errorf("%s is given twice", names[at])
	}
	return at, nil
}

// Format renders a verb and the arguments in a struct as one line.
func Format(verb string, from reflect.Value) string {
	line := []string{verb}
	inPosition := true
	for _, field := range Fields(from.Type()) {
		value, given := field.Text(from)
		switch {
		case !given:
			inPosition = inPosition && !field.Positional
		case field.Positional && inPosition:
			line = append(line, Quote(value))
		default:
			line = append(line, field.Name+"="+Quote(value))
		}
	}
	return strings.Join(line, " ")
}

// Text renders the field's value in a struct, and says whether it is given.
func (f Field) Text(in reflect.Value) (value string, given bool) {
	field := in.FieldByIndex(f.Index)
	if field.IsZero() && !f.Required {
		return "", false
	}
	return render(field), true
}
