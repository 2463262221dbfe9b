package jetstream

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/conform/conform/conformance"
)

// The server's clock is decades from the kit's, which starts at kitEpoch.
const (
	kitEpoch    = int64(1 << 60)
	serverEpoch = int64(time.Hour)
)

// newOpened returns a stream that a driver of today has created, with n1 as its leader.
func newOpened(clustered bool, window time.Duration) trial {
	history := conformance.NewHistory(&conformance.Scenario{Protocol: Protocol}, nil)
	t := trial{NewJudge(history, Stream{DuplicateWindow: window}, clustered), history}
	config := fmt.Sprintf(`{"name":"S","duplicate_window":%d}`, window)
	info := Counters{Config: config, Created: serverEpoch}
	t.Opened(Creation{Name: "S", Config: config, Info: info, Sent: kitEpoch, Returned: kitEpoch})
	t.Glimpsed("n1", info)
	return t
}

func (t trial) publishAt(sent, returned time.Duration, request Request, reply Reply) {
	request.Sent, request.Returned, reply.Stream = kitEpoch+int64(sent), kitEpoch+int64(returned), "S"
	t.Answered(request, reply)
}

func (t trial) firstFinding() string {
	if findings := t.history.Judge(nil).Findings; len(findings) > 0 {
		return strings.TrimPrefix(findings[0].Rule, "jetstream/")
	}
	return ""
}

// delivered stamps each message so many seconds after the creation as its sequence.
func delivered(reading Reading) Reading {
	for i := range reading.Replicas {
		replica := &reading.Replicas[i]
		for at, message := range replica.Messages {
			replica.Deliveries = append(replica.Deliveries, Delivery{
				Number: uint64(at + 1), Attempt: 1, Pending: uint64(len(replica.Messages) - at - 1), Time: serverEpoch + int64(message.Seq)*int64(time.Second),
			})
		}
	}
	return reading
}

func TestWhichWrongReadingsAreForgiven(t *testing.T) {
	crash := func(t trial) { t.Fault("n1", "killed") }
	for name, test := range map[string]struct {
		before func(trial)
		copies []string
		want   string
	}{
		"a lone server lacks a message":        {nil, []string{"12"}, "no-lost-message"},
		"even just after a crash":              {crash, []string{"12"}, "no-lost-message"},
		"a follower lags":                      {nil, []string{"123", "12", "1"}, ""},
		"a follower skips a message":           {nil, []string{"123", "13", "123"}, "no-lost-message"},
		"the leader lags":                      {nil, []string{"12", "123", "123"}, "no-lost-message"},
		"a new leader lags":                    {func(t trial) { t.Glimpsed("n2", Counters{Config: t.echoes[0]}) }, []string{"12", "123", "123"}, ""},
		"a recovering node skips a message":    {crash, []string{"123", "13", "123"}, ""},
		"but may not change their order":       {crash, []string{"123", "132", "123"}, "sequences-advance"},
		"nor show one that was never accepted": {crash, []string{"123", "1234", "123"}, "replicas-agree"},
	} {
		trial := newOpened(len(test.copies) > 1, time.Hour)
		for _, message := range published[:3] {
			trial.publishAt(0, 0, publishOf(message), Reply{Seq: message.Seq})
		}
		if test.before != nil {
			test.before(trial)
		}
		trial.Assess(delivered(readingOf(3, test.copies...)))
		trial.Conclude(readingOf(3, "123"))
		if got := trial.firstFinding(); got != test.want {
			t.Errorf("%s: found %q, want %q", name, got, test.want)
		}
	}
}

func TestTimestampsAllowForClocks(t *testing.T) {
	for name, test := range map[string]struct {
		// secondSent is by the kit's clock, and shift is added to the second timestamp.
		secondSent, shift time.Duration
		handOver          bool
		want              string
	}{
		"in order":                  {secondSent: time.Second},
		"out of order":              {secondSent: time.Second, shift: -2 * time.Second, want: "timestamps-hold"},
		"by another node's clock":   {secondSent: time.Second, shift: -2 * time.Second, handOver: true},
		"as the clock is set back":  {secondSent: -time.Second, shift: -2 * time.Second},
		"from the future":           {secondSent: time.Second, shift: time.Hour, want: "timestamps-hold"},
		"after as long a stall":     {secondSent: time.Hour, shift: time.Hour},
		"from before there was any": {secondSent: time.Second, shift: -time.Hour, handOver: true, want: "timestamps-hold"},
	} {
		trial := newOpened(true, time.Hour)
		trial.publishAt(0, 0, publishOf(published[0]), Reply{Seq: 1})
		if test.handOver {
			trial.Fault("n1", "killed")
		}
		trial.publishAt(test.secondSent, test.secondSent, publishOf(published[1]), Reply{Seq: 2})
		reading := delivered(readingOf(2, "12"))
		reading.Replicas[0].Deliveries[1].Time += int64(test.shift)
		trial.Assess(reading)
		trial.Conclude(reading)
		if got := trial.firstFinding(); got != test.want {
			t.Errorf("%s: found %q, want %q", name, got, test.want)
		}
	}
}

func TestADuplicateWindowIsJudgedByWhatTheKitCanProve(t *testing.T) {
	const ms = time.Millisecond
	request, stored, duplicate := Request{Step: Publish{Subject: "a", ID: "x"}}, Reply{Seq: 2}, Reply{Seq: 1, Duplicate: true}
	repeatUntil := func(t trial, end, pause time.Duration) {
		for at := 2000 * ms; at < end; at += pause {
			t.publishAt(at, at, request, duplicate)
		}
	}
	// The first publish is sent at 0 and acknowledged at 600 ms, and the window is a second.
	for name, test := range map[string]struct {
		play    func(trial)
		lingers bool
		want    string
	}{
		"forgotten early":             {play: func(t trial) { t.publishAt(700*ms, 900*ms, request, stored) }, want: "sequences-advance"},
		"a slow reply proves nothing": {play: func(t trial) { t.publishAt(700*ms, 1100*ms, request, stored) }},
		"nor does a slow first one":   {play: func(t trial) { t.publishAt(1500*ms, 1500*ms, request, duplicate) }},
		"late, for a while":           {play: func(t trial) { repeatUntil(t, 20*time.Second, 500*ms) }, lingers: true},
		"late, across a long stall":   {play: func(t trial) { repeatUntil(t, 5*time.Minute, time.Minute) }, lingers: true},
		"late for good":               {play: func(t trial) { repeatUntil(t, 25*time.Second, 500*ms) }, lingers: true, want: "sequences-advance"},
	} {
		trial := newOpened(false, time.Second)
		trial.publishAt(0, 600*ms, request, Reply{Seq: 1})
		if test.play(trial); trial.firstFinding() != test.want || trial.Lingers() != test.lingers {
			t.Errorf("%s: found %q, lingers %t", name, trial.firstFinding(), trial.Lingers())
		}
	}
}
