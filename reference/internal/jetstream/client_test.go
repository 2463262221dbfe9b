package jetstream

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/knobs"
)

// rig is a simulated cluster and a client, whose stream S takes every subject
// of one token. A command that starts with @T is about the stream T.
type rig struct {
	*Cluster
	t      testing.TB
	sim    *wire.Sim
	conn   net.Conn
	parser natswire.Parser
	buffer [4096]byte
	sent   int
	name   string
	// replies has the reply subject of each message's latest delivery, by consumer and sequence.
	replies map[string]string
}

func newRig(t testing.TB, config Config, seed uint64, bugs ...*knobs.Bug) *rig {
	r := &rig{t: t, sim: wire.NewSim(), name: "S", replies: map[string]string{}}
	r.Cluster = New(config, r.sim.Now, knobs.New(bugs, seed, nil))
	r.sim.Add(r.Cluster)
	r.reconnect()
	return r
}

func (r *rig) reconnect() {
	for node := range r.nodes {
		if session, err := r.Connect(node); err == nil {
			if r.conn != nil {
				_ = r.conn.Close()
			}
			r.conn, r.parser = r.sim.Dial(session), natswire.Parser{FromServer: true}
			r.write(`CONNECT {"verbose":false,"headers":true,"no_responders":true}` + "\r\nSUB in.> 1\r\n")
			r.read()
			return
		}
	}
}

func (r *rig) write(text string) { _, _ = r.conn.Write([]byte(text)) }

// read returns the zero Op if nothing comes.
func (r *rig) read() natswire.Op {
	_ = r.conn.SetReadDeadline(r.sim.Now().Add(time.Second))
	for {
		op, ok, err := r.parser.Next()
		if err != nil {
			r.t.Fatal(err)
		}
		if ok {
			return op
		}
		n, err := r.conn.Read(r.buffer[:])
		if err != nil {
			return natswire.Op{}
		}
		r.parser.Feed(r.buffer[:n])
	}
}

func (r *rig) send(subject string, header natswire.Header, body string) (inbox string) {
	r.sent++
	inbox = "in." + strconv.Itoa(r.sent)
	_, _ = r.conn.Write(natswire.Append(nil, natswire.Op{Kind: natswire.Pub, Subject: subject, Reply: inbox, Header: header, Payload: []byte(body)}))
	return inbox
}

// ask decodes the answer into reply, and sums it up.
func (r *rig) ask(subject string, header natswire.Header, body string, reply any) string {
	inbox := r.send(subject, header, body)
	op := r.read()
	for op.Kind != 0 && op.Subject != inbox {
		op = r.read()
	}
	var answer struct {
		natswire.PubAck
		Purged uint64
	}
	switch {
	case op.Kind == 0:
		return "silence"
	case op.Header.Status() != 0:
		return fmt.Sprint("status ", op.Header.Status())
	case reply != nil && json.Unmarshal(op.Payload, reply) != nil, json.Unmarshal(op.Payload, &answer) != nil:
		return "unreadable"
	case answer.Error != nil:
		return fmt.Sprint("error ", answer.Error.Code)
	case answer.Duplicate:
		return fmt.Sprint("duplicate ", answer.Seq)
	case answer.Seq != 0:
		return fmt.Sprint("seq ", answer.Seq)
	case strings.HasPrefix(subject, natswire.APIStreamPurge):
		return fmt.Sprint("purged ", answer.Purged)
	}
	return "ok"
}

// play runs commands separated by semicolons, and returns the last one's outcome.
func (r *rig) play(script string) (outcome string) {
	defer func() {
		if recover() != nil {
			outcome = "panic"
		}
	}()
	for command := range strings.SplitSeq(script, ";") {
		verb, rest, _ := strings.Cut(strings.TrimSpace(command), " ")
		if r.name = "S"; strings.HasPrefix(verb, "@") {
			r.name = verb[1:]
			verb, rest, _ = strings.Cut(rest, " ")
		}
		outcome = r.do(verb, rest)
	}
	return outcome
}

var verbSubjects = map[string]string{
	"purge": natswire.APIStreamPurge, "delete": natswire.APIMessageDelete, "get": natswire.APIMessageGet,
	"stepdown": natswire.APIStepDown, "drop": natswire.APIStreamDelete, "direct": natswire.APIDirectGet,
	"create": natswire.APIStreamCreate, "update": natswire.APIStreamUpdate,
}

