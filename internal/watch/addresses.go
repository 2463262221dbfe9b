package watch

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net"
	"strconv"
)

const ownHostPlaceholder = "$HOST"

// readdresser puts the proxy's addresses in place of those that one server advertises.
type readdresser struct {
	proxy *Proxy
	// upstream is the address that was dialled, and ownHost the one at which the client found the proxy.
	upstream, ownHost string
}

// members edits the values of a JSON object or array, and keeps every other byte. The
// key is empty in an array. What is neither, or is not sound, comes back as it is.
func members(raw []byte, edit func(key string, value []byte) []byte) []byte {
	decoder := json.NewDecoder(bytes.NewReader(raw))
	opening, err := decoder.Token()
	if err != nil || opening != json.Delim('{') && opening != json.Delim('[') {
		return raw
	}
	var edited []byte
	copied := 0
	for decoder.More() {
		var key string
		if opening == json.Delim('{') {
			token, _ := decoder.Token()
			key, _ = token.(string)
		}
		var value json.RawMessage
		if decoder.Decode(&value) != nil {
			return raw
		}
		end := int(decoder.InputOffset())
		edited, copied = append(append(edited, raw[copied:end-len(value)]...), edit(key, value)...), end
	}
	return append(edited, raw[copied:]...)
}

func quoted(text string) []byte {
	raw, _ := json.Marshal(text)
	return raw
}

func (r *readdresser) resolve(host string) string {
	if host == "" || host == ownHostPlaceholder {
		return hostOf(r.upstream)
	}
	return host
}

// port replaces a number.
func (r *readdresser) port(service Service, host string, raw []byte) []byte {
	if number, err := strconv.ParseUint(string(raw), 10, 16); err != nil || number == 0 {
		return raw
	}
	if port := r.proxy.portFor(service, net.JoinHostPort(r.resolve(host), string(raw))); port != 0 {
		return strconv.AppendInt(nil, int64(port), 10)
	}
	return raw
}

// address replaces a string of the form host:port.
func (r *readdresser) address(service Service, raw []byte) []byte {
	var address string
	_ = json.Unmarshal(raw, &address) // Anything else has no port.
	host, port, err := net.SplitHostPort(address)
	if own := r.port(service, host, []byte(port)); err == nil && string(own) != port {
		return quoted(net.JoinHostPort(r.ownHost, string(own)))
	}
	return raw
}

func (r *readdresser) addresses(service Service, raw []byte) []byte {
	return members(raw, func(_ string, address []byte) []byte { return r.address(service, address) })
}

// info readdresses a NATS server's.
func (r *readdresser) info(raw []byte) []byte {
	return members(raw, func(key string, value []byte) []byte {
		if key == "connect_urls" {
			return r.addresses(NATS, value)
		}
		return value
	})
}

// config readdresses a Couchbase cluster's or bucket's, or a list of them.
func (r *readdresser) config(raw []byte) []byte {
	r.recogniseUpstream(raw)
	return members(raw, func(key string, value []byte) []byte {
		switch key {
		case "":
			return r.config(value)
		case "nodesExt":
			return members(value, func(_ string, node []byte) []byte { return r.node(node, "services") })
		case "nodes":
			return members(value, func(_ string, node []byte) []byte { return r.node(node, "ports") })
		case "vBucketServerMap":
			return members(value, func(key string, value []byte) []byte {
				if key == "serverList" {
					return r.addresses(KV, value)
				}
				return value
			})
		}
		return value
	})
}

// recogniseUpstream keeps one port for a node that calls itself otherwise than the user did.
func (r *readdresser) recogniseUpstream(config []byte) {
	var given struct {
		NodesExt []struct {
			ThisNode bool
			Hostname string
		}
	}
	_ = json.Unmarshal(config, &given) // Without it, the node gets a second port.
	_, port, _ := net.SplitHostPort(r.upstream)
	for _, node := range given.NodesExt {
		if node.ThisNode {
			r.proxy.alias(net.JoinHostPort(r.resolve(node.Hostname), port), r.upstream)
		}
	}
}

var services = map[string]Service{"kv": KV, "direct": KV, "mgmt": Management}

// node has a hostname, which in the older form includes the management port.
func (r *readdresser) node(raw []byte, portsKey string) []byte {
	var node struct{ Hostname string }
	_ = json.Unmarshal(raw, &node) // Without one, it is the server that was asked.
	host := cmp.Or(hostOf(node.Hostname), node.Hostname)
	if len(host) > 2 && host[0] == '[' {
		host = host[1 : len(host)-1]
	}
	return members(raw, func(key string, value []byte) []byte {
		switch {
		case key == "hostname" && hostOf(node.Hostname) != "":
			return r.address(Management, value)
		case key == "hostname":
			return quoted(r.ownHost)
		case key != portsKey:
			return value
		}
		return members(value, func(name string, port []byte) []byte {
			service, known := services[name]
			if !known {
				service = Other
			}
			return r.port(service, host, port)
		})
	})
}
