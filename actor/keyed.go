package actor

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"reflect"
	"time"

	"github.com/troupe/troupe/internal/actors/entity"
	"github.com/troupe/troupe/internal/encoding/printable"
	"github.com/troupe/troupe/internal/encoding/record"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/store/keystore"
)

// A set's shards are the ranks of a pool. Each has a keyShard, whose keys are its children but get their
// messages directly. A key's cell is an activation, and package entity stores it if it is durable.

const longestKey = 256

// Keyed is a set of actors, one for each key. An actor is made when its key is first called and is
// dropped when idle, so callers never spawn or stop one. Keys are spread over a fixed number of
// shards. With [Name], the shards spread over processes and move as a named pool's ranks do.
// Each key has its own mailbox: a slow method delays no other key.
type Keyed[A any] struct {
	set  *keyedSet // nil without a Name
	pool *pool     // of its shards; nil if it was looked up
}

// SpawnKeyed makes this process a host of the set. Inside an actor, ranks.Current is its shard.
//
// The options apply to each key. A key is restarted after any number of panics, so of a [Policy] only
// Backoff counts. If create fails, so do the key's calls for a while, and then create is tried again.
func SpawnKeyed[A any](ctx context.Context, parent Parent, shards int, create func(ctx context.Context, key string) (A, error), opts ...Option) (*Keyed[A], error) {
	h := &keyHost{typ: reflect.TypeFor[A](), create: func(ctx context.Context, key string) (any, error) { return create(ctx, key) }}
	var unused createFunc[A] // a shard is not an A
	if create != nil {
		unused = func(ctx context.Context) (A, error) { return create(ctx, "") }
	}
	spec, err := newSpawnSpec(ctx, parent, unused, append(opts[:len(opts):len(opts)], func(s *settings) { s.keyed = h }))
	if err == nil {
		err = h.start(ctx, spec, shards)
	}
	if err != nil {
		return nil, fmt.Errorf("spawn a set of %v: %w", reflect.TypeFor[A](), err)
	}
	return &Keyed[A]{h.set, spec.pool}, nil
}

// LookupKeyed returns a named set for a process that only calls it. It waits as [LookupPool] does.
func LookupKeyed[A any](ctx context.Context, sys *System, name string) (*Keyed[A], error) {
	p, err := LookupPool[A](ctx, sys, name)
	if err != nil {
		return nil, err
	}
	set := p.shared.node.setOf(name)
	set.current.Store(p.shared.client)
	return &Keyed[A]{set: set}, nil
}

// KeyedOf returns the set that the running actor belongs to, also inside create. For a descendant of
// a keyed actor that is the latter's set, and if there is none it is nil. A is that set's type,
// and does not choose among sets.
func KeyedOf[A any](ctx context.Context) *Keyed[A] {
	for c := cellOf(ctx); c != nil; c = c.parent {
		if c.key != nil {
			return &Keyed[A]{c.key.shard.host.set, c.pool}
		}
	}
	return nil
}

// Idle closes and drops a keyed actor that has had no message for d, and has no deferred reply or
// unsaved change. By default a durable actor is dropped after 5 minutes, and any other never, since
// its state would be lost.
func Idle(d time.Duration) Option { return func(s *settings) { s.idle = &d } }

// shards returns the set's pool, which fails every call if k is not a set.
func (k *Keyed[A]) shards() *Pool[A] {
	switch {
	case k == nil || k.pool == nil && k.set == nil:
		return nil
	case k.pool != nil:
		return &Pool[A]{k.pool}
	}
	return &Pool[A]{k.set.current.Load().pool()}
}

// Key returns the key's Ref, without any I/O. The Ref can be sent and stored, and outlasts moves
// and restarts, with any number of shards. A key is 1 to 256 bytes of any text; for another, calls fail.
//
// A key has no end, so [Ref.Stop], [Ref.Wait] and [Watch] refuse it.
func (k *Keyed[A]) Key(key string) Ref[A] {
	switch {
	case k == nil || k.pool == nil && k.set == nil:
		return Ref[A]{}
	case len(key) < 1 || len(key) > longestKey:
		return Ref[A]{nowhere{rank: len(key), size: badKey}}
	}
	to := keyAddress{set: k.set, key: key, hash: record.Hash(key)}
	if k.set == nil {
		to.shard = k.pool.cells[entity.ShardOf(to.hash, k.pool.size)]
	}
	return Ref[A]{to}
}

// Stop hands this process's shards to the other hosts. Stored state stays, also after the last host.
func (k *Keyed[A]) Stop(ctx context.Context) error { return k.shards().Stop(ctx) }

// Wait is as [Pool.Wait].
func (k *Keyed[A]) Wait(ctx context.Context) error { return k.shards().Wait(ctx) }

// Check is as [Pool.Check]. It also fails while create has never succeeded in this process, and has
// failed for three keys in the last five minutes. Only a call to a key runs create.
func (k *Keyed[A]) Check(ctx context.Context) error { return k.shards().Check(ctx) }

// WaitHosts is as [Pool.WaitHosts].
func (k *Keyed[A]) WaitHosts(ctx context.Context, n int) error {
	if k != nil && k.set != nil && k.pool == nil {
		if _, err := k.set.recheck(ctx); err != nil {
			return fmt.Errorf("wait for the hosts of %s: %w", printable.Text(k.set.name), err)
		}
	}
	return k.shards().WaitHosts(ctx, n)
}

// Keys lists the keys that are active or have stored state, in no order and in bounded memory. It reads
// every record of a durable set. A key that comes or goes meanwhile may be left out. An error ends the list.
func (k *Keyed[A]) Keys(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		going := true
		each := func(key string) bool {
			going = yield(key, nil)
			return going
		}
		err := k.shards().check()
		if err == nil {
			err = k.storedKeys(ctx, each)
		}
		if errors.Is(err, keystore.ErrNoSet) {
			err = k.activeKeys(ctx, each)
		}
		if err != nil && going {
			yield("", fmt.Errorf("list keys: %w", err))
		}
	}
}

// storedKeys relies on every active key of a durable set having a record.
func (k *Keyed[A]) storedKeys(ctx context.Context, yield func(string) bool) error {
	if k.set == nil {
		return keystore.ErrNoSet
	}
	store := k.set.newStore()
	defer store.Close()
	for e, err := range store.Keys(ctx) {
		if err != nil {
			return err
		}
		if !e.Stateful {
			r := roundTrip(ctx, k.Key(e.Key).address(), request{kind: kindActive})
			if r.err != nil && !errors.Is(r.err, ErrNoPool) {
				return r.err
			}
			e.Stateful = len(r.body) > 0
		}
		if e.Stateful && !yield(e.Key) {
			break
		}
	}
	return nil
}

func (k *Keyed[A]) activeKeys(ctx context.Context, yield func(string) bool) error {
	if k.set != nil {
		if _, err := k.set.recheck(ctx); err != nil {
			return err
		}
	}
	for _, shard := range k.shards().shared.ranks {
		for after, more := "", true; more; {
			r := roundTrip(ctx, shard, request{kind: kindKeys, key: &keyHeader{key: after}})
			if r.err != nil {
				return r.err
			}
			in := wire.Read(r.body)
			for more = in.Bool(); in.Len() > 0; {
				if after = in.Text(); in.Err() != nil || !yield(after) {
					return in.Err()
				}
			}
		}
	}
	return nil
}
