// Package grace is the time for cleaning up, which goes on after a run has been
// told to stop, and which can be cut short in its turn.
package grace

import "context"

type key struct{}

// With returns ctx with a grace that lasts as long as another context.
func With(ctx, grace context.Context) context.Context { return context.WithValue(ctx, key{}, grace) }

// After returns the context in which to clean up after ctx.
func After(ctx context.Context) context.Context {
	if grace, ok := ctx.Value(key{}).(context.Context); ok {
		return grace
	}
	return context.WithoutCancel(ctx)
}
