//go:build unix

package soak

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/starforest"
	"github.com/troupe/troupe/collectives/window"
	"github.com/troupe/troupe/topology"
)

const ranksPerNode = 2

type body = func(context.Context, *topology.Comm) error

var errPlanned = errors.New("a planned failure")

// run runs a job with a new name across nodes, and returns what Run returned on each.
func (s *soak) run(ctx context.Context, nodes []*node, b body, opts ...topology.Option) []error {
	name, errs := s.name("job"), make([]error, len(nodes))
	_ = each(ctx, len(nodes), func(ctx context.Context, i int) error {
		place := []topology.Option{topology.Across(name, len(nodes)), topology.AsNode(i)}
		errs[i] = topology.Run(ctx, nodes[i].System, ranksPerNode*len(nodes), b, append(place, opts...)...)
		return nil
	})
	return errs
}

func (s *soak) job(ctx context.Context) error { return errors.Join(s.run(ctx, s.residents, work)...) }

// failingJob ends while ranks wait, and with messages unread.
func (s *soak) failingJob(ctx context.Context) error {
	errs := s.run(ctx, s.residents, func(ctx context.Context, c *topology.Comm) error {
		if err := topology.Send(ctx, c, (c.Rank()+ranksPerNode)%c.Size(), 0, "unread"); err != nil {
			return err
		}
		if c.Rank() == 3 {
			return errPlanned
		}
		<-ctx.Done()
		return collectives.Barrier(ctx, c)
	})
	for i, err := range errs {
		errs[i] = expectError("a failing job", err, errPlanned)
	}
	return errors.Join(errs...)
}

// survivingJob loses a rank, but no node.
func (s *soak) survivingJob(ctx context.Context) error {
	errs := s.run(ctx, s.residents, func(ctx context.Context, c *topology.Comm) error {
		if c.Rank() == 0 {
			return errPlanned
		}
		return regroup(ctx, c, c.Size()-1)
	}, topology.Survive())
	errs[0] = expectError("the node of a failed rank", errs[0], errPlanned)
	return errors.Join(errs...)
}

// regroup waits for a failure in c, and goes on with the ranks that are left.
func regroup(ctx context.Context, c *topology.Comm, left int) error {
	if err := expectError("a barrier without all ranks", collectives.Barrier(ctx, c), topology.ErrRevoked); err != nil {
		return err
	}
	c, err := c.Shrink(ctx)
	if err := expect("shrink", c.Size(), left, err); err != nil {
		return err
	}
	return agree(ctx, c)
}

func agree(ctx context.Context, c *topology.Comm) error {
	all, err := c.Agree(ctx, sumRanks(ctx, c) == nil)
	return expect("agree", all, true, err)
}

func sumRanks(ctx context.Context, c *topology.Comm) error {
	sum, err := collectives.AllReduce(ctx, c, c.Rank(), collectives.Sum)
	return expect("the sum of the ranks", sum, c.Size()*(c.Size()-1)/2, err)
}

// work uses a communicator in most ways. It frees only some of what it makes, as programs do.
func work(ctx context.Context, c *topology.Comm) error {
	half, err := c.Split(ctx, c.Rank()%2, -c.Rank())
	if err != nil {
		return err
	}
	dup := c.Dup()
	defer dup.Free()
	return errors.Join(passRing(ctx, c), passRing(ctx, dup), sumRanks(ctx, half), sumVectors(ctx, half), useWindow(ctx, c), useForest(ctx, c))
}

func passRing(ctx context.Context, c *topology.Comm) error {
	if err := topology.Send(ctx, c, (c.Rank()+1)%c.Size(), 1, fmt.Sprint(c.Rank())); err != nil {
		return err
	}
	before := (c.Rank() + c.Size() - 1) % c.Size()
	got, _, err := topology.Recv[string](ctx, c, before, 1)
	return expect("a message", got, fmt.Sprint(before), err)
}

