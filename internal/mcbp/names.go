package mcbp

import (
	"fmt"

	"github.com/couchbase/gocbcore/v10/memd"
)

var opcodeNames = map[memd.CmdCode]string{
	memd.CmdGet: "GET", memd.CmdSet: "SET", memd.CmdAdd: "ADD", memd.CmdReplace: "REPLACE", memd.CmdDelete: "DELETE",
	memd.CmdNoop: "NOOP", CmdVersion: "VERSION", CmdAuditPut: "AUDIT_PUT", memd.CmdStat: "STAT", memd.CmdTouch: "TOUCH", memd.CmdGAT: "GET_AND_TOUCH",
	memd.CmdHello: "HELLO", memd.CmdSASLListMechs: "SASL_LIST", memd.CmdSASLAuth: "SASL_AUTH", memd.CmdSASLStep: "SASL_STEP",
	memd.CmdGetAllVBSeqnos: "ALL_VB_SEQNOS", CmdSetParam: "SET_PARAM", memd.CmdSelectBucket: "SELECT_BUCKET",
	CmdCompact: "COMPACT", memd.CmdGetClusterConfig: "GET_CONFIG", memd.CmdGetErrorMap: "ERROR_MAP",
	memd.CmdCollectionsGetManifest: "GET_MANIFEST", memd.CmdCollectionsGetID: "GET_COLLECTION_ID",
	CmdGetFailoverLog: "GET_FAILOVER_LOG", memd.CmdGetLocked: "GET_AND_LOCK", memd.CmdUnlockKey: "UNLOCK", CmdEvictKey: "EVICT_KEY",

	memd.CmdGetMeta: "GET_META", memd.CmdSetMeta: "SET_WITH_META", CmdAddMeta: "ADD_WITH_META", memd.CmdDelMeta: "DEL_WITH_META",
	memd.CmdSubDocMultiLookup: "SUBDOC_LOOKUP", memd.CmdSubDocMultiMutation: "SUBDOC_MUTATION",

	memd.CmdDcpOpenConnection: "OPEN", memd.CmdDcpControl: "CONTROL", memd.CmdDcpStreamReq: "STREAM_REQUEST",
	memd.CmdDcpGetFailoverLog: "FAILOVER_LOG", memd.CmdDcpCloseStream: "CLOSE_STREAM", memd.CmdDcpBufferAck: "BUFFER_ACK",
	memd.CmdDcpSnapshotMarker: "MARKER", memd.CmdDcpMutation: "MUTATION", memd.CmdDcpDeletion: "DELETION",
	memd.CmdDcpExpiration: "EXPIRATION", memd.CmdDcpEvent: "SYSTEM_EVENT", memd.CmdDcpSeqNoAdvanced: "SEQNO_ADVANCED",
	memd.CmdDcpOsoSnapshot: "OSO", memd.CmdDcpStreamEnd: "STREAM_END", memd.CmdDcpNoop: "DCP_NOOP",
	memd.CmdDcpAddStream: "ADD_STREAM", memd.CmdDcpSetVbucketState: "SET_VBUCKET_STATE",
	CmdDcpPrepare: "PREPARE", CmdDcpSeqnoAck: "SEQNO_ACK", CmdDcpCommit: "COMMIT", CmdDcpAbort: "ABORT",

	CmdSetVBucket: "SET_VBUCKET", CmdDeleteVBucket: "DELETE_VBUCKET", CmdCreateBucket: "CREATE_BUCKET", CmdDeleteBucket: "DELETE_BUCKET",
	CmdCreateCheckpoint: "CREATE_CHECKPOINT", CmdSetClusterConfig: "SET_CONFIG", CmdSetManifest: "SET_MANIFEST",
}

// OpcodeName returns a name such as STREAM_END.
func OpcodeName(opcode memd.CmdCode) string { return nameOf(opcodeNames, "opcode", opcode) }

// StatusNames holds the word for each status that has one.
var StatusNames = map[memd.StatusCode]string{
	memd.StatusSuccess: "ok", memd.StatusKeyNotFound: "not-found", memd.StatusKeyExists: "exists", memd.StatusTooBig: "too-big",
	memd.StatusInvalidArgs: "invalid", memd.StatusNotStored: "not-stored", memd.StatusNotMyVBucket: "not-my-vbucket",
	memd.StatusNoBucket: "no-bucket", memd.StatusLocked: "locked", memd.StatusNotLocked: "not-locked", StatusCASInvalid: "cas-invalid",
	memd.StatusAuthError: "auth-error", memd.StatusAuthContinue: "auth-continue", memd.StatusRangeError: "range-error",
	memd.StatusRollback: "rollback", memd.StatusAccessError: "no-access", memd.StatusUnknownCommand: "unknown-command",
	memd.StatusOutOfMemory: "no-memory", memd.StatusNotSupported: "not-supported", memd.StatusInternalError: "internal-error",
	memd.StatusBusy: "busy", memd.StatusTmpFail: "temporary-failure", memd.StatusCollectionUnknown: "unknown-collection",
	memd.StatusScopeUnknown: "unknown-scope", memd.StatusDCPStreamIDInvalid: "stream-id-invalid",
	memd.StatusSyncWriteAmbiguous: "ambiguous", memd.StatusSubDocPathNotFound: "path-not-found", memd.StatusSubDocBadMulti: "some-path-failed",
	memd.StatusNotInitialized: "not-initialized", memd.StatusSyncWriteInProgress: "sync-write-pending", 0x36: "guardrail",
	memd.StatusSubDocSuccessDeleted: "ok-deleted", memd.StatusSubDocMultiPathFailureDeleted: "some-path-failed-deleted",
}

// StatusName returns a word such as not-my-vbucket.
func StatusName(status memd.StatusCode) string { return nameOf(StatusNames, "status", status) }

var endReasonNames = map[memd.StreamEndStatus]string{
	memd.StreamEndOK: "ok", memd.StreamEndClosed: "closed", memd.StreamEndStateChanged: "state-changed",
	memd.StreamEndDisconnected: "disconnected", memd.StreamEndTooSlow: "too-slow", memd.StreamEndBackfillFailed: "backfill-failed",
	StreamEndRollback: "rollback", memd.StreamEndFilterEmpty: "filter-empty", StreamEndLostPrivileges: "privileges-lost",
}

// EndReasonName returns a word such as state-changed.
func EndReasonName(reason memd.StreamEndStatus) string {
	return nameOf(endReasonNames, "reason", reason)
}

var eventNames = map[memd.StreamEventCode]string{
	memd.StreamEventCollectionCreate: "create-collection", memd.StreamEventCollectionDelete: "drop-collection",
	memd.StreamEventScopeCreate: "create-scope", memd.StreamEventScopeDelete: "drop-scope",
	memd.StreamEventCollectionChanged: "modify-collection",
}

func eventName(event memd.StreamEventCode) string { return nameOf(eventNames, "event", event) }

func nameOf[Code ~uint8 | ~uint16 | ~uint32](names map[Code]string, kind string, code Code) string {
	if name, ok := names[code]; ok {
		return name
	}
	return fmt.Sprintf("%s-0x%02x", kind, uint32(code))
}
