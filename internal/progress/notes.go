package progress

import "context"

type notesKey struct{}

// WithNotes lets whatever takes long under a context say how it is going.
func WithNotes(ctx context.Context, listener func(note string)) context.Context {
	return context.WithValue(ctx, notesKey{}, listener)
}

// Note tells the context's listener, if it has one.
func Note(ctx context.Context, note string) {
	if listener, ok := ctx.Value(notesKey{}).(func(string)); ok {
		listener(note)
	}
}
