package xdcr

import "slices"

// PeerOrder decides the race that follows a change of mapping rules, between
// the owners' push of their new tasks and the pull of their restarting
// pipelines.
type PeerOrder int

// With PushFirst an owner pulls its own tasks straight back, and then ignores
// further copies for as long as its process lives.
const (
	AnyOrder PeerOrder = iota
	PullFirst
	PushFirst
)

func (r *Replication) startAndPush() {
	pushFirst := r.PeerOrder == PushFirst || r.PeerOrder == AnyOrder && r.Knobs.Choose(2) == 1
	if !pushFirst {
		r.startAll()
	}
	for _, n := range r.nodes {
		n.push()
	}
	if pushFirst {
		r.startAll()
	}
}

// exchange is one way in which records come from one peer.
type exchange struct {
	peer   int
	pulled bool
}

// push sends the node's records to those that would take its vbuckets over.
func (n *node) push() {
	n.pushAt = never
	for _, peer := range n.r.nodes {
		replicated := slices.DeleteFunc(slices.Clone(n.owned), func(vbucket uint16) bool {
			return !slices.Contains(n.r.source.Chains[vbucket][1:], peer.id)
		})
		peer.merge(exchange{peer: n.id}, replicated)
	}
}

// pull asks every peer what it knows of the node's vbuckets.
func (n *node) pull() {
	for _, peer := range n.r.nodes {
		if peer != n && n.r.source.Nodes[peer.id] {
			n.merge(exchange{peer: peer.id, pulled: true}, n.owned)
		}
	}
}

func (n *node) merge(from exchange, vbuckets []uint16) {
	if n.r.NoPeers {
		return
	}
	theirs := n.r.nodes[from.peer].records
	takeTasks := n.hasNews(from, vbuckets) && !n.r.Knobs.Has(peerTasksDropped)
	for _, vbucket := range vbuckets {
		copied := theirs[vbucket]
		if from.pulled && len(copied.tasks) > 0 {
			n.r.Knobs.Reach("xdcr/pulled-backfill-task")
		}
		if !takeTasks {
			copied.tasks = nil
		}
		n.records[vbucket] = merged(copied, n.records[vbucket])
	}
}

// hasNews reports whether a batch has a task that the last one merged from the
// same exchange lacked, and if so remembers it in that one's place.
func (n *node) hasNews(from exchange, vbuckets []uint16) bool {
	var batch []stamp
	news := false
	for _, vbucket := range vbuckets {
		for _, task := range n.r.nodes[from.peer].records[vbucket].tasks {
			batch = append(batch, task.id)
			_, known := slices.BinarySearch(n.lastMerged[from], task.id)
			news = news || !known
		}
	}
	if news {
		slices.Sort(batch)
		n.lastMerged[from] = batch
	}
	return news
}
