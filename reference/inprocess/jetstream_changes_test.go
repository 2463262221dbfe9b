package inprocess

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/internal/sweep"
)

// natsChange is one way to change one message. A field is changed in several ways.
type natsChange struct {
	what, how string
	fate      func() natsFate
}

var natsReplyTypes = map[string]reflect.Type{
	"publish reply": reflect.TypeFor[natswire.PubAck](), "get reply": reflect.TypeFor[natswire.GetReply](),
	"create reply": reflect.TypeFor[natswire.StreamInfo](), "update reply": reflect.TypeFor[natswire.StreamInfo](),
	"info reply": reflect.TypeFor[natswire.StreamInfo](), probeReply: reflect.TypeFor[natswire.StreamInfo](),
	"purge reply": reflect.TypeFor[natswire.SuccessReply](), "delete reply": reflect.TypeFor[natswire.SuccessReply](),
	"stepdown reply": reflect.TypeFor[natswire.SuccessReply](), cleanupReply: reflect.TypeFor[natswire.SuccessReply](),
	consumerReply: reflect.TypeFor[natswire.ConsumerInfo](), "INFO": reflect.TypeFor[natswire.ServerInfo](),
	durableReply: reflect.TypeFor[natswire.ConsumerInfo](), auditReply: reflect.TypeFor[natswire.ConsumerInfo](),
	"delete-consumer reply": reflect.TypeFor[natswire.SuccessReply](),
}

func (m natsMessage) isDelivery() bool { return m.kind == delivery || m.kind == pulled }

func (m natsMessage) changes() []natsChange {
	send := func(ops ...natswire.Op) func() natsFate { return func() natsFate { return natsFate{ops: ops} } }
	about, _ := natswire.ParseDelivery(m.Reply)
	stray, reorder := natswire.Op{Kind: natswire.Msg, Subject: m.Subject + "000", SID: "1", Payload: m.Payload}, sweep.Reorder
	if m.isDelivery() {
		forged := about
		forged.StreamSeq, forged.ConsumerSeq = about.StreamSeq+100, about.ConsumerSeq+1
		if stray.Subject, stray.SID, stray.Reply = m.Subject, m.SID, forged.Subject(); about.Pending == 0 {
			reorder += " (the last)"
		}
	}
	changes := []natsChange{
		{sweep.Drop, "", send()},
		{sweep.Repeat, "", send(m.Op, m.Op)},
		{reorder, "", func() natsFate { return natsFate{ops: []natswire.Op{m.Op}, late: true} }},
	}
	field := func(what, how string, change func(*natswire.Op)) {
		changes = append(changes, natsChange{what, how, func() natsFate {
			op := m.Op
			change(&op)
			return natsFate{ops: []natswire.Op{op}}
		}})
	}
	if m.Kind == natswire.Msg {
		changes = append(changes, natsChange{sweep.Insert, "", send(m.Op, stray)})
		field("subject", "longer", func(op *natswire.Op) { op.Subject += "x" })
		field("subject", "without its start", func(op *natswire.Op) { op.Subject = op.Subject[strings.LastIndex(op.Subject, ".")+1:] })
		field("sid", "", func(op *natswire.Op) { op.SID += "000" })
	}
	if typ, isJSON := natsReplyTypes[m.kind]; isJSON {
		field("json", "cut short", func(op *natswire.Op) { op.Payload = op.Payload[:len(op.Payload)-1] })
		m.changeJSON(typ, field)
	} else if m.Kind == natswire.Msg {
		m.changeContent(field)
	}
	if m.isDelivery() {
		field("reply", "gone", func(op *natswire.Op) { op.Reply = "" })
		eachField(reflect.ValueOf(about), "reply", nil, func(name, how string, path []int, value reflect.Value) {
			field(name, how, func(op *natswire.Op) {
				changed := about
				reflect.ValueOf(&changed).Elem().FieldByIndex(path).Set(value)
				op.Reply = changed.Subject()
			})
		})
	}
	return changes
}

type fieldChanger func(what, how string, change func(*natswire.Op))