func (r *rig) do(verb, rest string) (outcome string) {
	switch verb {
	case "create", "update":
		subjects := `"` + r.subject("*") + `"`
		if strings.Contains(rest, "mirror") || strings.Contains(rest, "sources") {
			subjects = ""
		}
		rest = fmt.Sprintf(`{"name":%q,"subjects":[%s],"num_replicas":%d%s}`, r.name, subjects, len(r.nodes), strings.TrimSuffix(","+rest, ","))
	case "pub":
		for subject := range strings.FieldsSeq(rest) {
			outcome = r.ask(r.subject(subject), nil, subject, nil)
		}
		return outcome
	case "hpub", "send":
		words := strings.Fields(rest)
		var header natswire.Header
		for _, field := range words[1:] {
			name, value, _ := strings.Cut(field, "=")
			header = header.With("Nats-"+name, value)
		}
		if verb == "send" {
			return r.send(r.subject(words[0]), header, words[0])
		}
		return r.ask(r.subject(words[0]), header, words[0], nil)
	case "wait":
		d, _ := time.ParseDuration(rest)
		return fmt.Sprint(r.sim.Sleep(r.t.Context(), d))
	case "kill", "shutdown", "start", "crash", "restart", "power", "flip", "cut", "isolate":
		r.fault(verb, rest)
		return ""
	case "writeback":
		r.WriteBack()
		return ""
	case "state", "subjects", "leader", "hour":
		return r.describe(verb)
	case "held":
		return r.held(rest)
	case "send-purge":
		return r.send(natswire.APIStreamPurge+r.name, nil, rest)
	case "copies":
		return r.copies()
	}
	if subject, ok := verbSubjects[verb]; ok {
		return r.ask(subject+r.name, nil, rest, nil)
	}
	return r.doOnConsumer(verb, rest)
}

func (r *rig) subject(token string) string { return strings.ToLower(r.name) + "." + token }

// fault takes the nodes' numbers as digits.
func (r *rig) fault(verb, nodes string) {
	actions := map[string][]func(int){
		"kill": {r.Kill}, "shutdown": {r.Shutdown}, "start": {r.Start},
		"crash": {r.Kill, r.Start}, "restart": {r.Shutdown, r.Start},
		"power": {r.CutPower, r.Start}, "flip": {func(node int) { r.Damage(node, FlippedBit) }},
		"cut":     {func(node int) { r.Damage(node, CutBlock) }},
		"isolate": {func(node int) { r.Link(node, (node+1)%3, false); r.Link(node, (node+2)%3, false) }},
	}
	for _, act := range actions[verb] {
		for _, digit := range nodes {
			act(int(digit - '1'))
		}
	}
	r.reconnect()
}

func (r *rig) describe(what string) string {
	var info natswire.StreamInfo
	if outcome := r.ask(natswire.APIStreamInfo+r.name, nil, `{"subjects_filter":">"}`, &info); outcome != "ok" {
		return outcome
	}
	switch what {
	case "subjects":
		return fmt.Sprint(info.State.Subjects)
	case "hour":
		return strconv.Itoa(info.State.FirstTime.Hour())
	case "leader":
		return info.Cluster.Leader
	}
	return fmt.Sprintf("%d/%d/%d", info.State.Messages, info.State.FirstSeq, info.State.LastSeq)
}

// copies lists the sequences that each replica holds, once if all agree.
func (r *rig) copies() string {
	_ = r.sim.Sleep(r.t.Context(), 100*time.Millisecond)
	held := map[string]string{}
	var last string
	for range r.nodes {
		var info natswire.ConsumerInfo
		consumer := `{"stream_name":"` + r.name + `","config":{"deliver_subject":"in.copy","deliver_policy":"all","ack_policy":"none"}}`
		if outcome := r.ask(natswire.APIConsumerCreate+r.name, nil, consumer, &info); outcome != "ok" {
			return outcome
		}
		var sequences []uint64
		for range info.NumPending {
			delivery, _ := natswire.ParseDelivery(r.read().Reply)
			sequences = append(sequences, delivery.StreamSeq)
		}
		last = fmt.Sprint(sequences)
		held[info.Cluster.Leader] = last
		r.ask(natswire.APIConsumerDelete+r.name+"."+info.Name, nil, "", nil)
	}
	for _, sequences := range held {
		if sequences != last {
			return strings.TrimSuffix(strings.TrimPrefix(fmt.Sprint(held), "map["), "]")
		}
	}
	return last
}

