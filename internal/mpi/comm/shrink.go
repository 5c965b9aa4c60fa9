package comm

import (
	"context"
	"fmt"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/mpi/agree"
	"github.com/troupe/troupe/internal/report/tap"
	"github.com/troupe/troupe/internal/report/timing"
	"github.com/troupe/troupe/internal/rt/park"
)

// The calls that go through the arbiter. The first is also a kind of lineage.
const (
	kindShrink = "shrink"
	kindAgree  = "agree"
)

// Shrink revokes c, and returns a communicator of the ranks that are left.
func (c *Comm) Shrink(ctx context.Context) (*Comm, error) {
	if c != nil && c.undecidable() == nil {
		cause := c.group.check().failed
		if cause == nil {
			cause = fmt.Errorf("rank %d is shrinking it", c.rank)
		}
		c.Break(cause)
	}
	o, err := c.decide(ctx, kindShrink, true)
	if err != nil {
		return nil, c.Fail(kindShrink, err)
	}
	var left *Comm
	if o.shrunk != nil {
		left = o.shrunk.handle(o.shrunk.find(c.group.identity(c.rank)))
	}
	if left == nil {
		return nil, c.Fail(kindShrink, c.leftOut())
	}
	return left, nil
}

// leftOut is the error of a call that was decided without this rank's vote, as happens to a
// goroutine that the rank has left behind.
func (c *Comm) leftOut() error {
	return fmt.Errorf("the others have gone on without rank %d: %w", c.rank, ErrFinished)
}

// Agree reports, alike on every rank that is left, whether all ranks called it with true.
func (c *Comm) Agree(ctx context.Context, ok bool) (bool, error) {
	o, err := c.decide(ctx, kindAgree, ok)
	if err != nil {
		return false, c.Fail(kindAgree, err)
	}
	return o.unanimous, nil
}

// A voter is one rank's progress through a group's agreements. It is guarded by group.mu.
type voter struct {
	calls   int        // those whose outcome it has taken
	in      *agreement // the next, once it has voted there
	kind    string
	ok      bool
	waiting *park.Signal // while it is in the call
	trouble error        // why its latest attempt ended without the outcome
}

// An outcome is what a call returns to the local ranks.
type outcome struct {
	unanimous bool
	shrunk    *group // nil unless it is a Shrink that leaves some local rank
	err       error
}

// decide votes and waits. A rank that leaves without the outcome stays in the call, and its next one
// takes that up again: the others cannot know that it has left, and may have gone on.
func (c *Comm) decide(ctx context.Context, kind string, ok bool) (*outcome, error) {
	if c == nil {
		return nil, errNil
	}
	g := c.group
	if err := c.undecidable(); err != nil {
		return nil, err
	}
	if err := g.job.findArbiter(ctx); err != nil {
		return nil, err
	}
	if c.heard(tap.Collective) {
		defer c.recordCollective(kind, tap.Now(), 0)
	}
	if began := c.Begin(); began != 0 {
		defer c.timeWait(began, timing.Collective, timing.Nobody)
	}
	signal := new(park.Signal)
	v, err := c.vote(kind, ok, signal)
	if err != nil {
		return nil, err
	}
	err = c.Await(ctx, signal, Waiting{
		Doomed:   c.undecidable,
		Describe: func() Wait { return Wait{Call: kind, Collective: true} },
	})

	g.mu.Lock()
	defer g.mu.Unlock()
	v.waiting = nil
	switch o := v.in.outcome; {
	case o != nil:
		v.in = nil
		v.calls++
		return o, o.err
	case v.trouble != nil:
	case err == ctx.Err(): //nolint:errorlint // only the context's own error
		v.trouble = fmt.Errorf("%s: %w", v.in.awaited(), err)
	default:
		v.trouble = err
	}
	return nil, v.trouble
}

// undecidable returns what keeps c from Shrink and Agree, which revoking does not.
func (c *Comm) undecidable() error {
	if f := c.group.job.failure.Load(); f != nil {
		return f.calls
	}
	if c.freed.Load() {
		return ErrFreed
	}
	return c.Whole()
}

func (c *Comm) vote(kind string, ok bool, signal *park.Signal) (*voter, error) {
	g := c.group
	g.mu.Lock()
	defer g.mu.Unlock()
	e := g.agreeState()
	v := &e.voters[g.members[c.rank].slot]
	switch {
	case v.waiting != nil:
		return nil, errOverlap
	case v.in != nil && v.kind != kind:
		return nil, fmt.Errorf("this rank left %s before its outcome (%s): call that again first", v.kind, v.trouble.Error())
	case v.in != nil:
		v.in.retry = v.in.retry || v.in.troubled
	case e.evicted != nil:
		return nil, e.evicted
	case v.calls < e.decided:
		return nil, c.leftOut()
	default:
		v.in, v.kind, v.ok = g.agreement(v.calls+1), kind, ok
	}
	if v.waiting, v.trouble = signal, nil; v.in.outcome != nil {
		signal.Fire()
	}
	v.in.poke()
	return v, nil
}

// awaited says whom an open call waits for, as far as this process knows. The caller holds group.mu.
func (a *agreement) awaited() string {
	var ranks []int
	for _, slot := range a.missing() {
		ranks = append(ranks, a.group.comms[slot].rank)
	}
	switch {
	case ranks != nil:
		return "waiting for " + fault.Ranks(ranks)
	case a.pending != "":
		return "waiting for " + a.pending
	default:
		return "waiting for the other ranks"
	}
}

// resolve turns a decision into what the local ranks get. The new communicator has no parent, so it
// is neither revoked with this one nor keeps its ancestors in memory.
func (a *agreement) resolve(d *agree.Decision) *outcome {
	g := a.group
	switch {
	case len(d.Shrinker) == 0:
		return &outcome{unanimous: d.Unanimous()}
	case len(d.Agreer) > 0:
		return &outcome{err: fmt.Errorf("%w: rank %d calls shrink, rank %d calls agree", ErrMismatch, d.Shrinker[0], d.Agreer[0])}
	}
	absent := make([]bool, len(g.members))
	for _, rank := range d.Absent {
		absent[rank] = true
	}
	for i, p := range a.processes {
		if d.Excludes(i) {
			for _, rank := range p.ranks {
				absent[rank] = true
			}
		}
	}
	var left []int
	for rank := range absent {
		if !absent[rank] {
			left = append(left, rank)
		}
	}
	members := g.subset(left)
	if members.local == 0 {
		return new(outcome)
	}
	l := &lineage{id: childID(g.id, "/"+kindShrink, a.number, 0), kind: kindShrink, token: g.token}
	return &outcome{shrunk: g.job.assemble(l, members.local, func() *roster { return members })}
}
