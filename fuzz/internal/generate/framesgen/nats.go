package framesgen

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/frames"
	"github.com/conform/conform/fuzz/internal/generate"
	"github.com/conform/conform/internal/natswire"
)

// NATS generates hostile traffic for a NATS client port.
var NATS = traffic[natswire.Op]{
	protocol: frames.NATS,
	valid:    validNATS,
	encode:   encodeNATS,
	step:     func(piece frames.Piece) conformance.Step { return frames.SendText(piece) },
	spoilers: []func(*generate.Draft, natswire.Op) []byte{
		spoilBody, spoilBody, spoilBody, spoilHeader, spoilSubject, spoilLength, spoilControlLine,
	},
}.generator()

// oddEndings go on the end of a subject or a name.
var oddEndings = []string{".", "..x", ".*", ".>", ".>.x", ".*.*", ".é", ".%s", "." + strings.Repeat("x", 300), strings.Repeat(".x", 200)}

func encodeNATS(op natswire.Op) []byte { return natswire.Append(nil, op) }

// apiRequest is a template, in which @ stands for the stream and # for a small number.
type apiRequest struct{ subject, body string }

func (r apiRequest) op(d *generate.Draft) natswire.Op {
	// A reply can be trusted only on a subject that no other request has used.
	reply := frames.Inbox + "." + strconv.Itoa(d.Below(1_000_000))
	return natswire.Op{Kind: natswire.Pub, Subject: fill(d, r.subject), Reply: reply, Payload: []byte(fill(d, r.body))}
}

var (
	pullConsumer = apiRequest{natswire.APIConsumerCreate + "@.c", `{"stream_name":"@","config":{"durable_name":"c","ack_policy":"explicit",` +
		`"filter_subjects":["@.a","@.b"],"max_deliver":8,"backoff":[1000000],"max_waiting":#,"max_batch":8,"max_ack_pending":#,"num_replicas":1}}`}
	pull = apiRequest{natswire.APIConsumerNext + "@.c", `{"batch":#,"expires":1000000000,"max_bytes":4096,"idle_heartbeat":100000000,"no_wait":false}`}
)

var natsRequests = []apiRequest{
	{natswire.APIStreamInfo + "@", `{"subjects_filter":"@.>","deleted_details":true,"offset":#}`},
	{natswire.APIStreamPurge + "@", `{"filter":"@.a","seq":#}`},
	{natswire.APIStreamPurge + "@", `{"filter":"@.*","keep":#}`},
	{natswire.APIStreamPurge + "@", `{"seq":#,"keep":#}`},
	{natswire.APIMessageGet + "@", `{"seq":#,"next_by_subj":"@.b"}`},
	{natswire.APIMessageGet + "@", `{"last_by_subj":"@.a"}`},
	{natswire.APIDirectGet + "@", `{"seq":#}`},
	{natswire.APIDirectGet + "@", `{"seq":#,"next_by_subj":"@.*","batch":#,"max_bytes":4096}`},
	{natswire.APIDirectGet + "@", `{"multi_last":["@.a","@.b"],"up_to_seq":#,"batch":#,"seq":#}`},
	{natswire.APIDirectGet + "@.@.a", ``},
	{natswire.APIMessageDelete + "@", `{"seq":#,"no_erase":true}`},
	{natswire.APIStepDown + "@", `{"placement":{"preferred":"@"}}`},
	{natswire.APIStreamDelete + "@", ``},
	{natswire.APIStreamCreate + "@", `{"name":"@","subjects":["@.>"],"storage":"memory","first_seq":#,"num_replicas":1}`},
	{natswire.APIStreamUpdate + "@", `{"name":"@","subjects":["@.>"],"max_msgs":#,"discard":"new","max_bytes":4096,"max_msg_size":512}`},
	{natswire.APIStreamUpdate + "@", `{"name":"@","subjects":["@.a","@.b"],"max_msgs_per_subject":#,"duplicate_window":1000000000,"max_age":0}`},
	{natswire.APIStreamUpdate + "@", `{"name":"@","subjects":["@.*"],"allow_direct":true,"max_consumers":#,` +
		`"subject_transform":{"src":"@.*","dest":"@.{{partition(#,1)}}.{{wildcard(1)}}"},"consumer_limits":{"max_ack_pending":#}}`},
	pullConsumer,
	{natswire.APIConsumerCreate + "@.c", `{"stream_name":"@","config":{"deliver_subject":"_INBOX.@.push","ack_policy":"none",` +
		`"deliver_policy":"by_start_sequence","opt_start_seq":#,"filter_subject":"@.a","idle_heartbeat":1000000000,"inactive_threshold":1000000000}}`},
	{natswire.APIConsumerInfo + "@.c", ``},
	{natswire.APIConsumerDelete + "@.c", ``},
}

