package reference

import (
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/jetstream"
	"github.com/conform/conform/reference/internal/knobs"
)

// natsCluster is the JetStream reference behind TCP.
type natsCluster struct {
	host      *wire.Host
	core      *jetstream.Cluster
	addresses []string
}

// serveNATS runs a node on each listener, until the host closes.
func serveNATS(host *wire.Host, k *knobs.Knobs, listeners []net.Listener, user, password string) *natsCluster {
	c := &natsCluster{host: host}
	for _, listener := range listeners {
		c.addresses = append(c.addresses, listener.Addr().String())
	}
	config := jetstream.Config{Nodes: len(listeners), User: user, Password: password, Addresses: c.addresses}
	c.core = jetstream.New(config, time.Now, k)
	host.Add(c.core)
	for node, listener := range listeners {
		host.Serve(listener, func() wire.Session {
			session, err := c.core.Connect(node)
			if err != nil {
				return refusedSession{}
			}
			return session
		})
	}
	return c
}

// url names the first node. Clients learn of the others from it.
func (c *natsCluster) url() string { return "nats://" + c.addresses[0] }

// CrashNATS kills the NATS node "n1", "n2" or "n3", or "all" of them, with no
// clean shutdown, and starts it again.
func (s *Server) CrashNATS(node string) error { return s.nats.control("crash", node) }

// control plays a fault, as the scenario step of that name does, on a node or
// on "all".
func (c *natsCluster) control(verb, node string) error {
	actions, ok := map[string][]func(int){
		"crash":   {c.core.Kill, c.core.Start},
		"restart": {c.core.Shutdown, c.core.Start},
		"stop":    {c.core.Shutdown},
		"start":   {c.core.Start},
	}[verb]
	if !ok {
		return text.Unknown("fault", verb, []string{"crash", "restart", "stop", "start"})
	}
	var names []string
	for i := range c.addresses {
		names = append(names, "n"+strconv.Itoa(i+1))
	}
	if node != "all" && !slices.Contains(names, node) {
		return text.Unknown("node", node, append(names, "all"))
	}
	c.host.Do(func() {
		for _, act := range actions {
			for i, name := range names {
				if node == name || node == "all" {
					act(i)
				}
			}
		}
	})
	return nil
}

// refusedSession hangs up at once, for a node that is down but keeps its port.
type refusedSession struct{}

func (refusedSession) Feed([]byte)      {}
func (refusedSession) Drain([]byte) int { return 0 }
func (refusedSession) Ended() bool      { return true }
func (refusedSession) Hangup()          {}
