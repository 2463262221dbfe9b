package bucket

import "github.com/conform/conform/internal/wire"

// Node is one server of a cluster.
type Node struct {
	cluster            *Cluster
	index              int
	failed, ejected    bool
	address, alternate Address
	sessions           []*session
}

// Address is where a node can be reached. A port of 0 is not offered.
type Address struct {
	Host  string `json:"hostname"`
	Ports Ports  `json:"ports"`
}

// Ports are named as in a cluster config.
type Ports struct {
	KV            int `json:"kv,omitempty"`
	KVTLS         int `json:"kvSSL,omitempty"`
	Management    int `json:"mgmt,omitempty"`
	ManagementTLS int `json:"mgmtSSL,omitempty"`
}

// Index is the node's place in Cluster.Nodes.
func (n *Node) Index() int { return n.index }

// Up reports whether the node has not been failed over.
func (n *Node) Up() bool { return !n.failed }

// Ejected reports whether the node has left the cluster.
func (n *Node) Ejected() bool { return n.ejected }

// Eject takes a node that has been failed over off the list of members.
func (n *Node) Eject() {
	n.ejected = true
	n.cluster.revision++
}

// Address returns what SetAddress was given.
func (n *Node) Address() Address { return n.address }

// SetAddress tells the node where it is being served, for cluster configs.
func (n *Node) SetAddress(address Address) {
	n.address = address
	n.cluster.revision++
}

// SetAlternate replaces the node's external address.
func (n *Node) SetAlternate(address Address) {
	n.alternate = address
	n.cluster.revision++
}

// Accept returns the node's end of a new connection.
func (n *Node) Accept() wire.Session { return n.accept(nil) }

// Trusted is Accept with the first user already logged in.
func (n *Node) Trusted() wire.Session { return n.accept(n.cluster.accounts[0]) }

func (n *Node) accept(user *account) *session {
	s := &session{cluster: n.cluster, node: n, user: user, ended: n.failed}
	s.share.Drop = s.drop
	if !s.ended {
		n.sessions = append(n.sessions, s)
	}
	return s
}

// Disconnect hangs up on all of the node's clients.
func (n *Node) Disconnect() {
	for _, s := range n.sessions {
		s.Hangup()
	}
}
