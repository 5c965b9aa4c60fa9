package actor

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
)

// A Parent supervises the actors that are spawned under it: a *[System], or the [Ref] of an actor
// in this process. An actor's children end when it stops or restarts.
type Parent interface {
	// parent returns the system, and the actor unless the parent is the system itself.
	parent() (*node, *cell, error)
}

func (s *System) parent() (*node, *cell, error) {
	if n := s.node(); n != nil {
		return n, nil, nil
	}
	return nil, nil, errNoParent
}

func (r Ref[A]) parent() (*node, *cell, error) {
	switch at := r.address().(type) {
	case *cell:
		return at.node, at, nil
	case namedRank:
		if c := at.view.host.Load().cell(at.rank); c != nil {
			return c.node, c, nil
		}
	case nowhere:
		return nil, nil, at.err()
	}
	return nil, nil, fmt.Errorf("the parent, %v, is not in this process: ask it to spawn the child", r)
}

var errNoParent = errors.New("there is no parent: give a System from Start, or a Ref")

// Spawn starts an actor, and returns once create has made its value. If create fails or panics, so
// does the spawn. ctx bounds the start only.
//
// create runs as the actor, with a context that ends with the actor's life. It runs again for each
// restart.
func Spawn[A any](ctx context.Context, parent Parent, create func(context.Context) (A, error), opts ...Option) (Ref[A], error) {
	k, err := newKind(ctx, parent, create, opts)
	if err == nil && k.name != nil {
		err = errors.New("only a pool can have a Name: use SpawnPool, with a size of 1")
	}
	if err != nil {
		return Ref[A]{}, fmt.Errorf("spawn %v: %w", reflect.TypeFor[A](), err)
	}
	born := &birth{spawner: ctx, done: k.node.signals.get()}
	c, err := k.spawn(born, 0)
	if err == nil {
		if err = born.wait(ctx); err != nil {
			c.kill(err)
		}
	}
	if err != nil {
		return Ref[A]{}, fmt.Errorf("spawn %v: %w", k.typ, err)
	}
	k.node.signals.put(born.done)
	return Ref[A]{c}, nil
}

// A kind is what the actors of one Spawn or SpawnPool have in common.
type kind struct {
	*settings
	node    *node
	parent  *cell   // nil under the system
	pool    *pool   // nil for a lone actor
	tenure  *tenure // nil but for a named pool's rank, which has a kind of its own
	typ     reflect.Type
	group   string
	creator creator
}

type creator interface {
	create(ctx context.Context) (any, error)
}

type createFunc[A any] func(context.Context) (A, error)

func (f createFunc[A]) create(ctx context.Context) (any, error) { return f(ctx) }

func newKind[A any](ctx context.Context, parent Parent, create createFunc[A], opts []Option) (k *kind, err error) {
	switch {
	case parent == nil:
		return nil, errNoParent
	case create == nil:
		return nil, errors.New("the create function is nil")
	}
	k = &kind{typ: reflect.TypeFor[A](), creator: create}
	k.group = strings.TrimPrefix(k.typ.String(), "*")
	if k.node, k.parent, err = parent.parent(); err != nil {
		return nil, err
	}
	if k.settings, err = configure(opts); err != nil {
		return nil, err
	}
	return k, ctx.Err()
}

// siblings returns the family that the kind's actors belong to.
func (k *kind) siblings() *family {
	if k.parent == nil {
		return &k.node.roots
	}
	return &k.parent.children
}

// spawn starts an actor. rank counts only in a pool.
func (k *kind) spawn(born *birth, rank int) (*cell, error) {
	n := k.node
	c := &cell{kind: k, id: n.lastID.Add(1), active: true}
	if c.work = c.run; k.tenure != nil {
		c.id = k.tenure.id
	}

	n.tree.Lock()
	if k.siblings().complete {
		n.tree.Unlock()
		if k.parent == nil {
			return nil, errShutdown
		}
		return nil, fmt.Errorf("its parent, %v: %w", k.parent.locate(), ErrStopped)
	}
	if k.pool == nil {
		rank = n.ranks.Take() + 1
	}
	c.rank = int32(rank)
	c.life = newLife(c, born)
	k.siblings().add(c)
	n.tree.Unlock()

	go c.work()
	return c, nil
}

// A birth is a run of create that has yet to return.
type birth struct {
	// These are set for an actor's first life only.
	spawner context.Context
	done    signal
	err     error
	failed  context.CancelCauseFunc // in a pool, hears of the error too
}

// wait may be called once.
func (b *birth) wait(ctx context.Context) error {
	if !b.done.await(ctx) {
		return ctx.Err()
	}
	return b.err
}

// A family is the living children of one parent. It is guarded by node.tree.
type family struct {
	youngest *cell
	complete bool // it takes no more, since the parent is ending
}

func (f *family) add(c *cell) {
	if c.older = f.youngest; c.older != nil {
		c.older.younger = c
	}
	f.youngest = c
}

func (f *family) remove(c *cell) {
	if c.older != nil {
		c.older.younger = c.younger
	}
	if c.younger != nil {
		c.younger.older = c.older
	} else {
		f.youngest = c.older
	}
	c.older, c.younger = nil, nil
}

// members lists a family, youngest first. With last, it takes no more after those.
func (n *node) members(f *family, last bool) (all []*cell) {
	n.tree.Lock()
	defer n.tree.Unlock()
	f.complete = f.complete || last
	for c := f.youngest; c != nil; c = c.older {
		all = append(all, c)
	}
	return all
}

// stopInTurn stops each actor once those before it have ended, but a pool's ranks all at once.
func stopInTurn(ctx context.Context, cells []*cell) error {
	for len(cells) > 0 {
		n := 1
		for n < len(cells) && cells[n].kind == cells[0].kind {
			n++
		}
		if err := cells[0].node.flush(ctx); err != nil {
			return err
		}
		for _, c := range cells[:n] {
			c.stop()
		}
		if err := awaitAll(ctx, cells[:n]); err != nil {
			return err
		}
		cells = cells[n:]
	}
	return nil
}

func awaitAll(ctx context.Context, cells []*cell) error {
	for _, c := range cells {
		if err := await(ctx, c.ended()); err != nil {
			return fmt.Errorf("%v has not ended: %w", c.locate(), err)
		}
	}
	return nil
}
