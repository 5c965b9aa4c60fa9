package embedded

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/internal/deploy/jobenv"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/internal/rt/cpus"
	"github.com/troupe/troupe/topology"
)

// A plan is a job with nothing left open.
type plan struct {
	job    jobenv.Job
	size   int
	nodeOf []int // nil for even blocks
}

// makePlan settles the size, which is 0 if still open, and where the ranks run.
func makePlan(ctx context.Context, sys *actor.System, job jobenv.Job, size int) (plan, error) {
	p := plan{job: job, size: size}
	switch {
	case size < 0 || size > jobenv.MaxRanks: // for topology.Run to refuse
	case job.Place != nil:
		if p.size = len(job.Place); size != 0 && size != p.size {
			return p, fmt.Errorf("the job has %s but the rankfile (TROUPE_PLACE) places %d", fault.Count(size, "rank"), p.size)
		}
		for _, place := range job.Place {
			p.nodeOf = append(p.nodeOf, place.Node)
		}
	case job.Slots != nil || size == 0:
		slots, err := p.slots(ctx, sys)
		if err != nil {
			return p, err
		}
		if p.size = cmp.Or(size, jobenv.Sum(slots)); job.Nodes > 1 && p.size <= jobenv.MaxRanks {
			p.nodeOf = jobenv.Fill(slots, p.size)
		}
	}
	return p, nil
}

// slots returns how many ranks each node takes, counting CPUs where the variables do not say.
func (p *plan) slots(ctx context.Context, sys *actor.System) ([]int, error) {
	given := p.job.Slots
	if given != nil && !slices.Contains(given, 0) {
		return given, nil
	}
	hardware, err := p.census(ctx, sys)
	if err != nil {
		return nil, err
	}
	slots := jobenv.Share(hardware)
	for node, n := range given {
		slots[node] = cmp.Or(n, slots[node])
	}
	return slots, nil
}

// census returns every node's hardware, and fixes this node's index to match. It runs as a job of
// one rank a node. That job has the real one's name, so a node that skips it is met instead of waited
// for, and its ranks run backwards, so the two disagree even if the real job has one rank a node too.
func (p *plan) census(ctx context.Context, sys *actor.System) ([]jobenv.Hardware, error) {
	host, _ := os.Hostname() // without one, nodes count as sharing
	all := []jobenv.Hardware{{CPUs: runtime.GOMAXPROCS(0), Owner: host + " " + cpus.Allowed()}}
	if p.job.Nodes == 1 {
		return all, nil
	}
	type result struct {
		node int
		all  []jobenv.Hardware
	}
	backwards := make([]int, p.job.Nodes)
	for rank := range backwards {
		backwards[rank] = p.job.Nodes - 1 - rank
	}
	done := make(chan result, 1)
	err := topology.Run(comm.OwnJob(ctx), sys, p.job.Nodes, func(ctx context.Context, world *topology.Comm) error {
		all, err := allGather(ctx, world, all[0])
		slices.Reverse(all)
		done <- result{backwards[world.Rank()], all}
		return err
	}, append(p.options(), topology.Place(backwards))...)
	if err != nil {
		return nil, fmt.Errorf("the size is open here, so it must be on every node; counting their CPUs with one rank a node: %w", err)
	}
	r := <-done
	p.job.Node = r.node
	return r.all, nil
}

// allGather uses only point-to-point calls, so that a program links collectives only if it wants them.
func allGather(ctx context.Context, world *topology.Comm, own jobenv.Hardware) (all []jobenv.Hardware, err error) {
	const tag = topology.MaxTag
	if world.Rank() != 0 {
		if err := topology.Send(ctx, world, 0, tag, own); err != nil {
			return nil, err
		}
		all, _, err = topology.Recv[[]jobenv.Hardware](ctx, world, 0, tag)
		return all, err
	}
	all = make([]jobenv.Hardware, world.Size())
	all[0] = own
	for rank := 1; rank < len(all) && err == nil; rank++ {
		_, err = topology.RecvInto(ctx, world, rank, tag, &all[rank])
	}
	for rank := 1; rank < len(all) && err == nil; rank++ {
		err = topology.Send(ctx, world, rank, tag, all)
	}
	return all, err
}

func (p *plan) options() []topology.Option {
	if p.job.Name == "" {
		return nil
	}
	opts := []topology.Option{topology.Across(p.job.Name, p.job.Nodes)}
	if p.job.Node != jobenv.AnyNode {
		opts = append(opts, topology.AsNode(p.job.Node))
	}
	if p.nodeOf != nil {
		opts = append(opts, topology.Place(p.nodeOf))
	}
	return opts
}

// pinned returns body, run on the cores that the plan gives each rank.
func (p *plan) pinned(body func(context.Context, *topology.Comm) error) func(context.Context, *topology.Comm) error {
	if p.job.Place == nil || body == nil {
		return body
	}
	return func(ctx context.Context, world *topology.Comm) (err error) {
		var slot cpus.Slot
		if text := p.job.Place[world.Rank()].Slot; text != "" {
			if slot, err = cpus.ParseSlot(text); err != nil {
				return err
			}
		}
		return slot.Run(func() error { return body(ctx, world) })
	}
}
