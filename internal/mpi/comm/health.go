package comm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/wire"
)

// A revocation ends a communicator.
type revocation struct {
	err error
	// completed counts the collectives that the revoker had been through. Every rank took part in
	// those, so they are left to finish where they have not yet.
	completed uint64
}

// health is what stands in the way of a group's calls. It is worked out anew after each fault or
// recheck in the job, and never while there has been no fault.
type health struct {
	news      uint64      // the job's faults and rechecks so far
	fatal     error       // the job has failed, or an ancestor is revoked
	revoked   *revocation // the group itself is
	abandoned *revocation
	failedMembers
}

// failedMembers lists a group's failed members.
type failedMembers struct {
	failed      error // a *fault.FailedError, if there are any
	failedRanks []int
	failures    int // of the group's processes, when the list was made
	recheck     uint64
}

var healthy = new(health)

func (g *group) check() *health {
	faults := g.job.news.faults.Load()
	if faults == 0 {
		return healthy
	}
	news := faults + g.job.news.finishes.Load()
	if h := g.health.Load(); h != nil && h.news == news {
		return h
	}
	h := &health{news: news, revoked: g.revoked.Load(), abandoned: g.abandoned.Load(), failedMembers: g.countFailed()}
	if f := g.job.failure.Load(); f != nil {
		h.fatal, h.failed = f.calls, nil
	}
	if h.fatal == nil {
		if l := g.parent.firstRevoked(faults); l != nil {
			h.fatal = inherited(l, l.revoked.Load())
		}
	}
	g.health.Store(h)
	return h
}

// exactUpTo is the largest group whose list of failed members follows every failure. That of a larger one follows the
// first, and then each recheck, or ranks that fail in turn would cost the square of their number.
const exactUpTo = 1024

func (g *group) countFailed() failedMembers {
	g.job.mu.Lock()
	defer g.job.mu.Unlock()
	t := failedMembers{recheck: g.job.news.finishes.Load()}
	for _, s := range g.procs {
		t.failures += s.peer.Failures()
	}
	if old := g.failedMembers; old.failures == t.failures || old.failed != nil && old.recheck == t.recheck && len(g.members) > exactUpTo {
		return old
	}
	var first error
	for rank := range g.members {
		who := g.identity(rank)
		if _, err := who.peer.fate(who.world); err != nil {
			t.failedRanks, first = append(t.failedRanks, rank), cmp.Or(first, err)
		}
	}
	if first != nil {
		t.failed = failedError(t.failedRanks, first)
	}
	g.failedMembers = t
	return t
}

func failedError(ranks []int, first error) error {
	return fmt.Errorf("%w: %w", &fault.FailedError{Ranks: ranks}, first)
}

// usable returns what fails every call on the group, if anything.
func (h *health) usable() error {
	err := h.fatal
	if err == nil && h.revoked != nil {
		err = h.revoked.err
	}
	if err != nil && h.failed != nil {
		return fault.Also(h.failed, err)
	}
	return err
}

// collective returns what fails the collective that follows so many others, if anything.
func (h *health) collective(completed uint64) error {
	switch {
	case h == healthy:
		return nil
	case h.fatal != nil || h.revoked != nil && h.revoked.completed <= completed:
		return h.usable()
	case h.abandoned != nil && h.abandoned.completed <= completed:
		return h.abandoned.err
	default:
		return h.failed
	}
}

// Err returns what fails every call on c, if anything.
func (c *Comm) Err() error {
	switch {
	case c == nil:
		return errNil
	case c.freed.Load():
		return ErrFreed
	default:
		return c.group.check().usable()
	}
}

// Lacks returns why a rank can do nothing more for c, if so. Call Follow first.
func (c *Comm) Lacks(rank int) error {
	j, who := c.group.job, c.group.identity(rank)
	if j.news.calm() {
		return nil
	}
	j.mu.Lock()
	finished, failure := who.peer.fate(who.world)
	j.mu.Unlock()
	switch {
	case finished:
		return finishedError(c.group.shown(rank))
	case failure != nil:
		h := c.group.check()
		if _, listed := slices.BinarySearch(h.failedRanks, rank); !listed {
			return failedError([]int{rank}, failure)
		}
		return h.failed
	default:
		return nil
	}
}

