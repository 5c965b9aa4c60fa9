package actor

import (
	"errors"
	"time"

	"github.com/troupe/troupe/internal/report/snapshot"
	"github.com/troupe/troupe/internal/report/tap"
)

// This file shows actors to those who watch: the tools, and package observe.

// Pools implements inspect.Actors.
func (n *node) Pools() (parts []snapshot.PoolPart) {
	index := map[any]int{} // by pool, or by the type of lone actors
	var unnamed []*pool
	partOf := func(c *cell) *snapshot.PoolPart {
		var key any = c.typ
		if c.pool != nil {
			key = c.pool
		}
		i, known := index[key]
		if !known {
			i, index[key], parts = len(parts), len(parts), append(parts, c.describePool())
			if c.pool != nil && c.tenure == nil {
				unnamed = append(unnamed, c.pool)
			}
		}
		return &parts[i]
	}
	for cells := n.members(&n.roots, false); len(cells) > 0; cells = cells[1:] {
		c := cells[0]
		cells = append(cells, n.members(&c.children, false)...)
		c.describe(partOf(c))
	}
	for _, c := range n.endedRanks(unnamed) {
		c.describe(partOf(c))
	}
	return parts
}

// endedRanks returns the ranks that have left the tree but still get their pool's calls: those of the
// given pools, and of all named ones.
func (n *node) endedRanks(unnamed []*pool) (ended []*cell) {
	n.tree.Lock()
	for _, p := range unnamed {
		ended = append(ended, p.ended...)
	}
	n.tree.Unlock()
	for _, found := range n.named.cells.Range {
		c := found.(*cell)
		c.mu.Lock()
		if c.endedHere() {
			ended = append(ended, c)
		}
		c.mu.Unlock()
	}
	return ended
}

// endedHere reports whether the actor has ended, other than to move. The caller holds the lock.
func (c *cell) endedHere() bool {
	return c.rare != nil && c.rare.finished && !errors.Is(c.rare.reason, errMoved)
}

func (k *kind) describePool() snapshot.PoolPart {
	part := snapshot.PoolPart{Name: k.group, Capacity: k.size}
	if k.pool != nil {
		part.Size = k.pool.size
	}
	if k.tenure != nil {
		c := k.pool.view.chart.Load()
		ranks := ranksByOwner(c.Table)
		for _, h := range c.Hosts {
			part.Places = append(part.Places, snapshot.Place{Node: snapshot.NodeID{Name: h.Node, ID: h.NodeID}, Ranks: ranks[h.ID]})
		}
		part.Named = true
	}
	return part
}

func (c *cell) describe(part *snapshot.PoolPart) {
	c.mu.Lock()
	defer c.mu.Unlock()
	depth, restarts, state := c.box.queued, 0, snapshot.Idle
	if e := c.box.hand; e != nil {
		depth -= int(min(e.claimed.Load(), e.count) - e.settled)
	}
	if c.rare != nil {
		restarts = c.rare.revivals
	}
	switch {
	case c.endedHere() && c.rare.reason != nil:
		state = snapshot.Failed
	case c.endedHere():
		state = snapshot.Finished
	case c.closed:
		state = snapshot.Stopping
	case c.life.birth.Load() != nil || c.life.Err() != nil:
		state = snapshot.Starting
	case depth >= c.size:
		state = snapshot.Full
	case c.active:
		state = snapshot.Running
	}
	part.Ranks.Add(int(c.rank), state, depth, restarts)
	if e := c.box.hand; e != nil && state != snapshot.Starting && !c.closing.Load() {
		part.Methods = append(part.Methods, snapshot.Method{Rank: int(c.rank), Name: methodOf(e.letter), Lasted: c.stamp(e)})
	}
}

// stamp returns how long ago the running message of e was first seen. Methods are timed from outside,
// so that no worker reads a clock. The caller holds the lock.
func (c *cell) stamp(e *envelope) time.Duration {
	if claimed := min(e.claimed.Load(), e.count); e.stamped != claimed {
		e.stamped, c.extra().since = claimed, tap.Now()
		return 0
	}
	return tap.Now() - c.extra().since
}

// timeMethods stamps the running methods of the host's ranks now and then.
func (h *host) timeMethods() {
	for pause(h.ctx, time.Second+time.Duration(h.size)*10*time.Microsecond) {
		for _, c := range h.allCells() {
			c.mu.Lock()
			if e := c.box.hand; e != nil {
				c.stamp(e)
			}
			c.mu.Unlock()
		}
	}
}

func (c *cell) record(kind tap.Kind, name string, began tap.Time) {
	c.node.host.Tap().Emit(tap.Event{Kind: kind, Name: name, Source: tap.Source{Name: c.group}, Rank: int(c.rank), Start: began})
}

// deliverHeard is deliver while somebody listens.
func (w *worker) deliverHeard(l *life, i int) {
	defer w.record(tap.Method, methodOf(w.letter), tap.Now())
	w.letter.deliver(l, i)
}

// methodOf takes a letter, or the message of a notice.
func methodOf(l any) string {
	if n, ok := l.(*notice); ok {
		return methodOf(n.message)
	}
	if named, ok := l.(interface{ methodName() string }); ok {
		return named.methodName()
	}
	return "message"
}

func (r *run[A, M]) methodName() string         { return r.method.Name }
func (t typed[A, M]) methodName() string        { return t.method.Name }
func (e encoded) methodName() string            { return e.method }
func (t *toldLetter) methodName() string        { return t.message.method }
func (r *inboundRun) methodName() string        { return r.method }
func (a *localAsk[A, M, R]) methodName() string { return a.method.Name }
func (a *servedAsk) methodName() string         { return a.message.method }
