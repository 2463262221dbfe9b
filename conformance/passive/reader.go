package passive

import "github.com/conform/conform/internal/flow"

// measureStep bounds what is copied in search of the end of a header.
const measureStep = 256

// reader cuts both directions into frames. It passes over the part of each that does
// not matter, so a large value costs no memory, and a gap inside one costs nothing.
type reader struct {
	dialect
	halves [2]cutter
	// foreign says that a side's very first bytes were no frame.
	foreign, stopped bool
}

type cutter struct {
	// adrift says that the next frame's start is unknown, and guessed that it once was.
	adrift, guessed, any bool
	// kept is the start of a frame that came in pieces. Its size is 0 until it is measured.
	kept             []byte
	keep, size, seen int
}

func (c *cutter) inFrame() bool { return c.size > 0 || len(c.kept) > 0 }

func newReader(d dialect, fromStart bool) *reader {
	r := &reader{dialect: d}
	for side := range r.halves {
		r.halves[side] = cutter{adrift: !fromStart, guessed: !fromStart}
	}
	return r
}

func (r *reader) feed(from flow.Side, p []byte) {
	c := &r.halves[from]
	for len(p) > 0 && !r.stopped {
		switch {
		case c.adrift:
			at := r.search(p)
			if at < 0 {
				r.lost(from, len(p))
				return
			}
			r.lost(from, at)
			c.adrift, p = false, p[at:]
		case c.size == 0:
			p = r.begin(from, p)
		default:
			n := min(len(p), c.size-c.seen)
			c.kept = append(c.kept, p[:min(n, max(0, c.keep-c.seen))]...)
			if p, c.seen = p[n:], c.seen+n; c.seen == c.size {
				r.finish(from)
			}
		}
	}
}

// begin measures the next frame, and returns the bytes that it has not dealt with.
func (r *reader) begin(from flow.Side, p []byte) []byte {
	c := &r.halves[from]
	had, start := len(c.kept), p
	if had > 0 {
		c.kept = append(c.kept, p[:min(len(p), max(had, measureStep))]...)
		start = c.kept
	}
	keep, size, ok := r.measure(from, start)
	switch {
	case !ok:
		if !c.guessed {
			r.foreign = r.foreign || !c.any
			r.garbled(from)
		}
		r.drift(from, had+1)
		return p[1:]
	case size == 0 && had == 0:
		c.kept = append(c.kept, p...)
		return nil
	case size == 0:
		return p[len(c.kept)-had:]
	case had == 0 && size <= len(p):
		c.any = true
		r.frame(from, p[:keep], size)
		return p[size:]
	}
	c.kept, c.keep, c.size, c.seen = c.kept[:had], keep, size, had
	return p
}

func (r *reader) finish(from flow.Side) {
	const largestKept = 4 << 10
	c := &r.halves[from]
	kept, size := c.kept, c.size
	if c.kept, c.size, c.any = c.kept[:0], 0, true; cap(kept) > largestKept {
		c.kept = nil
	}
	r.frame(from, kept, size)
}

func (r *reader) lose(from flow.Side, bytes int) {
	c := &r.halves[from]
	if c.size == 0 || c.seen < c.keep {
		r.drift(from, len(c.kept)+bytes)
		return
	}
	beyond := c.seen + bytes - c.size
	if c.seen += bytes; beyond >= 0 {
		r.finish(from)
	}
	if beyond > 0 {
		r.drift(from, beyond)
	}
}

func (r *reader) drift(from flow.Side, bytes int) {
	if r.halves[from] = (cutter{adrift: true, guessed: true}); !r.stopped {
		r.lost(from, bytes)
	}
}
