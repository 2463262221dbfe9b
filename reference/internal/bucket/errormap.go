package bucket

import (
	"strconv"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

type errorMap struct {
	Version  int                      `json:"version"`
	Revision int                      `json:"revision"`
	Errors   map[string]errorMapEntry `json:"errors"`
}

type errorMapEntry struct {
	Name        string   `json:"name"`
	Description string   `json:"desc"`
	Attributes  []string `json:"attrs"`
}

var errorMapEntries = map[memd.StatusCode]errorMapEntry{
	memd.StatusSuccess:            {"SUCCESS", "Success", []string{"success"}},
	memd.StatusKeyNotFound:        {"KEY_ENOENT", "No such key", []string{"item-only"}},
	memd.StatusKeyExists:          {"KEY_EEXISTS", "The key exists, or its CAS differs", []string{"item-only"}},
	memd.StatusTooBig:             {"E2BIG", "The value is too big", []string{"item-only", "invalid-input"}},
	memd.StatusInvalidArgs:        {"EINVAL", "The request is not valid", []string{"internal", "invalid-input"}},
	memd.StatusNotMyVBucket:       {"NOT_MY_VBUCKET", "The vbucket is elsewhere", []string{"fetch-config", "invalid-input"}},
	memd.StatusNoBucket:           {"NO_BUCKET", "No bucket is selected", []string{"conn-state-invalidated"}},
	memd.StatusLocked:             {"LOCKED", "The document is locked", []string{"item-locked", "item-only", "retry-now"}},
	memd.StatusNotLocked:          {"NOT_LOCKED", "The document is not locked", []string{"item-only"}},
	mcbp.StatusCASInvalid:         {"CAS_VALUE_INVALID", "The CAS is too far in the future", []string{"item-only", "invalid-input"}},
	memd.StatusAuthError:          {"AUTH_ERROR", "The login failed", []string{"auth"}},
	memd.StatusAuthContinue:       {"AUTH_CONTINUE", "The login needs another step", []string{"special-handling"}},
	memd.StatusRangeError:         {"ERANGE", "The range is not valid", []string{"invalid-input"}},
	memd.StatusRollback:           {"ROLLBACK", "The client must roll back", []string{"dcp", "special-handling"}},
	memd.StatusAccessError:        {"EACCESS", "The user lacks a privilege", []string{"auth"}},
	memd.StatusUnknownCommand:     {"UNKNOWN_COMMAND", "No such command", []string{"support"}},
	memd.StatusOutOfMemory:        {"ENOMEM", "Memory is short", []string{"temp", "retry-later"}},
	memd.StatusNotSupported:       {"NOT_SUPPORTED", "The request is not supported", []string{"support"}},
	memd.StatusTmpFail:            {"ETMPFAIL", "Try again", []string{"temp", "retry-now"}},
	memd.StatusCollectionUnknown:  {"UNKNOWN_COLLECTION", "No such collection", []string{"item-only", "invalid-input"}},
	memd.StatusScopeUnknown:       {"UNKNOWN_SCOPE", "No such scope", []string{"invalid-input"}},
	memd.StatusDCPStreamIDInvalid: {"DCP_STREAMID_INVALID", "The stream id is missing or unwanted", []string{"dcp", "invalid-input"}},
}

func getErrorMap(s *session, request *mcbp.Frame) mcbp.Frame {
	const newestFormat = 2
	if len(request.Value) != 2 {
		return request.Reply(memd.StatusInvalidArgs)
	}
	format := min(int(request.Value[0])<<8|int(request.Value[1]), newestFormat)
	if format == 0 {
		return request.Reply(memd.StatusKeyNotFound)
	}
	errors := map[string]errorMapEntry{}
	for status, entry := range errorMapEntries {
		errors[strconv.FormatUint(uint64(status), 16)] = entry
	}
	return s.replyJSON(request, memd.StatusSuccess, errorMap{Version: format, Revision: 1, Errors: errors})
}