// held lists the sequences that the leader holds, or their values of a header.
func (r *rig) held(header string) string {
	shown := []string{}
	for seq := uint64(1); ; {
		var got natswire.GetReply
		if r.ask(natswire.APIMessageGet+r.name, nil, fmt.Sprintf(`{"seq":%d,"next_by_subj":">"}`, seq), &got) != "ok" {
			return fmt.Sprint(shown)
		}
		word := fmt.Sprint(got.Message.Seq)
		if header != "" {
			word, _, _ = strings.Cut(got.Message.Header.Get("Nats-"+header), " > ")
		}
		shown, seq = append(shown, word), got.Message.Seq+1
	}
}

var ackVerbs = map[string]string{"ack": natswire.Ack, "nak": natswire.Nak, "term": natswire.Term, "progress": natswire.Progress}

// doOnConsumer takes the consumer's name first.
func (r *rig) doOnConsumer(verb, rest string) string {
	name, rest, _ := strings.Cut(rest, " ")
	path := r.name + "." + name
	var info natswire.ConsumerInfo
	switch verb {
	case "consumer":
		const form = `{"stream_name":%q,"config":{"durable_name":%q,"deliver_policy":"all","ack_policy":"explicit"%s}}`
		outcome := r.ask(natswire.APIDurableCreate+path, nil, fmt.Sprintf(form, r.name, name, strings.TrimSuffix(","+rest, ",")), &info)
		if outcome == "ok" && strings.Contains(rest, "max_deliver") && info.Config.MaxDeliver == unlimited {
			return "stale"
		}
		return outcome
	case "dismiss":
		return r.ask(natswire.APIConsumerDelete+path, nil, "", nil)
	case "handover":
		return r.ask(natswire.APIConsumerStepDown+path, nil, rest, nil)
	case "hang":
		return r.send(natswire.APIConsumerNext+path, nil, "1")
	case "deliveries":
		count := 0
		for op := r.read(); op.Kind != 0; op = r.read() {
			count += strings.Count(op.Reply, path)
		}
		return strconv.Itoa(count)
	case "pull":
		return r.pull(name, rest)
	case "counters", "peers":
		if outcome := r.ask(natswire.APIConsumerInfo+path, nil, "", &info); outcome != "ok" {
			return outcome
		}
		if verb == "peers" {
			return fmt.Sprint(info.Cluster.Leader, "+", len(info.Cluster.Replicas))
		}
		return fmt.Sprint(info.Delivered, info.AckFloor, info.NumAckPending, info.NumRedelivered, info.NumPending)
	}
	seq, argument, _ := strings.Cut(rest, " ")
	if outcome := r.ask(r.replies[name+seq], nil, strings.TrimSpace(ackVerbs[verb]+" "+argument), nil); outcome != "unreadable" {
		return outcome
	}
	return "ok"
}

// pull takes a batch, and more fields if it is to wait. It lists what comes, as in "1 2x3 404".
func (r *rig) pull(name, rest string) string {
	word, fields, _ := strings.Cut(rest, " ")
	batch, _ := strconv.Atoi(word)
	inbox := r.send(natswire.APIConsumerNext+r.name+"."+name, nil, fmt.Sprintf(`{"batch":%d,%s}`, batch, cmp.Or(fields, `"no_wait":true`)))
	var got []string
	for len(got) < batch {
		op := r.read()
		about, isDelivery := natswire.ParseDelivery(op.Reply)
		switch {
		case op.Kind == 0:
			return strings.Join(append(got, "silence"), " ")
		case isDelivery:
			r.replies[fmt.Sprint(name, about.StreamSeq)] = op.Reply
			got = append(got, strings.TrimSuffix(fmt.Sprintf("%dx%d", about.StreamSeq, about.Attempt), "x1"))
		case op.Subject == inbox:
			if got = append(got, strconv.Itoa(op.Header.Status())); op.Header.Status() != natswire.StatusControl {
				return strings.Join(got, " ")
			}
		}
	}
	return strings.Join(got, " ")
}
