package comm

import (
	"context"
	"sync/atomic"
)

// An ending is how a job's ranks and its Run learn, without a lock, that the job is over.
type ending struct {
	failure atomic.Pointer[failure]
	changed chan struct{} // prompts Run to look at the job's state

	// done is the Done channel of the ranks' contexts. Waiters need not select on it, as the job
	// wakes them when it closes.
	done   <-chan struct{}
	cancel context.CancelCauseFunc // guarded by job.mu
}

// A failure is what ended a job.
type failure struct {
	cause error // what Run returns
	calls error // what calls return
}

// attach has a failure cancel the ranks' context, even one that has already come. The caller holds job.mu.
func (e *ending) attach(ctx context.Context, cancel context.CancelCauseFunc) {
	e.done, e.cancel = ctx.Done(), cancel
	if f := e.failure.Load(); f != nil {
		cancel(f.cause)
	}
}

func (e *ending) prompt() {
	select {
	case e.changed <- struct{}{}:
	default:
	}
}

// interrupted returns the error of ctx, or the job's failure if that is what cancelled it.
func (e *ending) interrupted(ctx context.Context) error {
	err := ctx.Err()
	if err == context.Canceled {
		if f := e.failure.Load(); f != nil {
			return f.calls
		}
	}
	return err
}
