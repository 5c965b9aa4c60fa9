package comm

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/seat"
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
