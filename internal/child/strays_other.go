//go:build !linux

package child

import "os"

// Here a server that has left its process group is only noticed, by its port.
const findsStrays = false

func descendantsOf(int) []int  { return nil }
func holdersOf(*os.File) []int { return nil }
