package runid

import "testing"

func TestOnlyADrawnIDIsTakenForOne(t *testing.T) {
	for form, words := range map[Form][]string{
		Base32: {"production", "abcdefghij", "aaaaaaaaaa", "", "short"},
		Hex:    {"0123456789ab", "202601011200", "deadbeefcafe", "000000000000"},
	} {
		if id := form.New(); !form.Made(id) || len(id) != form.length || id == form.New() {
			t.Errorf("it drew %q", id)
		}
		for _, word := range words {
			if form.Made(word) {
				t.Errorf("%q passes for an id", word)
			}
		}
	}
}

// What one version leaves on a server, the next must know for its own.
func TestTheCheckStaysTheSame(t *testing.T) {
	if streams, buckets := Base32.checked("abcdef"), Hex.checked("0123456"); streams != "abcdefqxko" || buckets != "01234567511c" {
		t.Errorf("got %s and %s", streams, buckets)
	}
}
