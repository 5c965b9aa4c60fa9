package comm

import (
	"github.com/troupe/troupe/internal/report/tap"
	"github.com/troupe/troupe/internal/report/waitfor"
)

// Tap returns where the node's ranks, and its System's actors, show their calls.
func (n *Node) Tap() *tap.Tap { return &n.tap }

// heard reports whether anybody listens for that kind of event.
func (c *Comm) heard(kind tap.Kind) bool { return c.group.job.node.tap.On(kind) }

func (c *Comm) event(kind tap.Kind, name string, began tap.Time) tap.Event {
	j := c.group.job
	return tap.Event{
		Kind: kind, Name: name, Source: tap.Source{Name: j.spec.Name, ID: j.run.id}, Rank: c.self.world,
		Start: began, Comm: c, CommID: c.group.id,
	}
}

func (c *Comm) emit(e tap.Event) {
	if j := c.group.job; !j.spec.own {
		j.node.tap.Emit(e)
	}
}

func (c *Comm) recordCollective(kind string, began tap.Time, bytes int) {
	e := c.event(tap.Collective, kind, began)
	e.Bytes = bytes
	c.emit(e)
}

func (c *Comm) recordSend(began tap.Time, to, tag, bytes int) {
	e := c.event(tap.Send, "send", began)
	e.Peer, e.Tag, e.Bytes = c.group.shown(to), tag, bytes
	c.emit(e)
}

func (c *Comm) recordRecv(began tap.Time, from, tag int, probing bool) {
	e := c.event(tap.Recv, "recv", began)
	if e.Peer, e.Tag = c.group.shown(from), tag; probing {
		e.Name = "probe"
	}
	c.emit(e)
}

// waitBegins returns the time if anybody listens for waits, and otherwise zero.
func (c *Comm) waitBegins() tap.Time {
	if c.heard(tap.Wait) {
		return tap.Now()
	}
	return 0
}

// waitEnds looks again for listeners, since a long wait is what most of them have come for.
func (c *Comm) waitEnds(began tap.Time, describe func() Wait) {
	if c.heard(tap.Wait) {
		c.emit(c.waitEvent(began, describe()))
	}
}

func (c *Comm) waitEvent(began tap.Time, w Wait) tap.Event {
	return c.event(tap.Wait, "wait in "+waitfor.Wait{Call: w.Call}.Verb(), began)
}

// ShowWaits tells l of the waits that have not ended, as if they ended now.
func (n *Node) ShowWaits(l tap.Listener) {
	for _, j := range n.allJobs() {
		j.survey(l)
	}
}
