package natswire

import (
	"strconv"
	"strings"
)

// Delivery is what the reply subject of a consumer's message says about it.
type Delivery struct {
	Stream, Consumer string
	// Attempt counts from 1.
	Attempt, StreamSeq, ConsumerSeq uint64
	// UnixNano is when the message was stored.
	UnixNano uint64
	// Pending is how many messages follow.
	Pending uint64
}

const ackPrefix = "$JS.ACK."

// Subject renders d in the short form, which every release understands.
func (d Delivery) Subject() string {
	subject := append(make([]byte, 0, 128), ackPrefix...)
	subject = append(append(append(subject, d.Stream...), '.'), d.Consumer...)
	for _, number := range [...]uint64{d.Attempt, d.StreamSeq, d.ConsumerSeq, d.UnixNano, d.Pending} {
		subject = strconv.AppendUint(append(subject, '.'), number, 10)
	}
	return string(subject)
}

// ParseDelivery reads the short form, and the long one that starts with a
// domain and an account.
func ParseDelivery(reply string) (d Delivery, ok bool) {
	const shortForm, longForm = 7, 9
	rest, ok := strings.CutPrefix(reply, ackPrefix)
	tokens := strings.Split(rest, ".")
	if len(tokens) >= longForm {
		tokens = tokens[longForm-shortForm : longForm]
	}
	if !ok || len(tokens) != shortForm {
		return Delivery{}, false
	}
	d.Stream, d.Consumer = tokens[0], tokens[1]
	for i, number := range [...]*uint64{&d.Attempt, &d.StreamSeq, &d.ConsumerSeq, &d.UnixNano, &d.Pending} {
		var err error
		if *number, err = strconv.ParseUint(tokens[2+i], 10, 64); err != nil {
			return Delivery{}, false
		}
	}
	return d, true
}
