package bucket

import (
	"strconv"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

var connectionCommands = []command{
	{opcode: memd.CmdNoop, run: succeed},
	{opcode: mcbp.CmdVersion, run: getVersion},
	{opcode: memd.CmdHello, run: hello},
	{opcode: memd.CmdGetErrorMap, run: getErrorMap},
	{opcode: memd.CmdSASLListMechs, run: listMechanisms},
	{opcode: memd.CmdSASLAuth, run: startLogin},
	{opcode: memd.CmdSASLStep, run: continueLogin},
	{opcode: memd.CmdSelectBucket, needs: needLogin, run: selectBucket},
	{opcode: memd.CmdGetClusterConfig, needs: needLogin, run: getConfig},
}

// offeredFeatures has the first release of each feature that HELLO can grant.
var offeredFeatures = map[memd.HelloFeature]Version{
	memd.FeatureTCPNoDelay: V55, memd.FeatureSeqNo: V55, memd.FeatureXattr: V55, memd.FeatureXerror: V55,
	memd.FeatureSelectBucket: V55, memd.FeatureSnappy: V55, memd.FeatureJSON: V55,
	memd.FeatureUnorderedExec: V65, memd.FeatureAltRequests: V65, memd.FeatureCollections: V70,
}

type featureSet uint64

func (set featureSet) has(feature memd.HelloFeature) bool { return set&(1<<feature) != 0 }

func hello(s *session, request *mcbp.Frame) mcbp.Frame {
	wanted, err := mcbp.ParseFeatures(request.Value)
	if err != nil || len(request.Extras) > 0 {
		return request.Reply(memd.StatusInvalidArgs)
	}
	if s.producer != nil {
		// Its streams were set up for the features it has.
		return request.Reply(memd.StatusNotSupported)
	}
	reply := request.Reply(memd.StatusSuccess)
	s.features = 0
	for _, feature := range wanted {
		if since, offered := offeredFeatures[feature]; offered && s.cluster.since(since) && !s.features.has(feature) {
			s.features |= 1 << feature
			reply.Value = mcbp.AppendFeatures(reply.Value, feature)
		}
	}
	return reply
}

func getVersion(s *session, request *mcbp.Frame) mcbp.Frame {
	return replyWith(request, memd.StatusSuccess, []byte(s.cluster.Version().Build()))
}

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

func selectBucket(s *session, request *mcbp.Frame) mcbp.Frame {
	b := s.cluster.Bucket(string(request.Key))
	switch {
	case s.producer != nil:
		return request.Reply(memd.StatusNotSupported)
	case b == nil:
		return request.Reply(memd.StatusKeyNotFound)
	}
	s.bucket = b
	return request.Reply(memd.StatusSuccess)
}

func getConfig(s *session, request *mcbp.Frame) mcbp.Frame {
	switch {
	case s.bucket != nil:
		return s.replyJSON(request, memd.StatusSuccess, s.bucket.Config(s.node))
	case s.cluster.since(V65):
		return s.replyJSON(request, memd.StatusSuccess, s.cluster.Config(s.node))
	}
	return request.Reply(memd.StatusNoBucket)
}
