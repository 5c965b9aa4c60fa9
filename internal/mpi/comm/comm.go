package comm

import (
	"log/slog"
	"maps"
	"math"
	"sync/atomic"

	"github.com/troupe/troupe/internal/mpi/match"
	"github.com/troupe/troupe/internal/report/timing"
)

// A Comm is one rank's handle on a communicator. Methods that describe it accept nil.
type Comm struct {
	group   *group
	local   *localGroup
	self    *rank
	rank    int
	timer   *timing.Rank // nil unless the job has a profile, and after Untime
	freed   atomic.Bool
	audited bool        // set before the handle is shared
	dups    int         // guarded by group.mu
	values  map[any]any // guarded by group.mu

	// Other ranks read the fields above, and must not find them on a line that is often written.
	// So box comes next: it starts with more such fields, and a gap.
	box    match.Mailbox
	coll   collState
	parked atomic.Int32 // goroutines in Await, which Free must wake
	placer placer       // of the mailbox's first receive
	_      [64]byte
}

// Special ranks, tags and colors. Package topology exports and documents them.
const (
	AnySource = match.AnySource
	AnyTag    = match.AnyTag
	NoRank    = -2
	NoColor   = -1
)

// Rank returns the caller's rank, or NoRank.
func (c *Comm) Rank() int {
	if c == nil {
		return NoRank
	}
	return c.group.shown(c.rank)
}

// Size returns the number of ranks.
func (c *Comm) Size() int {
	if c == nil {
		return 0
	}
	lo, hi := c.span()
	return hi - lo
}

// Name is how errors call the communicator.
func (c *Comm) Name() string { return c.group.name() }

// Ancestry is Name without what SetName has given, and so is the same in every process.
func (c *Comm) Ancestry() string { return c.group.wordName(false) }

// SetName names the communicator for all its ranks in this process.
func (c *Comm) SetName(name string) {
	if c != nil {
		c.group.setName(name)
	}
}

// Node names the process of a rank, or returns "" if there is no such rank.
func (c *Comm) Node(rank int) string {
	if rank < 0 || rank >= c.Size() {
		return ""
	}
	return c.group.identity(c.member(rank)).peer.node.Name
}

// Translate returns the rank in other of c's rank, or NoRank.
func (c *Comm) Translate(rank int, other *Comm) int {
	if rank < 0 || rank >= c.Size() || other == nil {
		return NoRank
	}
	found := other.group.find(c.group.identity(c.member(rank)))
	if lo, hi := other.span(); lo <= found && found < hi {
		return found - lo
	}
	return NoRank
}

// Subject returns the wildcard of the communicator's traffic and its descendants'.
func (c *Comm) Subject() string {
	if c == nil {
		return ""
	}
	g := c.group
	return g.job.node.bus.Subject(g.token + "." + g.subjectPath() + ".>")
}

// CheckSize returns an error if a message of that many bytes is too large.
func (c *Comm) CheckSize(bytes int) error {
	if c == nil {
		return nil
	}
	return c.group.job.node.bus.CheckSize(int64(bytes))
}

// MaxMessage returns the size above which CheckSize fails.
func (c *Comm) MaxMessage() int64 {
	if c == nil {
		return math.MaxInt64
	}
	return c.group.job.node.bus.Config().MaxMessage
}

// Logger returns the logger of the node.
func (c *Comm) Logger() *slog.Logger { return c.group.job.node.log }

// Dup returns the same ranks under a new subject. That of a freed communicator is freed too.
func (c *Comm) Dup() *Comm {
	if c == nil || c.freed.Load() {
		return c
	}
	g := c.group
	g.mu.Lock()
	defer g.mu.Unlock()
	c.dups++
	child := g.dup(c.dups)
	if child.unclaimed--; child.unclaimed == 0 {
		delete(g.dups, c.dups)
		g.dupsTaken = c.dups
	}
	dup := child.handle(c.rank)
	dup.values = maps.Clone(c.values)
	return dup
}

// Free drops what the mailbox holds, and what comes later, and fails this rank's calls.
func (c *Comm) Free() {
	if c == nil || c.freed.Swap(true) {
		return
	}
	c.box.Close()
	c.endAudit()
	c.group.mu.Lock()
	c.values = nil
	c.group.mu.Unlock()
	if c.parked.Load() > 0 {
		c.self.waiter.Wake()
	}
}

// SetValue attaches a value to the handle.
func (c *Comm) SetValue(key, value any) {
	if c == nil {
		return
	}
	c.group.mu.Lock()
	defer c.group.mu.Unlock()
	if c.values == nil {
		c.values = map[any]any{}
	}
	c.values[key] = value
}

// Value returns what SetValue attached to the handle, or to the one that it is a Dup of.
func (c *Comm) Value(key any) (value any, ok bool) {
	if c == nil {
		return nil, false
	}
	c.group.mu.Lock()
	defer c.group.mu.Unlock()
	value, ok = c.values[key]
	return value, ok
}
