//go:build unix

package soak

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/topology"
)

const poolSize = 8

type (
	pool = actor.Pool[*counter]
	ref  = actor.Ref[*counter]
	none = struct{}
)

// A counter keeps its count when it moves.
type counter struct {
	n     int
	exits chan<- error
}

func newCounter(context.Context) (*counter, error) { return new(counter), nil }

func (c *counter) MarshalBinary() ([]byte, error) { return []byte(strconv.Itoa(c.n)), nil }

func (c *counter) UnmarshalBinary(data []byte) (err error) {
	c.n, err = strconv.Atoi(string(data))
	return err
}

func (c *counter) Add(_ context.Context, n int) error { c.n += n; return nil }

func (c *counter) Count(context.Context, none) (int, error) { return c.n, nil }

func (c *counter) Panic(context.Context, none) error { panic(errPlanned) }

// Total adds up the counts of the pool.
func (c *counter) Total(ctx context.Context, _ none) (int, error) {
	world, err := topology.World(ctx)
	if err != nil {
		return 0, err
	}
	return collectives.AllReduce(ctx, world, c.n, collectives.Sum)
}

// Spawn makes a child, which has a timer running.
func (c *counter) Spawn(ctx context.Context, _ none) (ref, error) {
	child, err := actor.Spawn(ctx, actor.Self[*counter](ctx), newCounter)
	if err == nil {
		actor.Every(time.Hour, child, (*counter).Add, 0)
	}
	return child, err
}

func (c *counter) Exited(_ context.Context, exit actor.Exit[*counter]) error {
	c.exits <- exit.Err
	return nil
}

// host makes each node a host of a named pool.
func host(ctx context.Context, name string, nodes ...*node) ([]*pool, error) {
	pools := make([]*pool, len(nodes))
	return pools, each(ctx, len(nodes), func(ctx context.Context, i int) (err error) {
		if pools[i], err = actor.SpawnPool(ctx, nodes[i].System, poolSize, newCounter, actor.Name(name)); err != nil {
			return err
		}
		return pools[i].WaitHosts(ctx, len(nodes))
	})
}

// addAndCount adds 1 to each rank, and checks the total.
func addAndCount(ctx context.Context, p *pool, want int) error {
	if err := actor.TellAll(ctx, p, (*counter).Add, 1); err != nil {
		return err
	}
	counts, err := actor.AskAll(ctx, p, (*counter).Count, none{})
	if err != nil {
		return err
	}
	if err := expect("the least and the greatest count", [2]int{slices.Min(counts), slices.Max(counts)}, [2]int{want, want}, nil); err != nil {
		return err
	}
	totals, err := actor.AskTogether(ctx, p, (*counter).Total, none{})
	if err != nil {
		return err
	}
	return expect("a pool's total", totals[0], want*poolSize, nil)
}

// watch has an actor on n watch target. The function that it returns waits for the cause of the end.
func watch(ctx context.Context, n *node, target ref) (ended task, err error) {
	exits := make(chan error, 1)
	watcher, err := actor.Spawn(ctx, n.System, func(context.Context) (*counter, error) { return &counter{exits: exits}, nil })
	if err != nil {
		return nil, err
	}
	actor.Watch(target, watcher, (*counter).Exited)
	return func(ctx context.Context) error {
		select {
		case err := <-exits:
			return errors.Join(err, watcher.Stop(ctx))
		case <-ctx.Done():
			return ctx.Err()
		}
	}, nil
}

// useChildren has each rank of a pool spawn a child, and calls, watches and stops those from n.
func useChildren(ctx context.Context, n *node, p *pool) error {
	children, err := actor.AskAll(ctx, p, (*counter).Spawn, none{})
	if err != nil {
		return err
	}
	return each(ctx, len(children), func(ctx context.Context, i int) error {
		child := children[i]
		ended, err := watch(ctx, n, child)
		if err != nil {
			return err
		}
		if err := actor.Tell(ctx, child, (*counter).Add, i); err != nil {
			return err
		}
		count, err := actor.Ask(ctx, child, (*counter).Count, none{})
		return errors.Join(expect("a child's count", count, i, err), child.Stop(ctx), child.Wait(ctx), ended(ctx))
	})
}

// actors uses a pool without a name, one of whose ranks restarts.
func (s *soak) actors(ctx context.Context) error {
	n := s.residents[s.rounds.Load()%int64(len(s.residents))]
	p, err := actor.SpawnPool(ctx, n.System, poolSize, newCounter)
	if err != nil {
		return err
	}
	_, panicked := errors.AsType[*actor.PanicError](actor.Do(ctx, p.Rank(1), (*counter).Panic, none{}))
	return errors.Join(expect("a panic is reported", panicked, true, nil), addAndCount(ctx, p, 1), useChildren(ctx, n, p), p.Stop(ctx))
}

// briefPool is the whole life of a named pool: two residents host it, and the third calls it.
func (s *soak) briefPool(ctx context.Context) error {
	name, turn := s.name("pool"), int(s.rounds.Load())%len(s.residents)
	nodes := slices.Concat(s.residents[turn:], s.residents[:turn])
	hosts, err := host(ctx, name, nodes[1:]...)
	if err != nil {
		return err
	}
	p, err := actor.LookupPool[*counter](ctx, nodes[0].System, name)
	if err != nil {
		return err
	}
	return errors.Join(addAndCount(ctx, p, 1), useChildren(ctx, nodes[0], p), hosts[0].Stop(ctx), addAndCount(ctx, p, 2), hosts[1].Stop(ctx))
}

// visit has a new node take its share of the steady pool and leave again, while a resident calls.
func (s *soak) visit(ctx context.Context) error {
	call := func(ctx context.Context) error {
		s.total++
		return addAndCount(ctx, s.steady[s.total%len(s.steady)], s.total)
	}
	visitor, err := s.arrive(ctx, "host")
	if err != nil {
		return err
	}
	err = together(ctx, call, func(ctx context.Context) error {
		p, err := actor.SpawnPool(ctx, visitor.System, poolSize, newCounter, actor.Name("steady"))
		if err != nil {
			return err
		}
		if err := p.WaitHosts(ctx, len(s.residents)+1); err != nil {
			return err
		}
		return useChildren(ctx, visitor, p)
	})
	return errors.Join(err, together(ctx, call, visitor.leave), s.steady[0].WaitHosts(ctx, len(s.residents)))
}
