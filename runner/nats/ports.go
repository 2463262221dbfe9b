package nats

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
)

// Ports come from below the range that the system gives to outgoing
// connections, one of which could otherwise take a node's port while it is down.
const (
	lowestPort  = 20_000
	highestPort = 32_000
	portTries   = 200
)

// port is a loopback TCP port. Holding the UDP port of the same number keeps
// every other run of the kit away from it.
type port struct {
	address string
	claim   net.PacketConn
}

func claimPort() (port, error) {
	var err error
	for range portTries {
		p := port{address: net.JoinHostPort("127.0.0.1", strconv.Itoa(lowestPort+rand.IntN(highestPort-lowestPort)))}
		if p.claim, err = net.ListenPacket("udp", p.address); err != nil {
			continue
		}
		if !p.isListening() {
			return p, nil
		}
		p.release()
	}
	return port{}, fmt.Errorf("no free port from %d to %d: %w", lowestPort, highestPort, err)
}

// isListening dials rather than listens, because a child forked meanwhile would
// hold a listener open for a moment.
func (p port) isListening() bool {
	conn, err := net.DialTimeout("tcp", p.address, dialLimit)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

func (p port) release() {
	if p.claim != nil {
		_ = p.claim.Close()
	}
}
