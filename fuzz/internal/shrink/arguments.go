package shrink

import (
	"encoding"
	"reflect"
	"slices"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/lines"
)

// argument is one given field of one step.
type argument struct {
	lines.Field
	step int
	kind reflect.Type
}

func argumentsOf(steps []conformance.Step) []argument {
	var arguments []argument
	for at, step := range steps {
		if step == nil {
			continue
		}
		value := reflect.ValueOf(step)
		for _, field := range lines.Fields(value.Type()) {
			if !value.FieldByIndex(field.Index).IsZero() {
				arguments = append(arguments, argument{field, at, value.Type()})
			}
		}
	}
	return arguments
}

func (a argument) in(steps []conformance.Step) reflect.Value {
	return reflect.ValueOf(steps[a.step]).FieldByIndex(a.Index)
}

func (a argument) set(value reflect.Value) edit {
	return func(steps []conformance.Step) {
		if reflect.TypeOf(steps[a.step]) != a.kind {
			return
		}
		step := reflect.New(a.kind).Elem()
		step.Set(reflect.ValueOf(steps[a.step]))
		step.FieldByIndex(a.Index).Set(value.Convert(step.FieldByIndex(a.Index).Type()))
		steps[a.step] = step.Interface().(conformance.Step)
	}
}

// plainer lists the values to try in place of one, the boldest first. All are
// values that the parser accepts for the field.
func plainer(field lines.Field, value reflect.Value) []reflect.Value {
	var values []reflect.Value
	if !field.Required {
		values = append(values, reflect.Zero(value.Type()))
	}
	return append(values, smaller(field, value)...)
}

func smaller(field lines.Field, value reflect.Value) []reflect.Value {
	var values []reflect.Value
	switch {
	case value.Kind() == reflect.Pointer:
		for _, inner := range smaller(field, value.Elem()) {
			pointer := reflect.New(value.Type().Elem())
			pointer.Elem().Set(inner.Convert(value.Type().Elem()))
			values = append(values, pointer)
		}
	case isNumber(value):
		n := number(value)
		for _, less := range slices.Compact([]uint64{0, 1, 2, n / 2, n * 3 / 4, n - 1}) {
			if less >= field.Min && less < n {
				values = append(values, withNumber(value, less))
			}
		}
	case value.Kind() == reflect.String:
		for _, earlier := range field.OneOf[:max(0, slices.Index(field.OneOf, value.String()))] {
			values = append(values, reflect.ValueOf(earlier))
		}
	case value.Kind() == reflect.Slice && value.Len() > 1:
		for at := range value.Len() {
			shorter := reflect.AppendSlice(reflect.MakeSlice(value.Type(), 0, value.Len()), value.Slice(0, at))
			values = append(values, reflect.AppendSlice(shorter, value.Slice(at+1, value.Len())))
		}
	}
	return values
}

// isNumber is false for integers with a notation of their own, in which lower
// need not mean plainer, or even valid.
func isNumber(value reflect.Value) bool {
	switch value.Interface().(type) {
	case time.Duration, encoding.TextMarshaler:
		return false
	default:
		return value.CanInt() || value.CanUint()
	}
}

func number(value reflect.Value) uint64 { return value.Convert(reflect.TypeFor[uint64]()).Uint() }

func withNumber(like reflect.Value, n uint64) reflect.Value {
	return reflect.ValueOf(n).Convert(like.Type())
}