// changeContent is for a delivery, or the reply to a direct get.
func (m natsMessage) changeContent(field fieldChanger) {
	field("body", "longer", func(op *natswire.Op) { op.Payload = append(bytes.Clone(op.Payload), 0) })
	if len(m.Payload) > 0 {
		field("body", "gone", func(op *natswire.Op) { op.Payload = nil })
		field("body", "one bit", func(op *natswire.Op) { op.Payload = bytes.Clone(op.Payload); op.Payload[len(op.Payload)/2] ^= 1 })
	}
	for _, status := range []int{natswire.StatusNotFound, natswire.StatusBadRequest, 500} {
		if !m.isDelivery() && status != m.Header.Status() {
			field("status", strconv.Itoa(status), func(op *natswire.Op) { op.Header, op.Payload = natswire.StatusHeader(status, ""), nil })
		}
	}
	if m.Header.Status() != 0 {
		return
	}
	field("header", "one more", func(op *natswire.Op) { op.Header = op.Header.With("Extra", "1") })
	if len(m.Header) > 0 {
		field("header", "an empty line", func(op *natswire.Op) { op.Header = bytes.Replace(op.Header, []byte("\r\n"), []byte("\r\n\r\n"), 1) })
	}
	for line := range bytes.Lines(m.Header) {
		if name, value, isField := strings.Cut(strings.TrimSpace(string(line)), ": "); isField {
			field("header "+name, "gone", func(op *natswire.Op) { op.Header = op.Header.Without(name) })
			other := value + "1"
			if stamp, err := time.Parse(time.RFC3339Nano, value); err == nil {
				other = stamp.Add(1).Format(time.RFC3339Nano)
			}
			field("header "+name, "another", func(op *natswire.Op) {
				op.Header = bytes.Replace(op.Header, []byte(name+": "+value), []byte(name+": "+other), 1)
			})
		}
	}
}

// changeJSON goes by the reply's type, so that fields which are absent are set too.
func (m natsMessage) changeJSON(typ reflect.Type, field fieldChanger) {
	decoded := func() reflect.Value {
		reply := reflect.New(typ)
		must.Do(json.Unmarshal(m.Payload, reply.Interface()))
		return reply.Elem()
	}
	reply := decoded()
	refused := bytes.Contains(m.Payload, []byte(`"error"`))
	eachField(reply, "", nil, func(name, how string, path []int, value reflect.Value) {
		info, isInfo := reply.Interface().(natswire.StreamInfo)
		if (isInfo || m.kind == durableReply) && refused && name != "type" && !strings.HasPrefix(name, "error") {
			return
		}
		if isInfo && info.State.Messages == 0 && strings.HasSuffix(name, "_ts") {
			name += " (empty)"
		}
		field(name, how, func(op *natswire.Op) {
			changed := decoded()
			changed.FieldByIndex(path).Set(value)
			op.Payload = must.Get(json.Marshal(changed.Interface()))
		})
	})
}

// eachField offers other values for every field of a struct, however deep.
func eachField(v reflect.Value, name string, path []int, offer func(name, how string, path []int, value reflect.Value)) {
	other := func(how string, change func(reflect.Value)) {
		value := reflect.New(v.Type()).Elem()
		value.Set(v)
		change(value)
		offer(name, how, path, value)
	}
	if stamp, isTime := v.Interface().(time.Time); isTime {
		other("later", func(to reflect.Value) { to.Set(reflect.ValueOf(stamp.Add(1))) })
	} else if inner := reflect.Indirect(v); inner.Kind() == reflect.Struct {
		for i := range inner.NumField() {
			f := inner.Type().Field(i)
			key, _, _ := strings.Cut(f.Tag.Get("json"), ",")
			if key == "" && !f.Anonymous {
				key = f.Name
			}
			eachField(inner.Field(i), strings.Trim(name+"."+key, "."), append(slices.Clone(path), i), offer)
		}
		if v.Kind() == reflect.Struct {
			return
		}
	} else {
		other("another", changeValue)
	}
	if !v.IsZero() && v.String() != "none" {
		other("gone", reflect.Value.SetZero)
	}
}

func changeValue(v reflect.Value) {
	switch kind := v.Kind(); {
	case v.CanUint():
		v.SetUint(v.Uint() + 1)
	case v.CanInt():
		// Both -1 and 0 stand for no limit.
		v.SetInt(max(v.Int(), 0) + 1)
	case kind == reflect.Bool:
		v.SetBool(!v.Bool())
	case kind == reflect.String:
		v.SetString(v.String() + "x")
	case kind == reflect.Slice:
		v.Set(reflect.Append(v.Slice3(0, v.Len(), v.Len()), reflect.Zero(v.Type().Elem())))
	case v.Type() == reflect.TypeFor[*natswire.APIError]():
		v.Set(reflect.ValueOf(&natswire.APIError{Status: 500, Code: natswire.CodeStreamFailed}))
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		changeValue(v.Elem())
	case kind == reflect.Struct:
		changeValue(v.Field(0))
	case v.Type() == reflect.TypeFor[map[string]uint64]():
		counts := map[string]uint64{}
		maps.Copy(counts, v.Interface().(map[string]uint64))
		counts[slices.Max(append(slices.Collect(maps.Keys(counts)), "A"))]++
		v.Set(reflect.ValueOf(counts))
	default:
		v.Set(reflect.ValueOf(map[string]string{"key": "value"}))
	}
}
