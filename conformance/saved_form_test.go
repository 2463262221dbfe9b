package conformance_test

import (
	"flag"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/all"
	"github.com/conform/conform/internal/must"
)

var update = flag.Bool("update", false, "add the new types and fields to the saved form")

// savedForm has the fields of each struct that a record may hold.
type savedForm map[string][]string

// add returns how a type is saved.
func (form savedForm) add(t *testing.T, typ reflect.Type) string {
	switch kind := typ.Kind(); {
	case kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Array || kind == reflect.Map:
		return kind.String() + "/" + form.add(t, typ.Elem())
	case kind != reflect.Struct:
		return kind.String()
	case form[typ.String()] == nil && typ != reflect.TypeFor[time.Time]():
		form[typ.String()] = []string{}
		for field := range typ.Fields() {
			if !field.IsExported() {
				t.Errorf("%s.%s is not exported, so a record would lose it", typ, field.Name)
			}
			form[typ.String()] = append(form[typ.String()], field.Name+":"+form.add(t, field.Type))
		}
	}
	return typ.String()
}

// Users' records name these types and fields.
func TestTheSavedFormOnlyGrows(t *testing.T) {
	const file = "testdata/saved-form.txt"
	form := savedForm{}
	for _, protocol := range all.Protocols {
		for _, typ := range conformance.SavedTypes(protocol) {
			form.add(t, typ)
		}
	}
	for line := range strings.Lines(string(must.Get(os.ReadFile(file)))) {
		words := strings.Fields(line)
		fields, exists := form[words[0]]
		if gone := slices.DeleteFunc(words[1:], func(field string) bool { return slices.Contains(fields, field) }); !exists || len(gone) > 0 {
			t.Errorf("saved records could no longer be read: %s is gone, or lacks %v", words[0], gone)
		}
	}
	if *update && !t.Failed() {
		var lines strings.Builder
		for _, name := range slices.Sorted(maps.Keys(form)) {
			lines.WriteString(strings.Join(append([]string{name}, form[name]...), " ") + "\n")
		}
		must.Do(os.WriteFile(file, []byte(lines.String()), 0o644))
	}
}
