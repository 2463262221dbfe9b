package cluster

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/couchbase/gocbcore/v10"
)

type pendingOp func()

func (cancel pendingOp) Cancel() { cancel() }

func TestAnOperationThatSucceedsAsItIsCancelledEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := complete(ctx, func(done func(int, error)) (gocbcore.PendingOp, error) {
			return pendingOp(func() {
				done(1, nil)
				done(0, gocbcore.ErrRequestCanceled)
			}), nil
		})
		if !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	})
}
