package child

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"time"

	"github.com/conform/conform/internal/wire"
)

// Ports come from below the range that the system gives to outgoing
// connections, one of which could otherwise take a node's port while it is down.
const (
	lowestPort  = 20_000
	highestPort = 32_000
	portTries   = 200
)

// Port is a loopback TCP port. Holding the UDP port of the same number keeps
// every other run of the kit away from it.
type Port struct {
	Address string
	claim   net.PacketConn
}

// ClaimPort finds a free port, which is the caller's until Release.
func ClaimPort() (Port, error) {
	var err error
	for range portTries {
		p := Port{Address: net.JoinHostPort("127.0.0.1", strconv.Itoa(lowestPort+rand.IntN(highestPort-lowestPort)))}
		if p.claim, err = net.ListenPacket("udp", p.Address); err != nil {
			continue
		}
		if !p.IsListening() {
			return p, nil
		}
		p.Release()
	}
	return Port{}, fmt.Errorf("no free port from %d to %d: %w", lowestPort, highestPort, err)
}

// Number is the port without its host.
func (p Port) Number() int { return p.claim.LocalAddr().(*net.UDPAddr).Port }

// IsListening dials rather than listens, because a child forked meanwhile would
// hold a listener open for a moment.
func (p Port) IsListening() bool {
	conn, err := net.DialTimeout("tcp", p.Address, 5*time.Second)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// AwaitClosed follows the end of the process that had the port. An error means
// that the server was not among what the kit can end.
func (p Port) AwaitClosed() error {
	closed, _ := wire.Poll(context.Background(), wire.RealTime{}, strayLimit, func() (bool, error) { return !p.IsListening(), nil })
	if closed {
		return nil
	}
	return fmt.Errorf("the server outlived its kill, and still listens on %s, so end it yourself; a script must run it as its own child, best with exec", p.Address)
}

// Release gives the port up. It does nothing to the zero Port.
func (p Port) Release() {
	if p.claim != nil {
		_ = p.claim.Close()
	}
}