// Follow asks for news of a rank that the caller is about to wait for.
func (c *Comm) Follow(rank int) { c.group.identity(rank).peer.follow() }

// finishers lists a group's finished ranks, as of a recheck.
type finishers struct {
	recheck uint64
	count   int
	byProc  map[int][]int
}

var nobody = new(finishers)

func (g *group) finished() *finishers {
	recheck := g.job.news.finishes.Load()
	if recheck == 0 {
		return nobody
	}
	if f := g.finishers.Load(); f != nil && f.recheck == recheck {
		return f
	}
	g.job.mu.Lock()
	defer g.job.mu.Unlock()
	if f := g.finishers.Load(); f != nil && f.recheck >= recheck {
		return f // a recheck wakes all ranks at once, and one has done it for all
	}
	f := &finishers{recheck: recheck, byProc: map[int][]int{}}
	for rank := range g.members {
		who := g.identity(rank)
		if finished, _ := who.peer.fate(who.world); finished {
			f.count++
			f.byProc[g.procOf(rank)] = append(f.byProc[g.procOf(rank)], rank)
		}
	}
	g.finishers.Store(f)
	return f
}

// Revoke makes all calls on c and its descendants fail, on every rank.
func (c *Comm) Revoke() {
	if c != nil {
		c.Break(fault.Also(WithLine(fmt.Errorf("by rank %d", c.rank)), errRevokeCalled))
	}
}

// Break revokes c because of cause, unless it is revoked already.
func (c *Comm) Break(cause error) {
	g := c.group
	if h := g.check(); h.fatal != nil || errors.Is(cause, ErrRevoked) && h.revoked != nil {
		return
	}
	g.job.revoke(g.lineage, &g.revoked, c.revocation(fmt.Errorf("%w: %w", ErrRevoked, cause)), true)
}

// abandon fails the collectives of the ranks that would wait for this one, which has freed c.
func (c *Comm) abandon() {
	g := c.group
	g.job.revoke(g.lineage, &g.abandoned, c.revocation(fmt.Errorf("rank %d: %w", c.rank, ErrFreed)), true)
}

func (c *Comm) revocation(err error) *revocation {
	return &revocation{err, c.local.completed.Load()}
}

// relayUpTo is the number of processes up to which each passes on a revocation that it hears of. It is
// then known before the relaying process's ranks finish, and even if the revoker dies while telling.
const relayUpTo = 64

// revoke records r in place, unless that already stops as much, and may tell the other processes. It holds
// j.mu throughout, so that no rank can finish because of r before all that is done.
func (j *Job) revoke(l *lineage, place *atomic.Pointer[revocation], r *revocation, tell bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if old := place.Load(); old != nil && old.completed <= r.completed {
		return
	}
	place.Store(r)
	j.news.fault()
	if g := l.group.Value(); g != nil && tell {
		body := r.append(nil, place == &l.abandoned)
		for p := range g.peers {
			if p != j.self {
				g.notify(p, packetRevoke, body)
			}
		}
	}
	j.merged.spreadRevocation(j)
}

func (r *revocation) append(b []byte, abandoned bool) []byte {
	return fault.Append(wire.AppendUint(wire.AppendBool(b, abandoned), r.completed), r.err)
}

func (j *Job) hearRevoke(l *lineage, r *wire.Reader) {
	place := &l.revoked
	if r.Bool() {
		place = &l.abandoned
	}
	completed, err := r.Uint(), fault.Read(r)
	if err != nil {
		g := l.group.Value()
		j.revoke(l, place, &revocation{err, completed}, g != nil && len(g.procs) <= relayUpTo)
	}
}
