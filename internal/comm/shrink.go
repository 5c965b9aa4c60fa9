package comm

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/agree"
	"github.com/troupe/troupe/internal/fault"
	"github.com/troupe/troupe/internal/seat"
	"github.com/troupe/troupe/internal/tap"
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
	return o.shrunk.handle(o.shrunk.find(c.group.identity(c.rank))), nil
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
	waiting *Signal // while it is in the call
	trouble error   // why its latest attempt ended without the outcome
}

// An outcome is what a call returns to the local ranks.
type outcome struct {
	unanimous bool
	shrunk    *group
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
	signal := new(Signal)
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

func (c *Comm) vote(kind string, ok bool, signal *Signal) (*voter, error) {
	g := c.group
	g.mu.Lock()
	defer g.mu.Unlock()
	e := g.electorate()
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
		return nil, fmt.Errorf("the others have gone on without rank %d: %w", c.rank, ErrFinished)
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
	l := &lineage{id: childID(g.id, "/"+kindShrink, a.number, 0), kind: kindShrink, token: g.token}
	return &outcome{shrunk: g.job.assemble(l, members.local, func() *roster { return members })}
}

// An arbiterCheck finds out whether there is an arbiter, once for all ranks that ask at a time. Each
// process does so before its first ballot, so that without one the calls fail at once and leave nothing open.
type arbiterCheck struct {
	mu     sync.Mutex
	latest *arbiterAnswer // nil after a failure
}

type arbiterAnswer struct {
	ready chan struct{}
	err   error
}

// firstElection outlasts a new cluster's wait for its first election, which is up to 9 s.
const firstElection = 15 * time.Second

// prepareArbiter holds a job that is to survive back until it could. A new cluster needs all its
// servers to elect its first leader, so one that lost a server before then would never have an arbiter.
// If there is none the job starts all the same, and Shrink and Agree say why.
func (j *Job) prepareArbiter(ctx context.Context) {
	select {
	case <-j.host.arbiter.ask(j.host).ready:
	case <-ctx.Done():
	case <-time.After(firstElection):
		j.host.log.Warn("troupe: starting a job before JetStream is available, without which it cannot shrink", "job", j.spec.Name)
	}
}

func (j *Job) findArbiter(ctx context.Context) error {
	if err := j.interrupted(ctx); err != nil {
		return err
	}
	answer := j.host.arbiter.ask(j.host)
	select {
	case <-answer.ready:
		return answer.err
	case <-ctx.Done():
		if err := j.interrupted(ctx); !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		return fmt.Errorf("waiting for JetStream: %w", ctx.Err())
	}
}

func (c *arbiterCheck) ask(h *Host) *arbiterAnswer {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.latest == nil {
		answer := &arbiterAnswer{ready: make(chan struct{})}
		c.latest = answer
		go func() {
			seat.Leave()
			defer close(answer.ready)
			if _, _, answer.err = h.bus.Load(h.closing, "job"); answer.err != nil {
				c.mu.Lock()
				defer c.mu.Unlock()
				c.latest = nil
			}
		}()
	}
	return c.latest
}
