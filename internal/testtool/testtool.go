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
	if os.Getenv("CONFORM_REQUIRE_TOOLS") != "" {
		t.Fatalf("%s is not on PATH, and CONFORM_REQUIRE_TOOLS is set", names[0])
	}
	t.Skipf("%s is not on PATH", names[0])
	return ""
}
