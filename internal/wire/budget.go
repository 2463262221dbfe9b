package wire

import "slices"

// RestingBytes is as much of a buffer as an idle session keeps, and counts
// against no budget.
const RestingBytes = 64 << 10

// Budget bounds the bytes that all of a core's sessions hold for clients that
// do not read, or do not finish their requests.
type Budget struct {
	Limit int

	holders []*Share
	held    int
}

// Share is one session's part of a budget.
type Share struct {
	// Drop hangs up on the client, and frees all that is held for it.
	Drop func()

	held int
}

// Hold notes what a session now holds. Past the limit it drops those that hold
// the most, which may be that one.
func (b *Budget) Hold(share *Share, bytes int) {
	if bytes <= RestingBytes {
		bytes = 0
	}
	switch {
	case share.held == 0 && bytes > 0:
		b.holders = append(b.holders, share)
	case share.held > 0 && bytes == 0:
		b.holders = slices.DeleteFunc(b.holders, func(other *Share) bool { return other == share })
	}
	b.held, share.held = b.held+bytes-share.held, bytes
	if b.held > b.Limit {
		largest := slices.MaxFunc(b.holders, func(x, y *Share) int { return x.held - y.held })
		largest.Drop()
		b.Hold(largest, 0)
	}
}