func sumVectors(ctx context.Context, c *topology.Comm) error {
	v := slices.Repeat([]int{1}, 5000) // large enough to travel in segments
	err := collectives.AllReduceSlice(ctx, c, v, collectives.Sum)
	return expect("a sum of vectors", [2]int{slices.Min(v), slices.Max(v)}, [2]int{c.Size(), c.Size()}, err)
}

func useWindow(ctx context.Context, c *topology.Comm) error {
	cells, got, next := []int{c.Rank(), 0}, []int{-1}, (c.Rank()+1)%c.Size()
	w, err := window.New(ctx, c, cells)
	if err != nil {
		return err
	}
	w.Get(got, next, 0)
	if err := w.Fence(ctx); err != nil {
		return err
	}
	if _, err := window.FetchAndOp(ctx, w, 7, next, 1, window.Sum); err != nil {
		return err
	}
	err = w.Close(ctx)
	return expect("a window", [2]int{got[0], cells[1]}, [2]int{next, 7}, err)
}

func useForest(ctx context.Context, c *topology.Comm) error {
	ghost, next := []int{-1}, (c.Rank()+1)%c.Size()
	f, err := starforest.FromGlobal(ctx, c, 1, []int{next})
	if err == nil {
		err = starforest.Broadcast(ctx, f, []int{c.Rank()}, ghost, collectives.Replace)
	}
	return expect("a ghost", ghost[0], next, err)
}

// A standingJob lasts for the whole test, and runs one body after another on its world.
type standingJob struct{ orders []chan order } // by rank

type order func(context.Context, *topology.Comm)

func (s *soak) stand(t *testing.T, name string) *standingJob {
	j, ended := new(standingJob), make(chan error)
	for range ranksPerNode * len(s.residents) {
		j.orders = append(j.orders, make(chan order))
	}
	go func() {
		ended <- errors.Join(s.run(context.Background(), s.residents, func(ctx context.Context, world *topology.Comm) error {
			for order := range j.orders[world.Rank()] {
				order(ctx, world)
			}
			return nil
		}, topology.Survive())...)
	}()
	t.Cleanup(func() {
		for _, orders := range j.orders {
			close(orders)
		}
		if err := <-ended; err != nil {
			t.Errorf("the job %s: %v", name, err)
		}
	})
	return j
}

func (j *standingJob) do(ctx context.Context, b body) error {
	return each(ctx, len(j.orders), func(ctx context.Context, rank int) error {
		result := make(chan error)
		order := func(rankCtx context.Context, world *topology.Comm) {
			rankCtx, cancel := context.WithCancel(rankCtx)
			defer cancel()
			defer context.AfterFunc(ctx, cancel)()
			result <- b(rankCtx, world)
		}
		select {
		case j.orders[rank] <- order:
			return <-result
		case <-ctx.Done():
			return fmt.Errorf("rank %d of a standing job takes no order: %w", rank, ctx.Err())
		}
	})
}

// standingWork has a job that never ends work, and take in a job on a new node and one on an old node.
func (s *soak) standingWork(ctx context.Context) error {
	visitor, err := s.arrive(ctx, "joiner")
	if err != nil {
		return err
	}
	door := s.name("door")
	join := func(n *node) task {
		return func(ctx context.Context) error {
			return s.run(ctx, []*node{n}, func(ctx context.Context, c *topology.Comm) error {
				all, err := c.Join(ctx, door)
				if err != nil {
					return err
				}
				return agree(ctx, all)
			})[0]
		}
	}
	err = together(ctx, join(visitor), join(s.residents[1]), func(ctx context.Context) error {
		return s.master.do(ctx, func(ctx context.Context, world *topology.Comm) error {
			if err := errors.Join(work(ctx, world), agree(ctx, world)); err != nil {
				return err
			}
			all, err := world.Admit(ctx, door, 2*ranksPerNode)
			if err := expect("admit", all.Size(), world.Size()+2*ranksPerNode, err); err != nil {
				return err
			}
			return agree(ctx, all)
		})
	})
	return errors.Join(err, visitor.leave(ctx))
}
