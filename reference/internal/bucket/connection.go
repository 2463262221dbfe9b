package bucket

import (
	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/internal/mcbp"
)

var connectionCommands = []command{
	{opcode: memd.CmdNoop, run: succeed},
	{opcode: mcbp.CmdVersion, run: getVersion},
	// Events are taken, as by a server whose auditing is off.
	{opcode: mcbp.CmdAuditPut, needs: needLogin, run: succeed},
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
	memd.FeatureSelectBucket: V55, memd.FeatureSnappy: V55, memd.FeatureJSON: V55, memd.FeatureUnorderedExec: V55,
	memd.FeatureAltRequests: V65, memd.FeatureSyncReplication: V65, memd.FeatureCollections: V70, memd.FeaturePreserveExpiry: V70,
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
