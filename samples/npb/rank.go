package main

import (
	"context"
	"time"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/topology"
)

// A rank is one rank's run of a kernel, with its clocks.
type rank struct {
	*topology.Comm
	ctx context.Context

	seconds  float64 // of the timed part, on the slowest rank
	inTroupe float64 // how much of that was spent in calls, waiting included: the mean of all ranks
}

// timed runs the part of a kernel that counts, once all ranks have set up.
func (r *rank) timed(work func() error) error {
	if err := collectives.Barrier(r.ctx, r.Comm); err != nil {
		return err
	}
	r.inTroupe = 0
	start := time.Now()
	if err := work(); err != nil {
		return err
	}
	var err error
	if r.seconds, err = collectives.AllReduce(r.ctx, r.Comm, time.Since(start).Seconds(), collectives.Max); err != nil {
		return err
	}
	r.inTroupe, err = collectives.AllReduce(r.ctx, r.Comm, r.inTroupe/float64(r.Size()), collectives.Sum)
	return err
}

// call runs a call of troupe on the clock.
func (r *rank) call(f func(context.Context) error) error {
	start := time.Now()
	err := f(r.ctx)
	r.inTroupe += time.Since(start).Seconds()
	return err
}

// sum replaces each value with its sum over all ranks.
func sum[T collectives.Number](r *rank, values []T) error {
	return r.call(func(ctx context.Context) error {
		return collectives.AllReduceSlice(ctx, r.Comm, values, collectives.Sum)
	})
}
