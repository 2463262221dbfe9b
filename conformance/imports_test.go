package conformance_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/conform/conform/"

func list(t *testing.T, field, packages string) []string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{join .`+field+` "\n"}}`, module+packages).Output()
	if err != nil || len(out) == 0 {
		t.Fatalf("go list %s: %q, %v", packages, out, err)
	}
	return slices.Compact(slices.Sorted(strings.FieldsSeq(string(out))))
}

// Rules and reference check each other only while neither can borrow the
// other's decisions.
func TestRulesAndReferenceAreIndependent(t *testing.T) {
	for packages, barred := range map[string][]string{
		"conformance/...":        {"reference", "driver"},
		"driver/...":             {"reference"},
		"reference/internal/...": {"conformance", "driver"},
	} {
		for _, dependency := range list(t, "Deps", packages) {
			if slices.ContainsFunc(barred, func(folder string) bool { return strings.HasPrefix(dependency, module+folder) }) {
				t.Errorf("%s depends on %s", packages, dependency)
			}
		}
	}
}

func TestRulesOpenNoSocketOrFile(t *testing.T) {
	for _, imported := range list(t, "Imports", "conformance/...") {
		if slices.Contains([]string{"net", "net/http", "os", "os/exec", module + "internal/wire"}, imported) {
			t.Errorf("a package under conformance imports %s", imported)
		}
	}
}
