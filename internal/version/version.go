// Package version tells which versions this binary was built from.
package version

import (
	"cmp"
	"runtime/debug"
)

// release is set by the linker in release archives.
var release string

// Kit returns the version of conform, or "devel".
func Kit() string { return cmp.Or(release, Of("github.com/conform/conform"), "devel") }

// Of returns the version of a module in this binary, if the build recorded one.
func Of(module string) string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, built := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if built.Path == module && built.Version != "(devel)" {
				return built.Version
			}
		}
	}
	return ""
}
