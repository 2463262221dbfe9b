package mgmt

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// readForm fills in Form and keeps the body, which for some routes is no form.
func (c *call) readForm() (err error) {
	if c.body, err = io.ReadAll(http.MaxBytesReader(c.writer, c.Body, maxBodyBytes)); err != nil {
		return err
	}
	c.Body = io.NopCloser(bytes.NewReader(c.body))
	// A field that cannot be decoded is left out, and its route will miss it.
	_ = c.ParseForm()
	return nil
}

// form reads a call's fields and gathers what is wrong with them.
type form struct {
	*call
	problems problems
}

func (c *call) form() form { return form{c, problems{}} }

// integer returns a field's value, or fallback if it is absent or wrong.
func (f form) integer(name string, fallback, least, most int) int {
	if !f.Form.Has(name) {
		return fallback
	}
	n, err := strconv.Atoi(f.Form.Get(name))
	if err != nil || n < least || n > most {
		f.problems[name] = fmt.Sprintf("The value must be an integer in the range from %d to %d", least, most)
		return fallback
	}
	return n
}

// choice returns a field's value, or the first allowed one if it is absent.
func (f form) choice(name string, allowed ...string) string {
	if !f.Form.Has(name) {
		return allowed[0]
	}
	if !slices.Contains(allowed, f.Form.Get(name)) {
		f.problems[name] = "The value must be one of the following: [" + strings.Join(allowed, ",") + "]"
	}
	return f.Form.Get(name)
}

// allowOnly is for the routes that do not ignore unknown fields.
func (f form) allowOnly(names ...string) {
	for name := range f.Form {
		if !slices.Contains(names, name) {
			f.problems[name] = "Unsupported key"
		}
	}
}

// required returns a field's value, which must not be empty.
func (f form) required(name string) string {
	if f.Form.Get(name) == "" {
		f.problems[name] = "The value must be supplied"
	}
	return f.Form.Get(name)
}

// flag returns false if the field is absent.
func (f form) flag(name string) bool {
	on, err := strconv.ParseBool(f.Form.Get(name))
	if err != nil && f.Form.Has(name) {
		f.problems[name] = "The value must be a boolean"
	}
	return on
}

func (f form) failed() bool { return len(f.problems) > 0 }

func (f form) refusal() reply { return refuse(http.StatusBadRequest, f.problems) }
