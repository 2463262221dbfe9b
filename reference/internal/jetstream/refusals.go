package jetstream

import (
	"strconv"

	"github.com/conform/conform/internal/natswire"
)

// The causes that only the reference names.
const (
	codeDurableNotInSubject       natswire.ErrCode = 10016
	codeDurableMismatch           natswire.ErrCode = 10017
	codeDurableNotSet             natswire.ErrCode = 10018
	codeDurableWithoutName        natswire.ErrCode = 10020
	codeMirrorSizeLimit           natswire.ErrCode = 10030
	codeMirrorWithSources         natswire.ErrCode = 10031
	codeMirrorWithSubjects        natswire.ErrCode = 10034
	codeSourceSizeLimit           natswire.ErrCode = 10046
	codeMirrorChanged             natswire.ErrCode = 10055
	codeWildDeliverSubject        natswire.ErrCode = 10079
	codeWaitingNeedsPull          natswire.ErrCode = 10080
	codeDeliveryCycle             natswire.ErrCode = 10081
	codeShortHeartbeat            natswire.ErrCode = 10083
	codeHeartbeatNeedsPush        natswire.ErrCode = 10088
	codeFlowControlNeedsPush      natswire.ErrCode = 10089
	codeFlowControlNeedsHeartbeat natswire.ErrCode = 10108
	codeInvalidDeliverSubject     natswire.ErrCode = 10112
	codeShortMaxExpires           natswire.ErrCode = 10115
	codeConsumerOffline           natswire.ErrCode = 10119
	codeFilterMismatch            natswire.ErrCode = 10131
	codeNegativeReplicas          natswire.ErrCode = 10133
	codeBothFilterFields          natswire.ErrCode = 10136
	codeFiltersBesideSubject      natswire.ErrCode = 10137
	codeEmptyFilter               natswire.ErrCode = 10139
	codeRepeatedSource            natswire.ErrCode = 10140
	codeInvalidSource             natswire.ErrCode = 10141
	codeInvalidMirror             natswire.ErrCode = 10142
	codeMirrorWithFirstSeq        natswire.ErrCode = 10143
	codeConsumerExists            natswire.ErrCode = 10148
	codeConsumerMissing           natswire.ErrCode = 10149
	codeCountersOff               natswire.ErrCode = 10168
	codeAtomicOff                 natswire.ErrCode = 10174
	codeNegativeAckWait           natswire.ErrCode = 10183
	codeNegativeBackOff           natswire.ErrCode = 10184
	codeSchedulesOff              natswire.ErrCode = 10188
	codeSourceHeader              natswire.ErrCode = 10227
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
	errMirrorChanged        = refusal(400, codeMirrorChanged, "a mirror's origin cannot change")
	errOriginRetention      = invalidConfig(lacks("copies of a work queue or interest stream"))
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
	errTTLDisabled     = refusal(400, natswire.CodeTTLDisabled, "the stream does not allow a TTL")
	errInvalidTTL      = refusal(400, natswire.CodeInvalidTTL, "invalid TTL")
	errSourceHeader    = refusal(400, codeSourceHeader, "only a sourced message may name its source")
	errMaxMsgs         = refusal(503, natswire.CodeStoreFailed, "maximum messages exceeded")
	errMaxPerSubject   = refusal(503, natswire.CodeStoreFailed, "maximum messages per subject exceeded")
	errMaxBytes        = refusal(503, natswire.CodeStoreFailed, "maximum bytes exceeded")
	errOutOfSequences  = refusal(503, natswire.CodeStoreFailed, "no sequence is left")

	errConsumerNotFound  = refusal(404, natswire.CodeConsumerNotFound, "consumer not found")
	errConsumerNameInUse = refusal(400, natswire.CodeConsumerNameInUse, "consumer name already in use")
	errConsumerOffline   = refusal(500, codeConsumerOffline, "consumer is offline")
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
