package actor

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"reflect"
	"sync/atomic"

	"github.com/troupe/troupe/internal/actors/placement"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/printable"
)

const largestPool = placement.MaxSize

// A Pool is a fixed number of actors of one type, addressed by rank. It is safe for concurrent use.
// A Pool does not travel in messages, but the Refs of its ranks do.
type Pool[A any] struct{ shared *pool }

// A pool is what the typed views of a Pool share.
type pool struct {
	node    *node
	name    string
	size    int
	ranks   []address // the way to each rank
	next    atomic.Uint64
	client  *poolClient   // nil unless it has a Name
	spawned chan struct{} // closed once ranks is complete, which may be after the first create has begun

	// Only for a pool without one.
	cells      []*actorCell
	ended      []*actorCell // guarded by node.tree
	alive      atomic.Int64 // cells that have not ended, and one more while they are being spawned
	groupCalls groupCallQueue
	grace      grace // of Stop
}

// SpawnPool starts size actors, with the ranks 0 to size-1, and returns once create has made them
// all. They are created at the same time. If one fails, the others are ended. The options apply to
// each rank, and ctx bounds the start only. With [Name], other processes may host some of the ranks.
func SpawnPool[A any](ctx context.Context, parent Parent, size int, create func(context.Context) (A, error), opts ...Option) (*Pool[A], error) {
	spec, err := newSpawnSpec(ctx, parent, create, opts)
	if err == nil && (size < 1 || size > largestPool) {
		err = fmt.Errorf("its size is %d, and must be from 1 to %d", size, largestPool)
	}
	if err == nil && spec.name != nil {
		err = spec.hostPool(ctx, size)
	} else if err == nil {
		err = spec.spawnPool(ctx, size)
	}
	if err != nil {
		return nil, fmt.Errorf("spawn a pool of %v: %w", reflect.TypeFor[A](), err)
	}
	return &Pool[A]{spec.pool}, nil
}

func (spec *spawnSpec) spawnPool(ctx context.Context, size int) error {
	number := spec.node.lastPool.Add(1)
	spec.group = fmt.Sprintf("%s#%d", spec.group, number)
	p := &pool{node: spec.node, name: spec.group, size: size, spawned: make(chan struct{})}
	spec.pool = p
	p.groupCalls.open(spec.node, fmt.Sprintf("pool%d", number))
	p.alive.Store(1)
	defer p.rankEnded()

	// The first failure stops the waiting for the others, whose create may be waiting for it.
	starting, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	creations := make([]*creation, 0, size)
	for rank := 0; rank < size && starting.Err() == nil; rank++ {
		p.alive.Add(1)
		creating := &creation{spawner: ctx, done: make(signal, 1), failed: giveUp}
		c, err := spec.spawn(creating, rank)
		if err != nil {
			p.rankEnded()
			giveUp(err)
			break
		}
		p.cells, p.ranks, creations = append(p.cells, c), append(p.ranks, c), append(creations, creating)
	}
	for len(p.ranks) < size { // for a create that has the pool, and is about to be cancelled
		p.ranks = append(p.ranks, nowhere{})
	}
	close(p.spawned)
	complete := len(creations) == size
	for _, creating := range creations {
		complete = complete && creating.wait(starting) == nil
	}
	if complete {
		return nil
	}
	err := context.Cause(starting)
	for _, c := range p.cells {
		c.kill(err)
	}
	_ = awaitAll(ctx, p.cells) // they end by themselves if ctx does first
	return err
}

func (p *pool) rankEnded() {
	if p.alive.Add(-1) == 0 {
		p.groupCalls.close()
	}
}

// PoolOf returns the pool that the running actor belongs to, also inside create. For a descendant of a
// rank that is the rank's pool, and if there is none it is nil. A is not checked until a call is made.
func PoolOf[A any](ctx context.Context) *Pool[A] {
	for c := cellOf(ctx); c != nil; c = c.parent {
		if c.pool != nil {
			<-c.pool.spawned
			return &Pool[A]{c.pool}
		}
	}
	return nil
}

// PoolAs views a pool through an interface that its actors' type satisfies.
func PoolAs[I, A any](p *Pool[A]) (*Pool[I], error) {
	if err := errors.Join(p.check(), satisfies[I, A]()); err != nil {
		return nil, err
	}
	return &Pool[I]{p.shared}, nil
}

func (p *Pool[A]) check() error {
	if p == nil || p.shared == nil {
		return fmt.Errorf("%w: get one from SpawnPool or LookupPool", ErrNoPool)
	}
	return nil
}

// Size returns the number of ranks.
func (p *Pool[A]) Size() int { return p.shared.size }

// Rank returns the actor of a rank. If the pool has no such rank, calls on the Ref fail and say so.
func (p *Pool[A]) Rank(rank int) Ref[A] {
	if rank < 0 || rank >= p.Size() {
		return Ref[A]{nowhere{rank, p.Size()}}
	}
	return Ref[A]{p.shared.ranks[rank]}
}

