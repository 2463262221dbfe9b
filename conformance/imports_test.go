package conformance_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/conform/conform/"

func list(t *testing.T, format, packages string) []string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", format, module+packages).Output()
	if err != nil || len(out) == 0 {
		t.Fatalf("go list %s: %q, %v", packages, out, err)
	}
	return slices.Compact(slices.Sorted(strings.FieldsSeq(string(out))))
}

// order has the top folders from the lowest to the highest.
var order = []string{"internal", "conformance", "driver", "reference", "fixtures", "results", "runner", "fuzz", "tools", "cmd"}

func TestAFolderImportsOnlyFromThoseBelowIt(t *testing.T) {
	height := func(path string) int {
		folder, _, _ := strings.Cut(strings.TrimPrefix(path, module), "/")
		return slices.Index(order, folder)
	}
	for _, edge := range list(t, `{{range .Imports}}{{$.ImportPath}},{{.}} {{end}}`, "...") {
		switch from, to, _ := strings.Cut(edge, ","); {
		case height(from) < 0:
			t.Fatalf("%s has no place in the order", from)
		case strings.HasPrefix(to, module) && height(to) > height(from):
			t.Errorf("%s imports %s, which is above it", from, to)
		}
	}
}

// Rules and reference check each other only while neither can borrow the
// other's decisions. The order holds the other direction.
func TestTheReferenceBorrowsNothingFromTheRules(t *testing.T) {
	for _, dependency := range list(t, `{{join .Deps " "}}`, "reference/internal/...") {
		if strings.HasPrefix(dependency, module+"conformance") {
			t.Errorf("a core of the reference depends on %s", dependency)
		}
	}
}

func TestRulesOpenNoSocketOrFile(t *testing.T) {
	for _, imported := range list(t, `{{join .Imports " "}}`, "conformance/...") {
		if slices.Contains([]string{"net", "net/http", "os", "os/exec", module + "internal/wire"}, imported) {
			t.Errorf("a package under conformance imports %s", imported)
		}
	}
}
