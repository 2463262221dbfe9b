package child

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Find returns the absolute path of a program as a user names it: by a path, or
// by its name in the current folder or on the PATH.
func Find(path string) (string, error) {
	// No shell expands a tilde that follows a prefix such as "nats-bin:".
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		path = filepath.Join(home, rest)
	}
	if info, err := os.Stat(path); err == nil && !info.IsDir() && filepath.Base(path) == path {
		path = "." + string(filepath.Separator) + path
	}
	found, err := exec.LookPath(path)
	if failed, ok := errors.AsType[*exec.Error](err); ok {
		err = failed.Err
	}
	if err != nil {
		return "", fmt.Errorf("cannot run it: %w", err)
	}
	return filepath.Abs(found)
}
