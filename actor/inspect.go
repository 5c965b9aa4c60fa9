package actor

import (
	"errors"
	"time"

	"github.com/troupe/troupe/internal/actors/background"
	"github.com/troupe/troupe/internal/report/snapshot"
	"github.com/troupe/troupe/internal/report/tap"
)

// This file shows actors to those who watch: the tools, and package observe.

// Pools implements inspect.Actors.
func (n *node) Pools() (parts []snapshot.PoolPart) {
	index := map[any]int{}           // by pool, or by the type of lone actors
	shardRow := map[*actorCell]int{} // a shard's mailbox counts those of its keys
	var unnamed []*pool
	partOf := func(c *actorCell) *snapshot.PoolPart {
		var key any = c.typ
		if c.pool != nil {
			key = c.pool
		}
		i, known := index[key]
		if !known {
			i, index[key], parts = len(parts), len(parts), append(parts, c.describePool())
			if c.pool != nil && c.assignment == nil {
				unnamed = append(unnamed, c.pool)
			}
		}
		return &parts[i]
	}
	for cells := n.childrenIn(&n.roots, false); len(cells) > 0; cells = cells[1:] {
		c := cells[0]
		cells = append(cells, n.childrenIn(&c.children, false)...)
		if c.key == nil {
			part := partOf(c)
			if c.describe(part); part.Keys != nil {
				shardRow[c] = len(part.Ranks.Rank) - 1
				if s := c.keyShard(); s != nil {
					s.failing.describe(part.Keys, n.bus.Self().Name)
				}
			}
		} else if part := partOf(c.parent); part.Keys != nil {
			part.Ranks.Mailbox[shardRow[c.parent]] += c.key.describe(part.Keys)
		}
	}
	for _, c := range n.endedRanks(unnamed) {
		c.describe(partOf(c))
	}
	return parts
}

// endedRanks returns the ranks that have left the tree but still get their pool's calls: those of the
// given pools, and of all named ones.
func (n *node) endedRanks(unnamed []*pool) (ended []*actorCell) {
	n.tree.Lock()
	for _, p := range unnamed {
		ended = append(ended, p.ended...)
	}
	n.tree.Unlock()
	for _, found := range n.named.cells.Range {
		c := found.(*actorCell)
		c.mu.Lock()
		if c.endedHere() {
			ended = append(ended, c)
		}
		c.mu.Unlock()
	}
	return ended
}

// endedHere reports whether the actor has ended, other than to move. The caller holds the lock.
func (c *actorCell) endedHere() bool {
	return c.cold != nil && c.cold.finished && !errors.Is(c.cold.reason, errMoved)
}

func (spec *spawnSpec) describePool() snapshot.PoolPart {
	part := snapshot.PoolPart{Name: spec.group, Capacity: spec.size}
	if spec.pool != nil {
		part.Size = spec.pool.size
	}
	if h := spec.keyed; h != nil {
		if part.Keys = new(snapshot.Keys); h.entities != nil {
			part.Keys.Overdue = h.entities.Behind()
		}
	}
	if spec.assignment != nil {
		t := spec.pool.client.Table()
		ranks := t.RanksByOwner()
		for _, h := range t.Hosts {
			part.Places = append(part.Places, snapshot.Place{Node: snapshot.NodeID{Name: h.Node, ID: h.NodeID}, Ranks: ranks[h.ID]})
		}
		part.Named = true
	}
	return part
}

func (c *actorCell) describe(part *snapshot.PoolPart) {
	c.mu.Lock()
	defer c.mu.Unlock()
	depth, restarts, state := c.waiting(), 0, snapshot.Idle
	if c.cold != nil {
		restarts = c.cold.totalRestarts
	}
	switch {
	case c.endedHere() && c.cold.reason != nil:
		state = snapshot.Failed
	case c.endedHere():
		state = snapshot.Finished
	case c.closed:
		state = snapshot.Stopping
	case c.assignment != nil && c.assignment.failure.Load() != nil: // it will try create again
		state = snapshot.Failed
	case c.incarnation.creation.Load() != nil || c.incarnation.Err() != nil:
		state = snapshot.Starting
	case depth >= c.size:
		state = snapshot.Full
	case c.active:
		state = snapshot.Running
	}
	part.Ranks.Add(int(c.rank), state, depth, restarts)
	if e := c.box.current; e != nil && state != snapshot.Starting && !c.closing.Load() {
		part.Methods = append(part.Methods, snapshot.Method{Rank: int(c.rank), Name: methodOf(e.payload), Lasted: c.stamp(e)})
	}
}

