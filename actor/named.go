package actor

import (
	"context"
	"errors"
	"fmt"

	"github.com/troupe/troupe/internal/actors/shard"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/printable"
)

// Package shard decides where a named pool's ranks are, and moves them. This package gives it a
// poolClient in each process that uses the pool, a poolMember in each that hosts it, and an assignment
// for each rank that comes there.

// Name makes a pool span the namespace. Every process that spawns it under that name hosts a share
// of its ranks, [LookupPool] finds it, and plain NATS clients can call it. [SpawnPool] returns once
// this process is a host and has created its share. If it cannot create or restore a rank, SpawnPool
// fails and the ranks go back with their state. If the other hosts take over 3 s to give up the share,
// SpawnPool returns nil, and [Pool.Check] and [Pool.Wait] tell the outcome. Name needs JetStream.
//
// Ranks move when hosts come and go, and calls wait for a rank that is between hosts. In a planned
// move no message is lost or reordered, and if the actor is an [encoding.BinaryMarshaler] and
// [encoding.BinaryUnmarshaler] its state is restored after create. After a crash, or if that fails,
// the rank starts from create alone, and what its mailbox held is gone. Like a restart, a move ends
// the rank's children and timers, and the replies that [Defer] has not given in time.
//
// A host that the others have taken for dead gets [natsbus.ErrEvicted] from [Pool.Wait] and from
// its calls on the pool, until it spawns or looks up the pool again.
func Name(name string) Option { return func(s *settings) { s.name = &name } }

const longestIdentity = 256

// Identity lets a host that restarts take over from its own earlier process at once, without waiting
// for that one's lease. The caller promises that no two live processes have the same id, as a
// Kubernetes StatefulSet does for its pods' names. If they have, the older one is evicted, but both may
// run and answer for up to DeadAfter: durable writes stay fenced, and reads may be stale.
func Identity(id string) Option { return func(s *settings) { s.identity = &id } }

// Epoch returns a number that grows each time a named pool's rank changes host, also from one pool
// of that name to the next. A rank has one owner at a time, but a host that was cut off may still
// finish a running method: fence outside effects with Epoch. It is 0 unless ctx belongs to such a
// rank, or to one of its descendants.
func Epoch(ctx context.Context) uint64 {
	if a := assignmentOf(ctx); a != nil {
		return a.epoch
	}
	return 0
}

// LookupPool waits for the named pool to exist, and returns it without becoming a host. If ctx ends
// first, the error matches [ErrNoPool]. A may be an interface that the pool's actors satisfy; a call
// of a method that they lack fails with [ErrNotMethod].
func LookupPool[A any](ctx context.Context, sys *System, name string) (*Pool[A], error) {
	n, _, err := sys.parent()
	if err != nil {
		return nil, fmt.Errorf("look up pool %.80q: there is no System: give one from Start", name)
	}
	var c *poolClient
	err = shard.Find(ctx, n.bus, name, func(size int) (_ *shard.Client, err error) {
		if c, err = n.clientOf(name, size); err != nil {
			return nil, err
		}
		return c.Client, nil
	})
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("%w in the namespace %q on %s: %w", ErrNoPool, n.bus.Config().Namespace, n.server, err)
	}
	if err != nil {
		return nil, fmt.Errorf("look up pool %.80q: %w", name, err)
	}
	return &Pool[A]{c.pool()}, nil
}

// WaitHosts returns once the ranks have settled on at least n hosts: these are alive and not
// leaving, and no rank is due to move. A pool without a [Name] has one host.
func (p *Pool[A]) WaitHosts(ctx context.Context, n int) error {
	if err := p.check(); err != nil {
		return err
	}
	var err error
	if c := p.shared.client; c != nil {
		err = c.WaitHosts(ctx, n)
	} else if n > 1 {
		err = errors.New("only this process can host it: spawn it with Name")
	}
	if err != nil {
		return fmt.Errorf("wait for %s of pool %s: %w", fault.Count(n, "host"), printable.Text(p.shared.name), err)
	}
	return nil
}

// Wait returns when this process's part in the pool has ended, at once if it has none. The result is
// nil after Stop. For a host that the others went on without it is [natsbus.ErrEvicted], and the
// process may then spawn the pool again. The pool's own ranks, and their descendants, get [ErrAskCycle].
// If ctx ends first, Wait returns its error and the pool goes on.
func (p *Pool[A]) Wait(ctx context.Context) error {
	if err := p.check(); err != nil {
		return err
	}
	if err := p.shared.wait(ctx); err != nil {
		return fmt.Errorf("pool %s: %w", printable.Text(p.shared.name), err)
	}
	return nil
}

func (p *pool) wait(ctx context.Context) error {
	if own := caller(ctx); p.contains(own) && onWorker() {
		return fmt.Errorf("%w: %v would wait for its own end", ErrAskCycle, own.locate())
	}
	if p.client != nil {
		return p.client.wait(ctx)
	}
	if err := awaitAll(ctx, p.cells); err != nil {
		return err
	}
	var failed rankErrors
	for rank, c := range p.cells {
		failed.add(rank, c, c.reason())
	}
	return failed.err()
}
