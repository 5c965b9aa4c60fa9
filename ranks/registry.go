package ranks

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"sync"

	"github.com/troupe/troupe/internal/rt/rankctx"
)

// A Registry lends ranks to goroutines, always the lowest that is free. So n goroutines at a time
// use ranks 0 to n-1, and can index a slice of buffers or connections without a lock.
//
// The zero Registry has no name and no bound.
type Registry struct {
	group    string
	capacity int
	held     chan struct{} // one element for each rank that is lent; nil without a bound

	mu    sync.Mutex
	ranks rankctx.Dense
	seats []*rankctx.Seat
}

// NewRegistry returns a registry of the ranks 0 to capacity-1. A capacity of 0 sets no bound.
func NewRegistry(group string, capacity int) *Registry {
	r := &Registry{group: group, capacity: capacity}
	if capacity > 0 {
		r.held = make(chan struct{}, capacity)
	}
	return r
}

// Do waits for a free rank, calls f under it on the calling goroutine, and frees the rank when f
// returns or panics. It returns f's error, or an error that wraps ctx's if ctx ends first.
func (r *Registry) Do(ctx context.Context, f func(context.Context) error) (err error) {
	s, err := r.take(ctx)
	if err != nil {
		return fmt.Errorf("take a rank of %q: %w", r.group, err)
	}
	defer r.free(s)
	s.Run(ctx, func(ctx context.Context) { err = f(ctx) })
	return err
}

func (r *Registry) take(ctx context.Context) (*rankctx.Seat, error) {
	if r.capacity < 0 || r.capacity > math.MaxInt32 {
		return nil, fmt.Errorf("capacity is %d: give NewRegistry 1 to %d, or 0 for no bound", r.capacity, math.MaxInt32)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if r.held != nil {
		select {
		case r.held <- struct{}{}:
		case <-ctx.Done():
			return nil, fmt.Errorf("every rank below %d is in use: %w", r.capacity, ctx.Err())
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	rank := r.ranks.Take()
	if rank == len(r.seats) {
		s := rankctx.New(r.group, rank, r.capacity)
		r.seats = append(r.seats, s)
		runtime.AddCleanup(r, (*rankctx.Seat).Close, s) // a Registry has no Close
	}
	return r.seats[rank], nil
}

func (r *Registry) free(s *rankctx.Seat) {
	r.mu.Lock()
	r.ranks.Free(s.Rank())
	r.mu.Unlock()
	if r.held != nil {
		<-r.held
	}
}