// waiting counts the messages that the actor has not begun. The caller holds the lock.
func (c *actorCell) waiting() int {
	if e := c.box.current; e != nil {
		return c.box.queued - int(min(e.claimed.Load(), e.count)-e.settled)
	}
	return c.box.queued
}

// describe adds the key to keys, and returns how many messages wait for it.
func (a *activation) describe(keys *snapshot.Keys) int {
	var own snapshot.Keys
	if a.entity != nil {
		counts := a.entity.Counts()
		own = snapshot.Keys{Unsaved: min(counts.Unsaved, 1), Posts: counts.Posts, Overdue: counts.Overdue}
		if own.Unsaved > 0 {
			own.Examples.Unsaved = a.key
		}
		if own.Posts > 0 {
			own.Examples.Posts = a.key
		}
		if own.Overdue > 0 {
			own.Examples.Overdue = a.key
		}
	}
	c := a.cell
	c.mu.Lock()
	busy := snapshot.BusyKey{Key: a.key, Shard: int(c.parent.rank), Mailbox: c.waiting(), Handled: a.handled}
	if e := c.box.current; e != nil {
		busy.Handled -= min(busy.Handled, uint64(e.count-min(e.claimed.Load(), e.count))+1) // an entry is counted as it starts
		if a.made && c.incarnation.creation.Load() == nil && !c.closing.Load() {
			busy.Call, busy.Waited = methodOf(e.payload), c.stamp(e).Seconds()
		}
	}
	if a.made {
		own.Active = 1
	}
	if a.made || busy.Mailbox > 0 { // messages also wait for a key that is being loaded
		own.Busiest = []snapshot.BusyKey{busy}
	}
	c.mu.Unlock()
	keys.Add(own)
	return busy.Mailbox
}

// stamp returns how long ago the running message of e was first seen. Methods are timed from outside,
// so that no worker reads a clock. The caller holds the lock.
func (c *actorCell) stamp(e *mailboxEntry) time.Duration {
	if claimed := min(e.claimed.Load(), e.count); e.stamped != claimed {
		e.stamped, c.ensureCold().since = claimed, tap.Now()
		return 0
	}
	return tap.Now() - c.ensureCold().since
}

// timeMethods stamps the running methods of the host's ranks now and then.
func (m *poolMember) timeMethods() {
	for background.Pause(m.Context(), time.Second+time.Duration(m.client.size)*10*time.Microsecond) {
		for _, r := range m.Ranks() {
			c := r.(*assignment).cell
			c.mu.Lock()
			if e := c.box.current; e != nil {
				c.stamp(e)
			}
			c.mu.Unlock()
		}
	}
}

func (c *actorCell) record(kind tap.Kind, name string, began tap.Time) {
	c.node.host.Tap().Emit(tap.Event{Kind: kind, Name: name, Source: tap.Source{Name: c.group}, Rank: int(c.rank), Start: began})
}

// deliverTapped is deliver while somebody listens.
func (w *worker) deliverTapped(inc *incarnation, i int) {
	defer w.record(tap.Method, methodOf(w.payload), tap.Now())
	w.payload.deliver(inc, i)
}

// methodOf takes a payload, or the message of a notice.
func methodOf(l any) string {
	if n, ok := l.(*notice); ok {
		return methodOf(n.message)
	}
	if named, ok := l.(interface{ methodName() string }); ok {
		return named.methodName()
	}
	return "message"
}

func (r *tellBatch[A, M]) methodName() string   { return r.method.Name }
func (t typed[A, M]) methodName() string        { return t.method.Name }
func (e encoded) methodName() string            { return e.method }
func (t *toldMessage) methodName() string       { return t.message.method }
func (r *inboundBatch) methodName() string      { return r.method }
func (a *localAsk[A, M, R]) methodName() string { return a.method.Name }
func (a *servedAsk) methodName() string         { return a.message.method }
