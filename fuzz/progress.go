package fuzz

import "github.com/conform/conform/internal/progress"

type tracker struct{ progress.Tracker[Progress] }

func (t *tracker) doing(what string) {
	t.Update(func(p *Progress) { p.Doing = what })
}
