// Package natswire is the NATS client protocol in both directions, and the
// plain types of the JetStream API. It decides nothing about their meaning.
package natswire

import "strconv"

// Kind is the kind of an operation.
type Kind uint8

// The operations. Pub covers HPUB and Msg covers HMSG.
const (
	Ping Kind = iota + 1
	Pong
	Connect
	Sub
	Unsub
	Pub
	Info
	Msg
	OK
	Err
)

// Op is one operation. Fields that its kind lacks are zero.
type Op struct {
	Kind    Kind
	Subject string
	Reply   string
	Queue   string
	SID     string
	// Max is how many messages in all an Unsub lets through.
	Max int
	// Header is empty unless the operation is an HPUB or HMSG.
	Header Header
	// Payload is a message's body, the JSON of Info and Connect, or the quoted
	// text of Err.
	Payload []byte
	// Raw is the whole operation as it was parsed. Append ignores it.
	Raw []byte
}

const crlf = "\r\n"

// Append encodes op. It checks nothing, so it can also make malformed traffic.
func Append(dst []byte, op Op) []byte {
	switch op.Kind {
	case Ping:
		dst = append(dst, "PING"...)
	case Pong:
		dst = append(dst, "PONG"...)
	case OK:
		dst = append(dst, "+OK"...)
	case Connect:
		dst = append(append(dst, "CONNECT "...), op.Payload...)
	case Info:
		dst = append(append(dst, "INFO "...), op.Payload...)
	case Err:
		dst = append(append(dst, "-ERR "...), op.Payload...)
	case Sub:
		dst = appendWords(append(dst, "SUB"...), op.Subject, op.Queue, op.SID)
	case Unsub:
		dst = appendWords(append(dst, "UNSUB"...), op.SID)
		if op.Max > 0 {
			dst = appendSize(dst, op.Max)
		}
	case Pub:
		dst = appendMessage(dst, "PUB", &op)
	case Msg:
		dst = appendMessage(dst, "MSG", &op)
	}
	return append(dst, crlf...)
}

func appendMessage(dst []byte, verb string, op *Op) []byte {
	if len(op.Header) > 0 {
		dst = append(dst, 'H')
	}
	dst = appendWords(append(dst, verb...), op.Subject, op.SID, op.Reply)
	if len(op.Header) > 0 {
		dst = appendSize(dst, len(op.Header))
	}
	dst = append(appendSize(dst, len(op.Header)+len(op.Payload)), crlf...)
	return append(append(dst, op.Header...), op.Payload...)
}

func appendWords(dst []byte, words ...string) []byte {
	for _, word := range words {
		if word != "" {
			dst = append(append(dst, ' '), word...)
		}
	}
	return dst
}

func appendSize(dst []byte, size int) []byte {
	return strconv.AppendInt(append(dst, ' '), int64(size), 10)
}

// ServerInfo is the JSON of an Info.
type ServerInfo struct {
	ServerID     string   `json:"server_id"`
	ServerName   string   `json:"server_name"`
	Version      string   `json:"version"`
	Proto        int      `json:"proto"`
	Headers      bool     `json:"headers"`
	MaxPayload   int      `json:"max_payload"`
	JetStream    bool     `json:"jetstream,omitempty"`
	AuthRequired bool     `json:"auth_required,omitempty"`
	TLSRequired  bool     `json:"tls_required,omitempty"`
	TLSAvailable bool     `json:"tls_available,omitempty"`
	Nonce        string   `json:"nonce,omitempty"`
	Cluster      string   `json:"cluster,omitempty"`
	Domain       string   `json:"domain,omitempty"`
	ConnectURLs  []string `json:"connect_urls,omitempty"`
}

// ConnectOptions is the JSON of a Connect. A server takes an absent pedantic,
// verbose or echo as true.
type ConnectOptions struct {
	Pedantic     bool   `json:"pedantic"`
	Verbose      bool   `json:"verbose"`
	Echo         bool   `json:"echo"`
	Protocol     int    `json:"protocol,omitempty"`
	Headers      bool   `json:"headers,omitempty"`
	NoResponders bool   `json:"no_responders,omitempty"`
	TLSRequired  bool   `json:"tls_required,omitempty"`
	Name         string `json:"name,omitempty"`
	User         string `json:"user,omitempty"`
	Password     string `json:"pass,omitempty"`
	Token        string `json:"auth_token,omitempty"`
	JWT          string `json:"jwt,omitempty"`
	NKey         string `json:"nkey,omitempty"`
	Signature    string `json:"sig,omitempty"`
}
