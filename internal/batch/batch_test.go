package batch

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestMembersShareEachMeeting(t *testing.T) {
	const size, width, meetings = 20, 3, 4
	var arrived, held, working atomic.Int32
	errs := Run(size, width, func(_ int, member Member) error {
		for range meetings {
			if working.Add(1) > width {
				t.Error("more members work at once than the width allows")
			}
			arrived.Add(1)
			working.Add(-1)
			err := member.Meet(t.Context(), func() error {
				if want := held.Add(1) * size; arrived.Load() != want {
					t.Errorf("the action ran after %d arrivals, want %d", arrived.Load(), want)
				}
				return nil
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err := errors.Join(errs...); err != nil || held.Load() != meetings {
		t.Errorf("%d meetings, want %d; error %v", held.Load(), meetings, err)
	}
}

func TestAnIdleMemberLetsAnotherReachAMeeting(t *testing.T) {
	errs := Run(2, 1, func(index int, member Member) error {
		if index == 0 {
			return member.Meet(t.Context(), func() error { return nil })
		}
		return member.Idle(func() error {
			for !member.Awaited() {
				runtime.Gosched()
			}
			return nil
		})
	})
	if err := errors.Join(errs...); err != nil || (Member{}).Awaited() {
		t.Errorf("error %v, or a lone member is awaited", err)
	}
}

func TestAMemberThatPanicsIsNotWaitedFor(t *testing.T) {
	failed := errors.New("the restart failed")
	errs := Run(3, 1, func(index int, member Member) error {
		if index == 1 {
			panic("a fault in a driver")
		}
		return member.Meet(t.Context(), func() error { return failed })
	})
	if !errors.Is(errs[0], failed) || !errors.Is(errs[2], failed) {
		t.Errorf("the action's error did not reach every member: %v", errs)
	}
	if errs[1] == nil || !strings.Contains(errs[1].Error(), "a fault in a driver") {
		t.Errorf("the panic became %v", errs[1])
	}
}

func TestOnlyAStragglerThatMayBeIsDismissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const patience, dismissed, kept = time.Second, 0, 1
		errDismissed, started := errors.New("dismissed"), time.Now()
		errs := Run(6, 6, func(index int, member Member) error {
			ctx, dismiss := context.WithCancelCause(t.Context())
			defer dismiss(nil)
			member.MayBeDismissed(patience, func() { dismiss(errDismissed) })
			switch index {
			case dismissed:
				<-ctx.Done()
				return context.Cause(ctx)
			case kept:
				member.Keep()
				time.Sleep(time.Minute)
			}
			return member.Meet(ctx, func() error { return nil })
		})
		if !errors.Is(errs[dismissed], errDismissed) || errors.Join(errs[kept:]...) != nil || time.Since(started) != time.Minute {
			t.Errorf("got %v after %s", errs, time.Since(started))
		}
	})
}
