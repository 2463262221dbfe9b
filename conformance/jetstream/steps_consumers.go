package jetstream

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/conform/conform/internal/natswire"
)

// Consumer creates a durable consumer. If the name is taken, it changes the
// settings that it gives, and a limit of 0 or a list of none lifts one.
type Consumer struct {
	Name    string   `scn:"name,positional,required"`
	Filter  []string `scn:"filter"`
	Ack     string   `scn:"ack,oneof=explicit|all|none"`
	Deliver string   `scn:"deliver,oneof=all|last|new|last-per-subject"`
	// StartSeq and StartTime each stand in for Deliver.
	StartSeq      uint64          `scn:"start-seq,min=1,max=1000000000000"`
	StartTime     *Moment         `scn:"start-time"`
	AckWait       time.Duration   `scn:"ack-wait"`
	BackOff       []time.Duration `scn:"backoff"`
	MaxDeliver    *uint16         `scn:"max-deliver"`
	MaxAckPending *uint16         `scn:"max-ack-pending"`
	// Push makes it send to a subject, to which the kit listens during a Pull.
	Push     bool   `scn:"push"`
	Replicas int    `scn:"replicas,min=1,max=5"`
	Stream   string `scn:"stream"`
	Sender
}

// Moment is an Offset from now, as in -1m, or the time of a stored message, as in
// seq:2.
type Moment struct {
	Offset time.Duration
	Seq    uint64
}

const momentOfSeq = "seq:"

// MarshalText implements encoding.TextMarshaler.
func (m Moment) MarshalText() ([]byte, error) {
	if m.Seq > 0 {
		return strconv.AppendUint([]byte(momentOfSeq), m.Seq, 10), nil
	}
	return []byte(m.Offset.String()), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (m *Moment) UnmarshalText(data []byte) (err error) {
	seq, isSeq := strings.CutPrefix(strings.ToLower(string(data)), momentOfSeq)
	if isSeq {
		m.Seq, err = strconv.ParseUint(seq, 10, 64)
	} else {
		m.Offset, err = time.ParseDuration(seq)
	}
	if err != nil || isSeq && m.Seq == 0 || m.Offset.Abs() > 24*time.Hour {
		return fmt.Errorf("%.60q is neither a time within 24h of now, such as -1m, nor that of a message, such as seq:2", data)
	}
	return nil
}

// Applied returns the settings that the step asks for, given the earlier ones.
func (c Consumer) Applied(earlier Consumer) Consumer {
	if c.Filter == nil {
		c.Filter = earlier.Filter
	}
	if c.BackOff == nil {
		c.BackOff = earlier.BackOff
	}
	if c.Deliver == "" && c.StartSeq == 0 && c.StartTime == nil {
		c.Deliver, c.StartSeq, c.StartTime = earlier.Deliver, earlier.StartSeq, earlier.StartTime
	}
	c.Ack, c.AckWait = cmp.Or(c.Ack, earlier.Ack), cmp.Or(c.AckWait, earlier.AckWait)
	c.MaxDeliver, c.MaxAckPending = cmp.Or(c.MaxDeliver, earlier.MaxDeliver), cmp.Or(c.MaxAckPending, earlier.MaxAckPending)
	c.Push, c.Replicas = c.Push || earlier.Push, cmp.Or(c.Replicas, earlier.Replicas)
	return c
}

func (c Consumer) ackPolicy() string { return cmp.Or(c.Ack, natswire.AckExplicit) }

// DeleteConsumer deletes a consumer.
type DeleteConsumer struct {
	Name   string `scn:"name,positional,required"`
	Stream string `scn:"stream"`
	Sender
}

// Pull takes up to Batch messages, or one. It waits for those that fall due within
// two seconds, or stays for all of Expires. On a push consumer it listens for as
// long, and takes whatever comes.
type Pull struct {
	Name    string        `scn:"name,positional,required"`
	Batch   int           `scn:"batch,min=1,max=10000"`
	NoWait  bool          `scn:"no-wait"`
	Expires time.Duration `scn:"expires"`
	Stream  string        `scn:"stream"`
	Sender
}

// Ack answers the latest delivery of a stream sequence, or else of the oldest
// that is unacknowledged, and waits for the server to confirm that.
type Ack struct {
	Name   string `scn:"name,positional,required"`
	Seq    uint64 `scn:"seq,positional,min=1,max=1000000000000"`
	Stream string `scn:"stream"`
	Sender
}

// Term is Ack for a message that is given up.
type Term Ack

// Progress is Ack for a message that needs more time.
type Progress Ack

// Nak is Ack for a message that is to come again.
type Nak struct {
	Name   string        `scn:"name,positional,required"`
	Seq    uint64        `scn:"seq,positional,min=1,max=1000000000000"`
	Delay  time.Duration `scn:"delay"`
	Stream string        `scn:"stream"`
	Sender
}

// Verb implements conformance.Step.
func (Consumer) Verb() string { return "consumer" }

// Verb implements conformance.Step.
func (DeleteConsumer) Verb() string { return "delete-consumer" }

// Verb implements conformance.Step.
func (Pull) Verb() string { return "pull" }

// Verb implements conformance.Step.
func (Ack) Verb() string { return "ack" }

// Verb implements conformance.Step.
func (Nak) Verb() string { return "nak" }

// Verb implements conformance.Step.
func (Term) Verb() string { return "term" }

// Verb implements conformance.Step.
func (Progress) Verb() string { return "progress" }
