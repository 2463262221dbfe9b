// Package testtool finds the outside programs that some tests need.
package testtool

import (
	"os"
	"os/exec"
	"testing"
)

// Find returns the path of the first of the programs that is on PATH. Without
// one it skips the test, or fails it if CONFORM_REQUIRE_TOOLS is set.
func Find(t testing.TB, names ...string) string {
	t.Helper()
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	Miss(t, names[0]+" is not on PATH")
	return ""
}

// Miss skips a test for what it lacks, or fails it if CONFORM_REQUIRE_TOOLS is set.
func Miss(t testing.TB, lack string) {
	t.Helper()
	if os.Getenv("CONFORM_REQUIRE_TOOLS") != "" {
		t.Fatalf("%s, and CONFORM_REQUIRE_TOOLS is set", lack)
	}
	t.Skip(lack)
}
