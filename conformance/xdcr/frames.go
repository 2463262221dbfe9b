package xdcr

import (
	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

// IsWrite reports whether an opcode is one of the with-meta writes.
func IsWrite(opcode memd.CmdCode) bool {
	return opcode == memd.CmdSetMeta || opcode == mcbp.CmdAddMeta || opcode == memd.CmdDelMeta
}
