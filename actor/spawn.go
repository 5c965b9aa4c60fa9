package actor

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/troupe/troupe/internal/actors/method"
)

// A Parent supervises the actors that are spawned under it: a *[System], or the [Ref] of an actor
// in this process. An actor's children end when it stops or restarts.
type Parent interface {
	// parent returns the system, and the actor unless the parent is the system itself.
	parent() (*node, *actorCell, error)
}

func (s *System) parent() (*node, *actorCell, error) {
	if n := s.node(); n != nil {
		return n, nil, nil
	}
	return nil, nil, errNoParent
}

func (r Ref[A]) parent() (*node, *actorCell, error) {
	switch at := r.address().(type) {
	case *actorCell:
		return at.node, at, nil
	case namedRank:
		if c := at.cell(); c != nil {
			return c.node, c, nil
		}
	case keyAddress:
		if s := at.local(); s != nil {
			if a := s.find(at.key); a != nil {
				return a.cell.node, a.cell, nil
			}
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
	spec, err := newSpawnSpec(ctx, parent, create, opts)
	if err == nil && spec.name != nil {
		err = errors.New("only a pool can have a Name: use SpawnPool, with a size of 1")
	}
	if err != nil {
		return Ref[A]{}, fmt.Errorf("spawn %v: %w", reflect.TypeFor[A](), err)
	}
	creating := &creation{spawner: ctx, done: spec.node.signals.get()}
	c, err := spec.spawn(creating, 0)
	if err == nil {
		if err = creating.wait(ctx); err != nil {
			c.kill(err)
		}
	}
	if err != nil {
		return Ref[A]{}, fmt.Errorf("spawn %v: %w", spec.typ, err)
	}
	spec.node.signals.put(creating.done)
	return Ref[A]{c}, nil
}

// A spawnSpec is what the actors of one Spawn or SpawnPool have in common.
type spawnSpec struct {
	*settings
	node       *node
	parent     *actorCell  // nil under the system
	pool       *pool       // nil for a lone actor
	assignment *assignment // nil but for a named pool's rank, which has a spec of its own
	key        *activation // nil but for a keyed actor, which has one too
	typ        reflect.Type
	group      string
	creator    creator
}

type creator interface {
	create(ctx context.Context) (any, error)
}

type createFunc[A any] func(context.Context) (A, error)

func (f createFunc[A]) create(ctx context.Context) (any, error) { return f(ctx) }

func newSpawnSpec[A any](ctx context.Context, parent Parent, create createFunc[A], opts []Option) (spec *spawnSpec, err error) {
	switch {
	case parent == nil:
		return nil, errNoParent
	case create == nil:
		return nil, errors.New("the create function is nil")
	}
	method.Prepare[A]()
	spec = &spawnSpec{typ: reflect.TypeFor[A](), creator: create}
	spec.group = strings.TrimPrefix(spec.typ.String(), "*")
	if spec.node, spec.parent, err = parent.parent(); err != nil {
		return nil, err
	}
	if spec.settings, err = configure(opts); err != nil {
		return nil, err
	}
	if err := spec.nameExposed(spec.typ); err != nil {
		return nil, err
	}
	return spec, ctx.Err()
}

// siblings returns the list that the spec's actors belong to.
func (spec *spawnSpec) siblings() *childList {
	if spec.parent == nil {
		return &spec.node.roots
	}
	return &spec.parent.children
}

// spawn starts an actor. rank counts only in a pool.
func (spec *spawnSpec) spawn(creating *creation, rank int) (*actorCell, error) {
	n := spec.node
	c := &actorCell{spawnSpec: spec, id: n.lastID.Add(1), active: true}
	if c.work = c.run; spec.assignment != nil {
		c.id = spec.assignment.id
	} else if a := spec.key; a != nil {
		c.id, a.cell = keyID(spec.parent.id, a.key), c
	}

	n.tree.Lock()
	if spec.siblings().closed {
		n.tree.Unlock()
		if spec.parent == nil {
			return nil, errShutdown
		}
		return nil, fmt.Errorf("its parent, %v: %w", spec.parent.locate(), ErrStopped)
	}
	if spec.pool == nil {
		rank = n.ranks.Take() + 1
	}
	c.rank = int32(rank)
	c.incarnation = newIncarnation(c, creating)
	spec.siblings().add(c)
	n.tree.Unlock()

	go c.work()
	return c, nil
}

// A creation is a run of create that has yet to return.
type creation struct {
	// These are set for an actor's first incarnation only.
	spawner context.Context
	done    signal
	err     error
	failed  context.CancelCauseFunc // in a pool, hears of the error too
}

// wait may be called once.
func (b *creation) wait(ctx context.Context) error {
	if !b.done.await(ctx) {
		return ctx.Err()
	}
	return b.err
}

// A childList is the living children of one parent. It is guarded by node.tree.
type childList struct {
	youngest *actorCell
	closed   bool // it takes no more, since the parent is ending
}

func (f *childList) add(c *actorCell) {
	if c.older = f.youngest; c.older != nil {
		c.older.younger = c
	}
	f.youngest = c
}

func (f *childList) remove(c *actorCell) {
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

// childrenIn returns a list's actors, youngest first. With last, it takes no more after those.
func (n *node) childrenIn(f *childList, last bool) (all []*actorCell) {
	n.tree.Lock()
	defer n.tree.Unlock()
	f.closed = f.closed || last
	for c := f.youngest; c != nil; c = c.older {
		all = append(all, c)
	}
	return all
}

// stopInOrder stops each actor once those before it have ended, but a pool's ranks all at once.
func stopInOrder(ctx context.Context, cells []*actorCell) error {
	for len(cells) > 0 {
		n := 1
		for n < len(cells) && cells[n].spawnSpec == cells[0].spawnSpec {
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

func awaitAll(ctx context.Context, cells []*actorCell) error {
	for _, c := range cells {
		if err := await(ctx, c.ended()); err != nil {
			return fmt.Errorf("%v has not ended: %w", c.locate(), err)
		}
	}
	return nil
}
