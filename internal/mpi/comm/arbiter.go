package comm

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/mpi/agree"
	"github.com/troupe/troupe/internal/rt/rankctx"
	"github.com/troupe/troupe/internal/store/kv"
	"github.com/troupe/troupe/natsbus"
)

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
// If there is none the job starts all the same, and Shrink and Agree say why. If there are two it
// fails, since after a cut each side could go on.
func (j *Job) prepareArbiter(ctx context.Context) {
	answer := j.node.arbiter.ask(j.node)
	select {
	case <-answer.ready:
		if errors.Is(answer.err, kv.ErrTwoArbiters) {
			j.abort(answer.err)
		}
	case <-ctx.Done():
	case <-time.After(firstElection):
		j.node.log.Warn("troupe: starting a job before JetStream is available, without which it cannot shrink", "job", j.spec.Name)
	}
}

func (j *Job) findArbiter(ctx context.Context) error {
	if err := j.interrupted(ctx); err != nil {
		return err
	}
	answer := j.node.arbiter.ask(j.node)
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

func (c *arbiterCheck) ask(n *Node) *arbiterAnswer {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.latest == nil {
		answer := &arbiterAnswer{ready: make(chan struct{})}
		c.latest = answer
		go func() {
			rankctx.Leave()
			defer close(answer.ready)
			if _, _, answer.err = n.bus.Load(n.closing, "job"); answer.err != nil {
				c.mu.Lock()
				defer c.mu.Unlock()
				c.latest = nil
			}
		}()
	}
	return c.latest
}

// runQuery carries out a query, and returns what its key then holds.
func runQuery(ctx context.Context, bus *natsbus.Bus, q *agree.Query) (value []byte, err error) {
	if q.Tidying { // the other ranks have gone on, and must not wait out an election for the sake of one key
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, grace)
		defer cancel()
	}
	switch q.Verb {
	case agree.Decide:
		value, err = bus.Decide(ctx, q.Key, q.Value)
	case agree.Load:
		value, _, err = bus.Load(ctx, q.Key)
	case agree.Enter:
		value, err = enter(ctx, bus, q.Key, q.Claim)
	case agree.Forget:
		// The attempts go on without the caller, or the key would stay for ever.
		result := make(chan error, 1)
		go func() { result <- bus.Forget(context.WithoutCancel(ctx), q.Key) }()
		select {
		case err = <-result:
		case <-ctx.Done():
		}
	}
	return value, err
}

// enter puts a claim in the register. Every job that has lost a node may be doing so at once, and each
// conflict means that one of them has succeeded.
func enter(ctx context.Context, bus *natsbus.Bus, key string, claim *agree.Claim) ([]byte, error) {
	for keep, pause := agree.KeepBytes, time.Millisecond; ; {
		value, revision, err := bus.Load(ctx, key)
		if err != nil {
			return nil, err
		}
		next := claim.Enter(value, keep)
		if next == nil {
			return value, nil
		}
		switch _, err = bus.CompareAndSwap(ctx, key, revision, next); {
		case errors.Is(err, natsbus.ErrTooLarge) && keep > 0:
			keep /= 2
		case errors.Is(err, natsbus.ErrConflict):
			pause = min(2*pause, time.Second)
			select {
			case <-time.After(rand.N(pause)):
			case <-ctx.Done():
			}
		default:
			return next, err
		}
	}
}
