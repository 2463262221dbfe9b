// Package fake has servers that say what a test tells them to, for the tests of
// clients. They are dialled through a wire.Sim.
package fake

import "github.com/conform/conform/internal/mcbp"

// Session is a wire.Session that hands whatever it is sent to Hear.
type Session struct {
	Hear   func(data []byte)
	unread []byte
	ended  bool
}

// Say queues bytes for the client.
func (s *Session) Say(data []byte) { s.unread = append(s.unread, data...) }

// Feed implements wire.Session.
func (s *Session) Feed(data []byte) { s.Hear(data) }

// Drain implements wire.Session.
func (s *Session) Drain(into []byte) int {
	n := copy(into, s.unread)
	s.unread = s.unread[n:]
	return n
}

// Ended implements wire.Session.
func (s *Session) Ended() bool { return s.ended }

// Hangup implements wire.Session, and is also how the server hangs up.
func (s *Session) Hangup() { s.ended = true }

// Memcached answers each request with any number of frames.
func Memcached(answer func(request *mcbp.Frame) []mcbp.Frame) *Session {
	var requests mcbp.Splitter
	s := &Session{}
	s.Hear = func(data []byte) {
		requests.Feed(data)
		for request, _ := requests.Next(); request != nil; request, _ = requests.Next() {
			for _, frame := range answer(request) {
				s.Say(frame.Append(nil))
			}
		}
	}
	return s
}