// ByKey returns the actor that a key belongs to. Its rank is the key's CRC-32 (IEEE) modulo Size,
// which programs in other languages can compute too.
func (p *Pool[A]) ByKey(key string) Ref[A] {
	return p.Rank(int(crc32.ChecksumIEEE([]byte(key)) % uint32(p.Size())))
}

// Next returns the ranks in turn, starting with 0.
func (p *Pool[A]) Next() Ref[A] { return p.Rank(int((p.shared.next.Add(1) - 1) % uint64(p.Size()))) }

// Stop stops the ranks that this process runs, as [Ref.Stop] does, and waits until they have ended.
// It does not wait when one of them, or a descendant, calls it.
//
// A named pool's ranks go to its other hosts, and this process can still call them. If ctx ends
// first, the handover goes on. The pool ceases to exist when its last host has stopped.
func (p *Pool[A]) Stop(ctx context.Context) error {
	if err := p.check(); err != nil {
		return err
	}
	if err := p.shared.stop(ctx); err != nil {
		return fmt.Errorf("stop pool %s: %w", printable.Text(p.shared.name), err)
	}
	return nil
}

func (p *pool) stop(ctx context.Context) error {
	if p.client != nil {
		return p.client.stop(ctx)
	}
	if err := p.node.flush(ctx); err != nil {
		return err
	}
	p.grace.fit(ctx)
	inside := p.contains(cellOf(ctx)) || p.contains(caller(ctx))
	for _, c := range p.cells {
		c.stop()
		inside = inside || isWaiting(ctx, c.identity())
	}
	if inside {
		return nil
	}
	return awaitAll(ctx, p.cells)
}

// contains reports whether c is one of the pool's ranks or descends from one.
func (p *pool) contains(c *actorCell) bool {
	for c != nil && c.pool != p {
		c = c.parent
	}
	return c != nil
}

// TellAll tells every rank, in rank order. If some fail it still tells the others, and the error
// names the ranks. In one process they all get the same msg, and so must not change what it points to.
func TellAll[A, M any](ctx context.Context, p *Pool[A], method func(A, context.Context, M) error, msg M) error {
	m, err := told(method)
	if err = errors.Join(p.check(), err); err != nil {
		return err
	}
	var failed rankErrors
	for rank, to := range p.shared.ranks {
		failed.addCall(rank, to, "tell", m.Name, tell(ctx, to, m, msg))
	}
	return failed.err()
}

// AskAll asks every rank at once, and returns the replies in rank order. If some fail it returns the
// others' replies too, with an error that names the ranks and wraps each one's as a topology.RankError.
func AskAll[A, M, R any](ctx context.Context, p *Pool[A], method func(A, context.Context, M) (R, error), msg M) ([]R, error) {
	m, err := askable(method)
	if err = errors.Join(p.check(), err); err != nil {
		return nil, err
	}
	calls := make([]pending[R], p.Size())
	for rank, to := range p.shared.ranks {
		calls[rank] = ask(ctx, to, m, msg)
	}
	replies, failed := collect(p.shared, m.Name, calls)
	return replies, failed.err()
}

func collect[R any](p *pool, method string, calls []pending[R]) (replies []R, failed rankErrors) {
	replies = make([]R, len(calls))
	for rank, call := range calls {
		var o outcome
		replies[rank], o = call.wait()
		failed.addCall(rank, p.ranks[rank], "ask", method, o)
	}
	return replies, failed
}

// rankErrors is the error of a call to all ranks of a pool.
type rankErrors struct {
	ranks []int
	errs  []error // each a *fault.RankError; the text shows the first
}

func (e *rankErrors) add(rank int, at address, err error) {
	if err != nil {
		e.ranks = append(e.ranks, rank)
		e.errs = append(e.errs, &fault.RankError{Rank: rank, Node: at.locate().node.Name, Err: err})
	}
}

// addCall names only the pool in a call's error, since the RankError has the rank and its node.
func (e *rankErrors) addCall(rank int, at address, verb, method string, o outcome) {
	e.add(rank, at, o.explainWith(func(l location) string { return printable.Text(l.group) }, verb, method, at))
}

// putFirst puts the error of a rank first, as the cause of the others.
func (e *rankErrors) putFirst(rank int) {
	for i, failed := range e.ranks {
		if failed == rank {
			e.errs[0], e.errs[i] = e.errs[i], e.errs[0]
		}
	}
}

func (e *rankErrors) err() error {
	switch len(e.errs) {
	case 0:
		return nil
	case 1:
		return e.errs[0]
	}
	return fault.Also(fmt.Errorf("%s failed: %w", fault.Ranks(e.ranks), e.errs[0]), e.errs[1:]...)
}
