package lines

import (
	"encoding"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/conform/conform/internal/text"
)

const (
	emptyList   = "none"
	longestEcho = 60
	longestWait = 24 * time.Hour
)

var durationType = reflect.TypeFor[time.Duration]()

func (f Field) set(into reflect.Value, value string) error {
	if custom, ok := into.Addr().Interface().(encoding.TextUnmarshaler); ok {
		return custom.UnmarshalText([]byte(value))
	}
	switch {
	case into.Kind() == reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		return f.set(into.Elem(), value)
	case value == "":
		return errors.New("a value is missing")
	case into.Kind() == reflect.Slice:
		return f.setList(into, value)
	case into.Kind() == reflect.String:
		return f.setString(into, value)
	case into.Kind() == reflect.Bool:
		return setBool(into, value)
	case into.Type() == durationType:
		return setDuration(into, value)
	default:
		return f.setNumber(into, value)
	}
}

func (f Field) setList(into reflect.Value, value string) error {
	var items []string
	if !strings.EqualFold(value, emptyList) {
		items = strings.Split(value, ",")
	}
	if slices.Contains(items, "") {
		return errors.New("the list has an empty item; write it with commas and no spaces, as in 1,2")
	}
	into.Set(reflect.MakeSlice(into.Type(), len(items), len(items)))
	for i, item := range items {
		if err := f.set(into.Index(i), item); err != nil {
			return err
		}
	}
	return nil
}

func (f Field) setString(into reflect.Value, value string) error {
	if f.OneOf != nil {
		value = strings.ToLower(value)
		if !slices.Contains(f.OneOf, value) {
			return text.Unknown("value", value, f.OneOf)
		}
	}
	into.SetString(value)
	return nil
}

func setBool(into reflect.Value, value string) error {
	truth, err := strconv.ParseBool(strings.ToLower(value))
	if err != nil {
		return fmt.Errorf("%q is neither true nor false", text.Clip(value, longestEcho))
	}
	into.SetBool(truth)
	return nil
}

func setDuration(into reflect.Value, value string) error {
	duration, err := time.ParseDuration(strings.ToLower(value))
	if err != nil || duration < 0 || duration > longestWait {
		return fmt.Errorf("%q is not a duration from 0s to 24h, such as 500ms or 2s", text.Clip(value, longestEcho))
	}
	into.SetInt(int64(duration))
	return nil
}

func (f Field) setNumber(into reflect.Value, value string) error {
	highest := uint64(math.MaxUint64) >> (64 - into.Type().Bits())
	if into.CanInt() {
		highest >>= 1
	}
	highest = min(highest, f.Max)
	number, err := strconv.ParseUint(value, 10, 64)
	if err != nil || number < f.Min || number > highest {
		return fmt.Errorf("%q is not a whole number from %d to %d", text.Clip(value, longestEcho), f.Min, highest)
	}
	if into.CanInt() {
		into.SetInt(int64(number))
	} else {
		into.SetUint(number)
	}
	return nil
}

func render(value reflect.Value) string {
	if value.Kind() == reflect.Pointer {
		return render(value.Elem())
	}
	if custom, ok := value.Interface().(encoding.TextMarshaler); ok {
		rendered, _ := custom.MarshalText()
		return string(rendered)
	}
	switch {
	case value.Kind() == reflect.String:
		return value.String()
	case value.Kind() != reflect.Slice:
		return fmt.Sprint(value.Interface())
	case value.Len() == 0:
		return emptyList
	}
	items := make([]string, value.Len())
	for i := range items {
		items[i] = render(value.Index(i))
	}
	return strings.Join(items, ",")
}
