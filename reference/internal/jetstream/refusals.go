package jetstream

import (
	"strconv"

	"github.com/conform/conform/internal/natswire"
)

var (
	errBadRequest     = refusal(400, natswire.CodeBadRequest, "bad request")
	errInvalidJSON    = refusal(400, natswire.CodeInvalidJSON, "invalid JSON")
	errUnavailable    = refusal(503, natswire.CodeUnavailable, "JetStream system temporarily unavailable")
	errNeedsCluster   = refusal(503, natswire.CodeClusterRequired, "JetStream clustering support required")
	errNoPeers        = refusal(400, natswire.CodeNoPeers, "no suitable peers")
	errStorageFull    = refusal(503, natswire.CodeInsufficientResources, "insufficient resources")
	errTooManyStreams = refusal(400, natswire.CodeTooManyStreams, "maximum number of streams reached")

	errStreamNotFound       = refusal(404, natswire.CodeStreamNotFound, "stream not found")
	errNameMismatch         = refusal(400, natswire.CodeNameMismatch, "stream name in subject does not match request")
	errNameInUse            = refusal(400, natswire.CodeNameInUse, "stream name already in use")
	errSubjectsOverlap      = refusal(400, natswire.CodeSubjectsOverlap, "subjects overlap with an existing stream")
	errReplicasNotSupported = refusal(500, natswire.CodeReplicasNotSupported, "replicas need a cluster")

	errMessageNotFound  = refusal(404, natswire.CodeMessageNotFound, "no message found")
	errSequenceNotFound = refusal(400, natswire.CodeSequenceNotFound, "sequence not found")
	errNothingToDelete  = refusal(500, natswire.CodeDeleteFailed, "no message found")
	errDeleteDenied     = refusal(500, natswire.CodeDeleteFailed, "message delete not permitted")
	errPurgeDenied      = refusal(500, natswire.CodePurgeFailed, "stream purge not permitted")
	errPurgeFailed      = refusal(500, natswire.CodeStreamFailed, "no message found")

	errWrongStream     = refusal(400, natswire.CodeWrongStream, "expected stream does not match")
	errWrongLastID     = refusal(400, natswire.CodeWrongLastMsgID, "wrong last msg ID")
	errMessageTooLarge = refusal(400, natswire.CodeMessageTooLarge, "message size exceeds maximum allowed")
	errHeaderTooLarge  = refusal(400, natswire.CodeHeaderTooLarge, "header size exceeds maximum allowed of 64k")
	errSealed          = refusal(400, natswire.CodeSealed, "invalid operation on sealed stream")
	errRollupDenied    = refusal(500, natswire.CodeRollupFailed, "rollup not permitted")
	errRollupInvalid   = refusal(500, natswire.CodeRollupFailed, "rollup value invalid")
	errMaxMsgs         = refusal(503, natswire.CodeStoreFailed, "maximum messages exceeded")
	errMaxPerSubject   = refusal(503, natswire.CodeStoreFailed, "maximum messages per subject exceeded")
	errMaxBytes        = refusal(503, natswire.CodeStoreFailed, "maximum bytes exceeded")
	errOutOfSequences  = refusal(503, natswire.CodeStoreFailed, "no sequence is left")

	errConsumerNotFound  = refusal(404, natswire.CodeConsumerNotFound, "consumer not found")
	errConsumerNameInUse = refusal(400, natswire.CodeConsumerNameInUse, "consumer name already in use")
	errTooManyConsumers  = refusal(400, natswire.CodeTooManyConsumers, "maximum consumers limit reached")
)

func refusal(status int, code natswire.ErrCode, description string) *natswire.APIError {
	return &natswire.APIError{Status: status, Code: code, Description: description}
}

func invalidConfig(flaw string) *natswire.APIError {
	return refusal(500, natswire.CodeInvalidConfig, flaw)
}

func invalidConsumer(flaw string) *natswire.APIError {
	return refusal(500, natswire.CodeConsumerCreateFailed, flaw)
}

func wrongLastSequence(actual uint64) *natswire.APIError {
	return refusal(400, natswire.CodeWrongLastSequence, "wrong last sequence: "+strconv.FormatUint(actual, 10))
}
