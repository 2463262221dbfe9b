package runner

import "github.com/conform/conform/driver/target"

func (s *Session) ReplaceReference(reference target.Target) { s.reference = reference }
