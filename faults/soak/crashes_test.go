//go:build unix

package soak

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

// withVictim runs f with a new node, which f is to crash.
func (s *soak) withVictim(ctx context.Context, f func(victim *node) error) error {
	victim, err := s.arrive(ctx, "victim")
	if err != nil {
		return err
	}
	defer s.crashes.Add(1)
	defer victim.crash()
	return f(victim)
}

// crashAmid returns a body for the ranks of the residents and the victim. Once all have worked, the
// victim crashes, and the others go on with then.
func (s *soak) crashAmid(victim *node, then body) body {
	var working sync.WaitGroup
	working.Add(ranksPerNode * (len(s.residents) + 1))
	return func(ctx context.Context, c *topology.Comm) error {
		err := errors.New("the rank has no communicator")
		if c != nil {
			err = work(ctx, c)
		}
		if working.Done(); err != nil {
			return err
		}
		if actor.SystemOf(ctx) != victim.System {
			working.Wait()
			return then(ctx, c)
		}
		working.Wait()
		victim.cutOff()
		return errPlanned
	}
}

func (s *soak) crashInJob(ctx context.Context) error {
	return s.withVictim(ctx, func(victim *node) error {
		errs := s.run(ctx, append(slices.Clone(s.residents), victim), s.crashAmid(victim, collectives.Barrier))
		errs = errs[:len(s.residents)]
		for i, err := range errs {
			errs[i] = expectError("a job that lost a node", err, natsbus.ErrNodeLost)
		}
		return errors.Join(errs...)
	})
}

func regroupResidents(ctx context.Context, c *topology.Comm) error {
	return regroup(ctx, c, c.Size()-ranksPerNode)
}

// crashInSurvivingJob loses the first node, which has duties that the others lack.
func (s *soak) crashInSurvivingJob(ctx context.Context) error {
	return s.withVictim(ctx, func(victim *node) error {
		errs := s.run(ctx, append([]*node{victim}, s.residents...), s.crashAmid(victim, regroupResidents), topology.Survive())
		return errors.Join(errs[1:]...)
	})
}

func (s *soak) crashOfJoiner(ctx context.Context) error {
	return s.withVictim(ctx, func(victim *node) error {
		door, merged := s.name("door"), s.crashAmid(victim, regroupResidents)
		return together(ctx, func(ctx context.Context) error {
			return s.widow.do(ctx, func(ctx context.Context, world *topology.Comm) error {
				all, err := world.Admit(ctx, door, ranksPerNode)
				return errors.Join(err, merged(ctx, all))
			})
		}, func(ctx context.Context) error {
			s.run(ctx, []*node{victim}, func(ctx context.Context, world *topology.Comm) error {
				all, err := world.Join(ctx, door)
				return errors.Join(err, merged(ctx, all))
			})
			return nil
		})
	})
}

// crashOfHost loses a host of a lasting pool and of a brief one, and an actor that is watched.
func (s *soak) crashOfHost(ctx context.Context) error {
	return s.withVictim(ctx, func(victim *node) error {
		resident, shaken := s.residents[0], s.shaken[0]
		brief, err := host(ctx, s.name("pool"), resident, victim)
		if err != nil {
			return err
		}
		p, err := actor.SpawnPool(ctx, victim.System, poolSize, newCounter, actor.Name("shaken"))
		if err != nil {
			return err
		}
		if err := errors.Join(p.WaitHosts(ctx, len(s.residents)+1), useChildren(ctx, resident, shaken)); err != nil {
			return err
		}
		children, err := actor.AskAll(ctx, brief[0], (*counter).Spawn, none{})
		if err != nil {
			return err
		}
		doomed := slices.IndexFunc(children, func(r ref) bool { return r.Node() == victim.Bus().Self().Name })
		if doomed < 0 {
			return errors.New("one of a pool's two hosts has no rank")
		}
		ended, err := watch(ctx, resident, children[doomed])
		if err != nil {
			return err
		}

		victim.crash()
		return errors.Join(
			expectError("an actor on a crashed node", ended(ctx), natsbus.ErrNodeLost),
			outlive(ctx, shaken), outlive(ctx, brief[0]), brief[0].Stop(ctx))
	})
}

// outlive waits until a pool has gone on without a host, and uses every rank.
func outlive(ctx context.Context, p *pool) error {
	for rank := range p.Size() {
		_, err := actor.Ask(ctx, p.Rank(rank), (*counter).Count, none{})
		if err != nil && !errors.Is(err, actor.ErrOutcomeUnknown) {
			return err
		}
	}
	if err := p.WaitHosts(ctx, 1); err != nil {
		return err
	}
	_, err := actor.AskTogether(ctx, p, (*counter).Total, none{})
	return err
}
