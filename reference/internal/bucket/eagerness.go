package bucket

// Plainly, background work waits until the client does, and a message is made only
// when the client reads. A real server is mostly ahead of its client, so that is one
// of the reference's freedoms.

// socketBytes is how much an eager producer sends before anything is read.
const socketBytes = 64 << 10

// hurry lets an eager cluster do all that it can before the next request.
func (c *Cluster) hurry() {
	if !c.eager {
		return
	}
	for busy := true; busy; busy = c.tasks.len() > 0 && c.Step() {
		for _, s := range c.sessions() {
			if s.producer != nil {
				s.producer.pushAhead()
			}
		}
	}
}

func (p *producer) pushAhead() {
	for more := p.cluster.eager; more; {
		more = !p.session.ended && p.session.unread() < socketBytes && p.sendNext()
	}
}
