// Package version tells which versions this binary was built from.
package version

import "runtime/debug"

const module = "github.com/conform/conform"

// release is set by the linker in release archives.
var release string

// Kit returns the version of conform, or "devel".
func Kit() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, built := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if built.Path == module && built.Version != "" && built.Version != "(devel)" {
				return built.Version
			}
		}
	}
	return "devel"
}
