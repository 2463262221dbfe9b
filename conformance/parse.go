package conformance

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/conform/conform/internal/lines"
	"github.com/conform/conform/internal/text"
)

const maxSteps = 10_000

// Parse reads a .scn file written for one of the given protocols. An error
// names the file, the line and the cause.
func Parse(file string, data []byte, protocols ...*Protocol) (*Scenario, error) {
	all, trailing, err := lines.Split(file, data)
	if err != nil {
		return nil, err
	}
	if len(all) == 0 {
		return nil, lines.At(file, 0, errors.New(`no steps; a scenario starts with a line such as "protocol jetstream"`))
	}
	header, body := all[0], all[1:]
	protocol, err := parseHeader(header, protocols)
	switch {
	case err != nil:
		return nil, lines.At(file, header.Number, err)
	case len(body) == 0:
		return nil, lines.At(file, header.Number, errors.New("no steps follow the protocol line"))
	case len(body) > maxSteps:
		return nil, lines.At(file, body[maxSteps].Number, fmt.Errorf("more steps than the limit of %d", maxSteps))
	}
	scenario := &Scenario{File: file, Story: header.Above, Protocol: protocol, source: body, trailing: trailing}
	if header.Beside != "" {
		scenario.Story = append(scenario.Story, header.Beside)
	}
	vet := protocol.NewVetter()
	for _, line := range body {
		step, err := protocol.parseStep(line, vet)
		if err != nil {
			return nil, lines.At(file, line.Number, err)
		}
		scenario.Steps = append(scenario.Steps, step)
	}
	return scenario, nil
}

func parseHeader(line lines.Line, protocols []*Protocol) (*Protocol, error) {
	names := make([]string, len(protocols))
	for i, protocol := range protocols {
		names[i] = protocol.Name
	}
	if line.Verb != "protocol" || len(line.Words) != 1 || line.Words[0].Key != "" {
		return nil, fmt.Errorf(`a scenario starts with "protocol NAME", where NAME is one of: %s`, strings.Join(names, ", "))
	}
	for _, protocol := range protocols {
		if strings.EqualFold(protocol.Name, line.Words[0].Value) {
			return protocol, nil
		}
	}
	return nil, text.Unknown("protocol", line.Words[0].Value, names)
}

func (p *Protocol) parseStep(line lines.Line, vet func(Step) error) (Step, error) {
	if line.Verb == "protocol" {
		return nil, errors.New("a file holds one scenario, with one protocol line")
	}
	kind, ok := p.kind(line.Verb)
	if !ok {
		verbs := make([]string, len(p.Kinds))
		for i, kind := range p.Kinds {
			verbs[i] = kind.Zero.Verb()
		}
		return nil, text.Unknown(p.Name+" step", line.Verb, verbs)
	}
	value := reflect.New(reflect.TypeOf(kind.Zero)).Elem()
	if err := lines.Bind(line.Words, value); err != nil {
		return nil, fmt.Errorf("%s: %w", line.Verb, err)
	}
	step := value.Interface().(Step)
	if err := vet(step); err != nil {
		return nil, fmt.Errorf("%s: %w", line.Verb, err)
	}
	return step, nil
}
