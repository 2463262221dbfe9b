// Package generators lists the scenario generator of each protocol.
package generators

import (
	"slices"
	"strings"

	"github.com/conform/conform/fuzz/internal/generate"
	"github.com/conform/conform/fuzz/internal/generate/dcpgen"
	"github.com/conform/conform/fuzz/internal/generate/framesgen"
	"github.com/conform/conform/fuzz/internal/generate/jetstreamgen"
	"github.com/conform/conform/fuzz/internal/generate/xdcrgen"
	"github.com/conform/conform/internal/text"
)

// All is in the order in which a campaign takes turns among them.
var All = []*generate.Generator{
	xdcrgen.Generator,
	dcpgen.Generator,
	jetstreamgen.Generator,
}

// Frames holds those of hostile traffic, which a campaign must ask for.
var Frames = []*generate.Generator{framesgen.Memcached, framesgen.NATS}

// Find looks a generator up by its protocol's name, in any letter case.
func Find(protocol string) (*generate.Generator, error) {
	var names []string
	for _, generator := range slices.Concat(All, Frames) {
		if strings.EqualFold(generator.Protocol.Name, protocol) {
			return generator, nil
		}
		names = append(names, generator.Protocol.Name)
	}
	return nil, text.Unknown("protocol", protocol, names)
}
