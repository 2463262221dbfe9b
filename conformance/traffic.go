package conformance

import (
	"slices"

	"github.com/conform/conform/internal/text"
)

const (
	windowFrames     = 256
	pageFrames       = 16
	windowFrameBytes = 512
	maxMessageText   = 200
)

// Frame is one message on the wire between two named parties. Whoever records
// a frame takes the credentials out first.
type Frame struct {
	Client, Server string
	FromServer     bool
	Bytes          []byte
	// Connection tells apart those that two parties have at the same time.
	Connection int `cbor:",omitempty"`
}

type entry struct {
	Frame
	step int
	note string
}

// window is a ring that reuses its buffers, so recording allocates nothing
// once it is full.
type window struct {
	// pages are made as they are needed, since most scenarios fill only a few.
	pages [windowFrames / pageFrames]*[pageFrames]entry
	count int
}

func (w *window) at(position int) *entry {
	page := &w.pages[position%windowFrames/pageFrames]
	if *page == nil {
		*page = new([pageFrames]entry)
	}
	return &(*page)[position%pageFrames]
}

func (w *window) next() *entry {
	w.count++
	return w.at(w.count - 1)
}

// Sent records a frame from a client to a server.
func (h *History) Sent(client, server string, frame []byte) {
	h.record(Frame{Client: client, Server: server, Bytes: frame})
}

// Received records a frame from a server to a client.
func (h *History) Received(client, server string, frame []byte) {
	h.record(Frame{Client: client, Server: server, FromServer: true, Bytes: frame})
}

// Carried records a frame in either direction.
func (h *History) Carried(frame Frame) { h.record(frame) }

func (h *History) record(frame Frame) {
	note(h, frame)
	if h.trace != nil {
		h.trace(frame)
	}
	slot := h.window.next()
	frame.Bytes = append(slot.Bytes[:0], frame.Bytes[:min(len(frame.Bytes), windowFrameBytes)]...)
	*slot = entry{Frame: frame, step: h.step}
}

// Note records something that happened to a party off the wire.
func (h *History) Note(party, what string) {
	note(h, noted{party, what})
	slot := h.window.next()
	*slot = entry{Frame: Frame{Server: party, Bytes: slot.Bytes[:0]}, step: h.step, note: what}
}

// Latest describes the newest frames and notes in the window, oldest first. If
// matters is not nil, only the frames that it accepts count. It sees the first
// 512 bytes of each.
func (h *History) Latest(limit int, matters func(Frame) bool) []Message {
	return h.latest(limit, func(e *entry) bool { return matters == nil || e.note != "" || matters(e.Frame) })
}

// LatestFrames is Latest without the notes.
func (h *History) LatestFrames(limit int, matters func(Frame) bool) []Message {
	return h.latest(limit, func(e *entry) bool { return e.note == "" && matters(e.Frame) })
}

func (h *History) latest(limit int, wanted func(*entry) bool) []Message {
	var messages []Message
	for back := 1; back <= min(h.window.count, windowFrames) && len(messages) < limit; back++ {
		if e := h.window.at(h.window.count - back); wanted(e) {
			messages = append(messages, h.describe(e))
		}
	}
	slices.Reverse(messages)
	return messages
}

func (h *History) describe(e *entry) Message {
	if e.note != "" {
		return Message{From: e.Server, Text: e.note}
	}
	message := Message{From: e.Client, To: e.Server, Text: text.Clip(h.scenario.Protocol.Describe(e.Bytes), maxMessageText)}
	if e.FromServer {
		message.From, message.To = message.To, message.From
	}
	return message
}
