package generate

import (
	"math/rand"

	"github.com/leanovate/gopter"
)

// Dice make random choices from gopter's parameters.
type Dice struct{ *gopter.GenParameters }

// NewDice returns dice whose rolls follow from the seed alone.
func NewDice(seed uint64) Dice {
	source := splitMix(seed)
	return Dice{&gopter.GenParameters{Rng: rand.New(&source)}}
}

func (d Dice) reseed(seed uint64) { d.Rng.Seed(int64(seed)) }

// Below returns a number from 0 to n-1, or 0 if there is none.
func (d Dice) Below(n int) int {
	if n < 2 {
		return 0
	}
	return d.Rng.Intn(n)
}

// Between returns a number from low to high, both included.
func (d Dice) Between(low, high int) int { return low + d.Below(high-low+1) }

// Small is like Between, but favours the low end.
func (d Dice) Small(low, high int) int { return d.Between(low, d.Between(low, high)) }

// OneIn is true once in n times.
func (d Dice) OneIn(n int) bool { return d.Below(n) == 0 }

// Edge returns a position in or around the range from first to last: either
// end, somewhere inside, one outside, far past, zero, or on or beside one of
// the marks, which are holes and other places of interest.
func (d Dice) Edge(first, last uint64, marks ...uint64) uint64 {
	const farPast = 100
	switch roll := d.Below(16); {
	case roll == 0:
		return 0
	case roll == 1:
		return last + farPast
	case roll == 2:
		return max(first, 1) - 1
	case roll < 5:
		return last + 1
	case roll < 7:
		return first
	case roll < 10:
		return last
	case roll < 13 && len(marks) > 0:
		return max(Pick(d, marks...)+Pick[uint64](d, 0, 1, 1, 2), 1) - 1
	case last <= first:
		return first
	default:
		return first + d.Rng.Uint64()%(last-first) + uint64(d.Below(2))
	}
}

// Roller is Dice or a *Draft.
type Roller interface{ Below(n int) int }

// Pick returns one of the choices, or the zero value if there is none. Repeat a
// choice to favour it.
func Pick[T any](dice Roller, choices ...T) T {
	if len(choices) == 0 {
		var none T
		return none
	}
	return choices[dice.Below(len(choices))]
}

// Maybe returns the value once in n times, and otherwise the zero value, which
// in a step means "not given".
func Maybe[T any](dice Roller, n int, value T) T {
	if dice.Below(n) != 0 {
		var none T
		return none
	}
	return value
}

// Mix derives one seed from several numbers.
func Mix(parts ...uint64) uint64 {
	var mixed uint64
	for _, part := range parts {
		source := splitMix(mixed ^ part)
		mixed = source.Uint64()
	}
	return mixed
}

// splitMix is the SplitMix64 generator. Every move has a seed of its own, and
// seeding the standard source costs more than playing a scenario's step.
type splitMix uint64

func (s *splitMix) Seed(seed int64) { *s = splitMix(seed) }
func (s *splitMix) Int63() int64    { return int64(s.Uint64() >> 1) }

func (s *splitMix) Uint64() uint64 {
	*s += 0x9e3779b97f4a7c15
	z := uint64(*s)
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return z ^ z>>31
}
