// Package runid makes the ids in the names of what a run creates on a shared
// server. An id ends in 20 check bits, so a name that somebody else chose passes
// for the kit's once in a million times.
package runid

import (
	"crypto/rand"
	"crypto/sha256"
	"math/bits"
)

const checkBits = 20

// Form is how an id is written. The size of the alphabet is a power of two.
type Form struct {
	alphabet string
	length   int
}

// The forms in the names of streams and of Couchbase's things.
var (
	Base32 = Form{"abcdefghijklmnopqrstuvwxyz234567", 10}
	Hex    = Form{"0123456789abcdef", 12}
)

// New draws an id.
func (f Form) New() string {
	drawn := make([]byte, f.length-f.checkDigits())
	_, _ = rand.Read(drawn) // It never fails.
	return f.checked(f.spell(drawn))
}

// Made reports whether New could have drawn an id.
func (f Form) Made(id string) bool {
	return len(id) == f.length && id == f.checked(id[:f.length-f.checkDigits()])
}

func (f Form) checkDigits() int { return checkBits / bits.TrailingZeros(uint(len(f.alphabet))) }

func (f Form) checked(drawn string) string {
	sum := sha256.Sum256([]byte("conform run " + drawn))
	return drawn + f.spell(sum[:f.checkDigits()])
}

func (f Form) spell(digits []byte) string {
	for i, digit := range digits {
		digits[i] = f.alphabet[int(digit)%len(f.alphabet)]
	}
	return string(digits)
}
