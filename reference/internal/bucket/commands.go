package bucket

import (
	"slices"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// need is how far a connection must have come. Each includes those before it.
type need int

const (
	needNothing need = iota
	needLogin
	needBucket
	// needOrder rules out connections that allow unordered execution.
	needOrder
	needProducer
)

type command struct {
	opcode    memd.CmdCode
	needs     need
	privilege Privileges
	since     Version
	// run returns the response, or noReply. It must not keep the request's bytes.
	run func(s *session, request *mcbp.Frame) mcbp.Frame
}

var commands = byOpcode(slices.Concat(connectionCommands, documentCommands, lockCommands, metaCommands, subdocCommands, bucketCommands, dcpCommands))

func byOpcode(list []command) (table [256]*command) {
	for i := range list {
		table[list[i].opcode] = &list[i]
	}
	return table
}

func (s *session) run(request *mcbp.Frame) mcbp.Frame {
	cmd := commands[request.Opcode]
	if cmd == nil || !s.cluster.since(cmd.since) {
		return request.Reply(memd.StatusUnknownCommand)
	}
	status := s.checkHeader(request)
	if status == memd.StatusSuccess {
		status = s.admit(cmd)
	}
	if status != memd.StatusSuccess {
		return request.Reply(status)
	}
	return cmd.run(s, request)
}

func (s *session) checkHeader(request *mcbp.Frame) memd.StatusCode {
	if request.Datatype&^s.datatypes() != 0 || (request.Magic.IsFlexible() && !s.cluster.since(V65)) {
		return memd.StatusInvalidArgs
	}
	for framing := request.Framing; len(framing) > 0; {
		id, _, rest, err := mcbp.CutFraming(framing)
		switch {
		case err != nil:
			return memd.StatusInvalidArgs
		case id == mcbp.FramingDurability && mayBeDurable(request.Opcode):
		case id == mcbp.FramingPreserveTTL && s.features.has(memd.FeaturePreserveExpiry) && (request.Opcode == memd.CmdSet || request.Opcode == memd.CmdReplace):
		case id != mcbp.FramingBarrier && id != mcbp.FramingStreamID:
			return memd.StatusNotSupported
		}
		framing = rest
	}
	return memd.StatusSuccess
}

func (s *session) admit(cmd *command) memd.StatusCode {
	switch {
	case cmd.needs == needNothing:
		return memd.StatusSuccess
	case s.user == nil:
		return memd.StatusAccessError
	case cmd.needs >= needBucket && s.bucket == nil:
		return memd.StatusNoBucket
	case !s.user.Privileges.Has(cmd.privilege):
		return memd.StatusAccessError
	case cmd.needs >= needOrder && s.features.has(memd.FeatureUnorderedExec):
		return memd.StatusNotSupported
	case cmd.needs >= needProducer && s.producer == nil:
		return memd.StatusInvalidArgs
	}
	return memd.StatusSuccess
}

func succeed(_ *session, request *mcbp.Frame) mcbp.Frame { return request.Reply(memd.StatusSuccess) }

func unsupported(_ *session, request *mcbp.Frame) mcbp.Frame {
	return request.Reply(memd.StatusNotSupported)
}

func replyWith(request *mcbp.Frame, status memd.StatusCode, value []byte) mcbp.Frame {
	reply := request.Reply(status)
	reply.Value = value
	return reply
}
