package natswire

import "fmt"

// APIError is a refusal by JetStream. Descriptions vary between releases.
type APIError struct {
	// Status is in the manner of HTTP.
	Status      int     `json:"code"`
	Code        ErrCode `json:"err_code,omitempty"`
	Description string  `json:"description,omitempty"`
}

func (e *APIError) Error() string { return fmt.Sprintf("%s (err_code %d)", e.Description, e.Code) }

// ErrCode names the cause of an APIError.
type ErrCode int

// The causes that the kit sends or acts on.
const (
	CodeBadRequest            ErrCode = 10003
	CodeClusterIncomplete     ErrCode = 10004
	CodeNoPeers               ErrCode = 10005
	CodeUnavailable           ErrCode = 10008
	CodeNoLeader              ErrCode = 10009
	CodeClusterRequired       ErrCode = 10010
	CodeConsumerCreateFailed  ErrCode = 10012
	CodeConsumerNameInUse     ErrCode = 10013
	CodeConsumerNotFound      ErrCode = 10014
	CodeInsufficientResources ErrCode = 10023
	CodeInvalidJSON           ErrCode = 10025
	CodeTooManyConsumers      ErrCode = 10026
	CodeTooManyStreams        ErrCode = 10027
	CodeMessageNotFound       ErrCode = 10037
	CodeNotEnabledForAccount  ErrCode = 10039
	CodeSequenceNotFound      ErrCode = 10043
	CodeStreamFailed          ErrCode = 10051
	CodeInvalidConfig         ErrCode = 10052
	CodeMessageTooLarge       ErrCode = 10054
	CodeMirrorNotUpdatable    ErrCode = 10055
	CodeNameMismatch          ErrCode = 10056
	CodeDeleteFailed          ErrCode = 10057
	CodeNameInUse             ErrCode = 10058
	CodeStreamNotFound        ErrCode = 10059
	CodeWrongStream           ErrCode = 10060
	CodeSubjectsOverlap       ErrCode = 10065
	CodeWrongLastMsgID        ErrCode = 10070
	CodeWrongLastSequence     ErrCode = 10071
	CodeReplicasNotSupported  ErrCode = 10074
	CodeStoreFailed           ErrCode = 10077
	CodeHeaderTooLarge        ErrCode = 10097
	CodeSealed                ErrCode = 10109
	CodePurgeFailed           ErrCode = 10110
	CodeRollupFailed          ErrCode = 10111
	CodeStreamOffline         ErrCode = 10118
	CodeConsumerOffline       ErrCode = 10119
	CodeDuplicateInProcess    ErrCode = 10158
	CodeLastSequenceInProcess ErrCode = 10164
	CodeInvalidTTL            ErrCode = 10165
	CodeTTLDisabled           ErrCode = 10166

	CodeConsumerReplicasExceed ErrCode = 10126
	CodeConsumerReplicasDiffer ErrCode = 10134
	CodeAckPendingNeedsAcks    ErrCode = 10082
	CodePullNeedsAcks          ErrCode = 10084
	CodeInvalidPolicy          ErrCode = 10094
	CodeQueueNeedsExplicitAcks ErrCode = 10098
	CodeQueueHasConsumer       ErrCode = 10099
	CodeQueueFilterTaken       ErrCode = 10100
	CodeQueueNeedsDeliverAll   ErrCode = 10101
	CodeBackOffTooLong         ErrCode = 10116
	CodeFiltersOverlap         ErrCode = 10138
)

// StatusOf returns the status of a refusal that a stream's requests may meet, or 0
// for no refusal.
func StatusOf(code ErrCode) int {
	switch code {
	case 0:
		return 0
	case CodeMessageNotFound, CodeConsumerNotFound:
		return 404
	case CodeDuplicateInProcess:
		return 409
	case CodeDeleteFailed, CodePurgeFailed, CodeRollupFailed, CodeInvalidConfig, CodeNoLeader, CodeStreamOffline,
		CodeConsumerOffline, CodeConsumerCreateFailed, CodeReplicasNotSupported:
		return 500
	case CodeStoreFailed, CodeClusterRequired, CodeClusterIncomplete, CodeUnavailable:
		return 503
	default:
		return 400
	}
}
