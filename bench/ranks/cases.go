package main

import (
	"github.com/troupe/troupe/bench/internal/timing"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/topology"
)

// steps has, for each case, a function that sets up its buffers and returns one step of it.
var steps = map[string]func(r *rank, bytes int) func() error{
	"pingpong":  pingpong,
	"stream":    stream,
	"barrier":   func(r *rank, _ int) func() error { return r.Barrier },
	"broadcast": broadcast,
	"allreduce": allreduce,
	"alltoall":  alltoall,
	"split":     split,
	"getfence":  getfence,
}

// pingpong is a round trip between the first and the last rank.
func pingpong(r *rank, bytes int) func() error {
	out, in := timing.Touched[byte](bytes), timing.Touched[byte](bytes)
	last := r.Size() - 1
	return func() error {
		switch r.Rank() {
		case 0:
			if err := topology.Send(r.ctx, r.Comm, last, 0, out); err != nil {
				return err
			}
			_, err := topology.RecvInto(r.ctx, r.Comm, last, 0, &in)
			return err
		case last:
			if _, err := topology.RecvInto(r.ctx, r.Comm, 0, 0, &in); err != nil {
				return err
			}
			return topology.Send(r.ctx, r.Comm, 0, 0, in)
		}
		return nil
	}
}

// stream is a window of messages from the first rank to the last, then one acknowledgement.
func stream(r *rank, bytes int) func() error {
	out, in := timing.Touched[byte](bytes), timing.Touched[byte](bytes)
	last := r.Size() - 1
	return func() error {
		switch r.Rank() {
		case 0:
			for range timing.Window {
				if err := topology.Send(r.ctx, r.Comm, last, 0, out); err != nil {
					return err
				}
			}
			_, err := topology.RecvInto(r.ctx, r.Comm, last, 1, &in)
			return err
		case last:
			for range timing.Window {
				if _, err := topology.RecvInto(r.ctx, r.Comm, 0, 0, &in); err != nil {
					return err
				}
			}
			return topology.Send(r.ctx, r.Comm, 0, 1, out[:0])
		}
		return nil
	}
}

// broadcast ends in a barrier, which keeps successive broadcasts from overlapping.
func broadcast(r *rank, bytes int) func() error {
	buf := timing.Touched[byte](bytes)
	return func() error {
		if err := collectives.BroadcastSlice(r.ctx, r.Comm, 0, buf); err != nil {
			return err
		}
		return r.Barrier()
	}
}

// allreduce sums zeros in place, so that repeats never overflow.
func allreduce(r *rank, bytes int) func() error {
	buf := timing.Touched[float64](bytes / 8)
	return func() error { return collectives.AllReduceSlice(r.ctx, r.Comm, buf, collectives.Sum) }
}

// alltoall works in place, where the C program has two buffers. The same blocks change ranks.
func alltoall(r *rank, bytes int) func() error {
	buf := timing.Touched[byte](bytes * r.Size())
	return func() error { return collectives.AllToAllSlice(r.ctx, r.Comm, buf) }
}

func split(r *rank, _ int) func() error {
	return func() error {
		half, err := r.Split(r.ctx, r.Rank()%2, r.Rank())
		half.Free()
		return err
	}
}

// getfence is scattered reads of one value each from the next rank, then a fence.
func getfence(r *rank, _ int) func() error {
	in := timing.Touched[float64](timing.Gets)
	next := (r.Rank() + 1) % r.Size()
	return func() error {
		for i := range timing.Gets {
			r.win.Get(in[i:i+1], next, i*7%timing.Gets)
		}
		return r.win.Fence(r.ctx)
	}
}
