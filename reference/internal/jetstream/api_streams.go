package jetstream

import (
	"maps"
	"reflect"
	"slices"

	"github.com/conform/conform/internal/natswire"
)

const (
	maxStreams     = 8192
	namesPerPage   = 1024
	streamsPerPage = 256
)

func (r request) describe(s *stream, asked natswire.StreamInfoRequest) {
	info := s.info(asked)
	if info.Reply = r.typed(); info.Total > 0 {
		info.Offset = max(asked.Offset, 0)
	}
	if subjects := info.State.Subjects; asked.Offset > 0 || asked.Offset < 0 && s.knobs.Has(negativeOffsetTrusted) {
		for _, subject := range slices.Sorted(maps.Keys(subjects))[:min(asked.Offset, len(subjects))] {
			delete(subjects, subject)
		}
	}
	r.answer(&info)
}

func createStream(r request) *natswire.APIError {
	c := r.cluster
	config, err := c.readSettings(r)
	if err != nil {
		return err
	}
	if config.Replicas > 1 && c.lone() {
		return errReplicasNotSupported
	}
	if config.Sealed {
		return invalidConfig("a new stream cannot be sealed")
	}
	at, exists := c.findStream(config.Name)
	if exists && !reflect.DeepEqual(c.streams[at].config.StreamConfig, config.StreamConfig) {
		return errNameInUse
	}
	if !exists {
		nodes, enough := c.spareNodes(config.Replicas, nil)
		if !enough {
			return errNoPeers
		}
		if len(c.streams) == maxStreams {
			return errTooManyStreams
		}
		c.streams = slices.Insert(c.streams, at, newStream(c, config, nodes))
	}
	r.describe(c.streams[at], natswire.StreamInfoRequest{})
	return nil
}

func updateStream(r request) *natswire.APIError {
	config, err := r.cluster.readSettings(r)
	if err != nil {
		return err
	}
	if config.Replicas > 1 && r.cluster.lone() && !r.cluster.knobs.Has(loneServerScales) {
		return errReplicasNotSupported
	}
	return r.onLeader(func(s *stream) *natswire.APIError {
		if flaw := flawInUpdate(s.config, config); flaw != "" {
			return invalidConfig(flaw)
		}
		if config.Mirror != nil && !reflect.DeepEqual(config.Mirror, s.config.Mirror) {
			return errMirrorChanged
		}
		if config.Sealed {
			s.knobs.Reach("jetstream/sealed")
			config.MaxAge, config.Discard, config.DenyDelete, config.DenyPurge, config.AllowRollup = 0, natswire.DiscardNew, true, true, false
		}
		if _, enough := r.cluster.spareNodes(config.Replicas-len(s.replicas), s.replicas); !enough && !r.cluster.lone() {
			return errNoPeers
		}
		s.knobs.Reach("jetstream/updated")
		config.revision = s.config.revision + 1
		s.propose(config, func(uint64) { r.describe(s, natswire.StreamInfoRequest{}) })
		return nil
	})
}

func deleteStream(r request) *natswire.APIError {
	if len(r.body) > 0 && string(r.body) != "{}" {
		return errBadRequest
	}
	s := r.cluster.stream(r.stream)
	if s == nil {
		return errStreamNotFound
	}
	s.finishWork()
	r.cluster.removeStream(s)
	r.succeed(0)
	return nil
}

func streamInfo(r request) *natswire.APIError {
	var asked natswire.StreamInfoRequest
	if err := r.decode(&asked); err != nil {
		return err
	}
	return r.onLeader(func(s *stream) *natswire.APIError {
		r.describe(s, asked)
		return nil
	})
}

func (r request) decodeStepDown() (preferred string, err *natswire.APIError) {
	if r.cluster.lone() {
		return "", errNeedsCluster
	}
	var asked natswire.StepDownRequest
	err = r.decode(&asked)
	return asked.Placement.Preferred, err
}

func hasNode(replicas []*replica, name string) bool {
	return slices.ContainsFunc(replicas, func(r *replica) bool { return r.node.name == name })
}

func stepDown(r request) *natswire.APIError {
	preferred, err := r.decodeStepDown()
	if err != nil {
		return err
	}
	return r.onLeader(func(s *stream) *natswire.APIError {
		if preferred != "" && !hasNode(s.replicas, preferred) {
			return errNoPeers
		}
		s.handOver(preferred)
		r.succeed(0)
		return nil
	})
}

func removePeer(r request) *natswire.APIError {
	var asked natswire.PeerRemoveRequest
	if err := r.decodeStrictly(&asked); err != nil {
		return err
	}
	if r.cluster.lone() {
		return errNeedsCluster
	}
	return r.onLeader(func(s *stream) *natswire.APIError {
		if _, enough := r.cluster.spareNodes(1, s.replicas); !enough || !hasNode(s.replicas, asked.Peer) || len(s.replicas) == 1 {
			return errNoPeers
		}
		s.replace(asked.Peer)
		r.succeed(0)
		return nil
	})
}

func streamNames(r request) *natswire.APIError {
	return answerPage(r, namesPerPage, func(s *stream) string { return s.config.Name })
}

func listStreams(r request) *natswire.APIError {
	return answerPage(r, streamsPerPage, func(s *stream) natswire.StreamInfo { return s.info(natswire.StreamInfoRequest{}) })
}

func answerPage[T string | natswire.StreamInfo](r request, limit int, show func(*stream) T) *natswire.APIError {
	var asked natswire.StreamsRequest
	if err := r.decode(&asked); err != nil {
		return err
	}
	page := natswire.Streams[T]{Reply: r.typed(), Offset: max(0, asked.Offset), Limit: limit}
	for _, s := range r.cluster.streams {
		if asked.Subject != "" && !overlapsAny(s.config.Subjects, asked.Subject) {
			continue
		}
		if page.Total++; page.Total > page.Offset && len(page.Streams) < limit {
			page.Streams = append(page.Streams, show(s))
		}
	}
	r.answer(&page)
	return nil
}

func accountInfo(r request) *natswire.APIError {
	info := natswire.AccountInfo{Reply: r.typed(), Streams: len(r.cluster.streams), API: natswire.APILevel{Level: 1}}
	for _, s := range r.cluster.streams {
		info.Consumers += len(s.consumers)
		used := &info.Storage
		if s.config.inMemory() {
			used = &info.Memory
		}
		for _, replica := range s.running() {
			*used += uint64(replica.store.bytes)
		}
	}
	r.answer(&info)
	return nil
}
