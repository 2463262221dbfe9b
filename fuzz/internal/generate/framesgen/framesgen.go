// Package framesgen generates hostile traffic. Each move takes a valid request
// and spoils one part of it, so that most get past the first check and reach the
// code behind. The protocols' vetters drop what could touch others' data.
package framesgen

import (
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/frames"
	"github.com/conform/conform/fuzz/internal/generate"
)

const maxMoves = 12

// traffic describes the requests R of one protocol.
type traffic[R any] struct {
	protocol *conformance.Protocol
	// valid returns requests that belong together, in order.
	valid  func(*generate.Draft) []R
	encode func(R) []byte
	step   func(frames.Piece) conformance.Step
	// spoilers return the bytes of a changed request.
	spoilers []func(*generate.Draft, R) []byte
}

type nothing = struct{}

func (t traffic[R]) generator() *generate.Generator {
	move := func(play func(*generate.Draft)) generate.Move[nothing] {
		return generate.Move[nothing]{Play: func(_ nothing, d *generate.Draft) { play(d) }}
	}
	moves := []generate.Move[nothing]{
		move(func(d *generate.Draft) { t.send(d, t.valid(d)) }),
		move(t.disorder),
		move(func(d *generate.Draft) { d.Add(frames.Connect{Anonymous: d.OneIn(2)}) }),
	}
	spoilers := slices.Clone(t.spoilers)
	for _, damage := range []func(*generate.Draft, []byte) []byte{truncate, flipByte, splice} {
		spoilers = append(spoilers, func(d *generate.Draft, request R) []byte { return damage(d, t.encode(request)) })
	}
	for _, spoil := range spoilers {
		moves = append(moves, move(func(d *generate.Draft) {
			requests := t.valid(d)
			last := len(requests) - 1
			t.send(d, requests[:last])
			t.write(d, spoil(d, requests[last]))
		}))
	}
	return generate.New(generate.Grammar[nothing]{
		Protocol: t.protocol, Start: func(*generate.Draft) nothing { return nothing{} }, Moves: moves, MaxMoves: maxMoves,
	})
}

// disorder shuffles valid requests, with some left out and some repeated.
func (t traffic[R]) disorder(d *generate.Draft) {
	requests := append(t.valid(d), t.valid(d)...)
	for range requests {
		t.write(d, t.encode(generate.Pick(d, requests...)))
	}
}

func (t traffic[R]) send(d *generate.Draft, requests []R) {
	for _, request := range requests {
		t.write(d, t.encode(request))
	}
}

func (t traffic[R]) write(d *generate.Draft, data []byte) {
	piece := frames.Piece{Bytes: string(data), Pipelined: d.Uses("pipelining") && d.OneIn(3)}
	if d.Uses("split writes") && d.OneIn(3) {
		piece.Split = max(generate.Pick(d, 1, 2, 7, 23), len(data)/256)
	}
	d.Add(t.step(piece))
}

func truncate(d *generate.Draft, data []byte) []byte {
	return data[:max(0, len(data)-d.Small(1, len(data)-1))]
}

func flipByte(d *generate.Draft, data []byte) []byte {
	if data = slices.Clone(data); len(data) > 0 {
		at := d.Below(len(data))
		data[at] = generate.Pick(d, data[at]^1<<d.Below(8), 0, 0xff, ' ', '\r', '\n')
	}
	return data
}

// splice drops a short run of bytes, or repeats it.
func splice(d *generate.Draft, data []byte) []byte {
	from := d.Below(len(data))
	to := min(len(data), from+d.Small(1, 8))
	return slices.Concat(data[:from], slices.Repeat(data[from:to], generate.Pick(d, 0, 0, 2, 64)), data[to:])
}

// nearby returns a wrong length: just off, or at an edge of some integer type.
func nearby(d *generate.Draft, length int) uint64 {
	n := uint64(length)
	return generate.Pick(d, 0, 1, n-1, n-1, n+1, n+1, n+2, n/2, 2*n, 0xff, 0xffff, 1<<20+1, 1<<31-1, 1<<31, 1<<32-1)
}
