package comm

import (
	"context"
	"sync/atomic"

	"github.com/troupe/troupe/internal/rt/park"
	"github.com/troupe/troupe/internal/transport/mux"
)

// A rank is a local rank of a job.
type rank struct {
	job      *Job
	world    int
	returned atomic.Bool
	finished atomic.Bool       // it returned nil
	failure  error             // under Survive; guarded by job.mu
	backlogs map[*Comm]Backlog // guarded by job.mu

	waiter    park.Waiter
	sendLines sendLines

	_ [64]byte // keeps neighbours off this cache line
}

// A Waiting describes a wait. Its functions are called by the waiter only, so they do not escape.
type Waiting struct {
	Near     bool         // the signal will come from a rank of this process
	Idle     int          // other ranks of this process that are known to need no core meanwhile
	From     Origin       // the process whose packet is likeliest to fire it, if one will
	Doomed   func() error // why the signal will never come; asked before parking and on any news
	Describe func() Wait
}

// Await returns nil when s fires, or else the error of ctx or of w.Doomed.
func (c *Comm) Await(ctx context.Context, s *park.Signal, w Waiting) error {
	r := c.self
	if s.Take() || w.Near && r.waiter.Spin(w.Idle, s.Take) {
		return nil
	}
	c.parked.Add(1)
	defer c.parked.Add(-1)
	began := c.waitBegins()
	defer c.waitEnds(began, w.Describe)
	if l := c.group.linkTo(w.From); l != nil {
		if src := l.Source(); src != nil && r.waiter.Poll(w.Idle, src, s.Take) {
			return nil
		}
		l.Mux().Parking()
		defer l.Mux().Unparked()
	}

	done := ctx.Done()
	if done == r.job.done { // the job wakes its ranks when it ends, which spares them a select
		done = nil
	}
	var answered *survey
	return r.waiter.Park(s, !w.Near && len(c.group.procs) > 1, done, func(p *park.Parker) error {
		if err := r.job.interrupted(ctx); err != nil {
			return err
		}
		if err := w.Doomed(); err != nil {
			return err
		}
		if asking := r.job.surveyor.asking.Load(); asking != nil && asking != answered {
			asking.answer(c, p, began, w.Describe())
			answered = asking
		}
		return nil
	})
}

// An Origin is a process of a communicator. The zero value is none.
type Origin struct{ procPlusOne int }

// OriginOf returns a rank's process. For AnySource it is some other process, if there is one.
func (c *Comm) OriginOf(rank int) Origin {
	if rank == AnySource {
		return Origin{(c.local.proc+1)%len(c.group.procs) + 1}
	}
	return Origin{c.group.procOf(rank) + 1}
}

// linkTo returns the link to a process, if one has been used.
func (g *group) linkTo(o Origin) *mux.Link {
	if o.procPlusOne == 0 {
		return nil
	}
	return (*mux.Link)(g.procs[o.procPlusOne-1].peer.link.Load())
}

// directLinkTo is linkTo, but nil unless the link is direct.
func (g *group) directLinkTo(o Origin) *mux.Link {
	if l := g.linkTo(o); l != nil && l.Direct() {
		return l
	}
	return nil
}

func (j *Job) wakeAll() {
	for i := range j.ranks {
		j.ranks[i].waiter.Wake()
	}
	j.agreements.wake()
}