var natsHeaders = [][2]string{
	{natswire.HeaderMsgID, "#"}, {natswire.HeaderRollup, natswire.RollupSubject}, {natswire.HeaderRollup, natswire.RollupAll},
	{natswire.HeaderExpectedStream, "@"}, {natswire.HeaderExpectedLastSeq, "#"},
	{natswire.HeaderExpectedLastSubjectSeq, "#"}, {natswire.HeaderExpectedLastMsgID, "#"},
}

func fill(d *generate.Draft, template string) string {
	for strings.Contains(template, "#") {
		template = strings.Replace(template, "#", strconv.Itoa(d.Below(6)), 1)
	}
	return strings.ReplaceAll(template, "@", frames.Stream)
}

func validNATS(d *generate.Draft) []natswire.Op {
	subscribe := natswire.Op{Kind: natswire.Sub, Subject: frames.Stream + ".*", Queue: generate.Maybe(d, 2, "q"), SID: "2"}
	switch d.Below(20) {
	case 0:
		return []natswire.Op{subscribe}
	case 1:
		return []natswire.Op{subscribe, {Kind: natswire.Unsub, SID: subscribe.SID, Max: d.Below(3)}}
	case 2:
		options := `{"verbose":true,"pedantic":true,"protocol":1,"headers":true,"no_responders":true,"echo":true,"name":"conform"}`
		return []natswire.Op{generate.Pick(d, natswire.Op{Kind: natswire.Connect, Payload: []byte(options)}, natswire.Op{Kind: natswire.Ping}, natswire.Op{Kind: natswire.Pong})}
	case 3:
		return []natswire.Op{pullConsumer.op(d), pull.op(d)}
	case 4, 5, 6, 7:
		message := apiRequest{generate.Pick(d, "@.a", "@.b"), "body"}.op(d)
		for range d.Below(3) {
			field := generate.Pick(d, natsHeaders...)
			message.Header = message.Header.With(field[0], fill(d, field[1]))
		}
		return []natswire.Op{message}
	}
	return []natswire.Op{generate.Pick(d, natsRequests...).op(d)}
}

func spoilBody(d *generate.Draft, op natswire.Op) []byte {
	op.Payload = spoilJSON(d, op.Payload)
	return encodeNATS(op)
}

func spoilHeader(d *generate.Draft, op natswire.Op) []byte {
	field := generate.Pick(d, natsHeaders...)
	op.Header = op.Header.With(field[0], generate.Pick(d, fill(d, field[1]), generate.Pick(d, oddNumbers...), "", "\r\n", strings.Repeat("x", 2000)))
	switch d.Below(6) {
	case 0:
		op.Header = truncate(d, op.Header)
	case 1:
		op.Header = flipByte(d, op.Header)
	case 2:
		op.Header = splice(d, op.Header)
	case 3:
		op.Header = bytes.ReplaceAll(op.Header, []byte(generate.Pick(d, "\r", ":", " ", "NATS/1.0")), nil)
	}
	return encodeNATS(op)
}

func spoilSubject(d *generate.Draft, op natswire.Op) []byte {
	subject := generate.Pick(d, &op.Subject, &op.Subject, &op.Subject, &op.Reply)
	*subject += generate.Pick(d, oddEndings...)
	return encodeNATS(op)
}

// withWords changes the words of an operation's control line.
func withWords(op natswire.Op, change func(words []string) []string) []byte {
	line, rest, _ := strings.Cut(string(encodeNATS(op)), "\r\n")
	return []byte(strings.Join(change(strings.Fields(line)), " ") + "\r\n" + rest)
}

func spoilLength(d *generate.Draft, op natswire.Op) []byte {
	return withWords(op, func(words []string) []string {
		at := len(words) - 1
		if len(op.Header) > 0 {
			at -= d.Below(2)
		}
		length, _ := strconv.Atoi(words[at])
		words[at] = generate.Pick(d, fmt.Sprint(nearby(d, length)), fmt.Sprint(nearby(d, length)), generate.Pick(d, oddNumbers...), "+"+words[at])
		return words
	})
}

func spoilControlLine(d *generate.Draft, op natswire.Op) []byte {
	return withWords(op, func(words []string) []string {
		switch at := d.Below(len(words)); d.Below(5) {
		case 0:
			return slices.Delete(words, at, at+1)
		case 1:
			return slices.Insert(words, at, words[at])
		case 2:
			words[at] += generate.Pick(d, "\t", "\r", "\n", "\x00", strings.Repeat(" ", 5000))
		default:
			words[0] = generate.Pick(d, strings.ToLower(words[0]), "PUB", "HPUB", "SUB", "UNSUB", "MSG", "HMSG", "INFO", "CONNECT", "+OK", "-ERR", "PUBLISH")
		}
		return words
	})
}
