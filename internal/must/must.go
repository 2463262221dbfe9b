// Package must shortens the parts of a test that only prepare or wait.
package must

import (
	"testing"
	"time"

	"github.com/conform/conform/internal/wire"
)

// patience only ends a test that has already failed.
const patience = time.Minute

// Get unwraps a call that has to succeed.
func Get[T any](value T, err error) T {
	Do(err)
	return value
}

// Do panics on an error. Unlike t.Fatal, that works on any goroutine.
func Do(err error) {
	if err != nil {
		panic(err)
	}
}

// See polls until a condition holds, and fails the test if it never does.
func See(t testing.TB, what string, holds func() bool) {
	t.Helper()
	if ok, _ := wire.Poll(t.Context(), wire.RealTime{}, patience, func() (bool, error) { return holds(), nil }); !ok {
		t.Fatalf("never saw %s", what)
	}
}
