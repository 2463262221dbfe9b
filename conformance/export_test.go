package conformance

import "reflect"

// SavedTypes lists what a record of a protocol may hold.
func SavedTypes(protocol *Protocol) []reflect.Type {
	history := NewHistory(&Scenario{Protocol: protocol}, nil)
	types := []reflect.Type{reflect.TypeFor[header](), reflect.TypeFor[ended]()}
	for _, handler := range append(history.handlers(), protocol.Replay(history)...) {
		types = append(types, handler.of)
	}
	for _, kind := range protocol.Kinds {
		types = append(types, reflect.TypeOf(kind.Zero))
	}
	return types
}
