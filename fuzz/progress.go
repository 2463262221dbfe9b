package fuzz

import (
	"context"

	"github.com/conform/conform/internal/progress"
)

type tracker struct{ progress.Tracker[Progress] }

func (t *tracker) doing(what string) {
	t.Update(func(p *Progress) { p.Doing = what })
}

func (t *tracker) hearing(ctx context.Context) context.Context {
	return progress.WithNotes(ctx, t.doing)
}
