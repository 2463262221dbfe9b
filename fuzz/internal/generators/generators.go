// Package generators lists the scenario generator of each protocol.
package generators

import (
	"strings"

	"github.com/conform/conform/fuzz/internal/generate"
	"github.com/conform/conform/fuzz/internal/generate/dcpgen"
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

// Find looks a generator up by its protocol's name, in any letter case.
func Find(protocol string) (*generate.Generator, error) {
	var names []string
	for _, generator := range All {
		if strings.EqualFold(generator.Protocol.Name, protocol) {
			return generator, nil
		}
		names = append(names, generator.Protocol.Name)
	}
	return nil, text.Unknown("protocol", protocol, names)
}
