package target_test

import (
	"errors"
	"reflect"
	"testing"

	moved "github.com/conform/conform/driver/target"
	"github.com/conform/conform/runner/target"
)

// The comparison with the released API cannot see through an alias.
func TestEveryReleasedNameIsTheMovedOne(t *testing.T) {
	released := func(target.Target, target.Info, target.Plan, target.Trial, target.Previewer, target.Cleaner, target.Leftover) {
	}
	present := func(moved.Target, moved.Info, moved.Plan, moved.Trial, moved.Previewer, moved.Cleaner, moved.Leftover) {
	}
	if reflect.TypeOf(released) != reflect.TypeOf(present) || !errors.Is(target.ErrRegroup, moved.ErrRegroup) {
		t.Errorf("%T is not %T, or ErrRegroup differs", released, present)
	}
}
