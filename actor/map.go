package actor

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/actors/method"
	"github.com/troupe/troupe/internal/encoding/printable"
)

const (
	mapLead     = 64 // inputs a rank that Map may read ahead of its results
	mapAttempts = 3  // times that it runs an input whose hosts get lost
)

// Map gives each input to the next idle rank, and yields the results in the order of the inputs,
// each with its method's error. A rank that has ended is passed over. An input whose host is lost is
// run again elsewhere, three times in all at most.
//
// Inputs are read on the goroutine of the loop, at most 64 a rank ahead of the results. Leaving the
// loop cancels the calls that are running. If ctx ends first, its error is the last thing yielded.
func Map[A, M, R any](ctx context.Context, p *Pool[A], method func(A, context.Context, M) (R, error), inputs iter.Seq[M]) iter.Seq2[R, error] {
	return func(yield func(R, error) bool) {
		m, err := askable(method)
		if err = errors.Join(p.check(), err); err == nil && inputs == nil {
			err = errors.New("map: the inputs are nil")
		}
		if err != nil {
			var zero R
			yield(zero, err)
			return
		}
		newMapper(p.shared, m).run(ctx, inputs, yield)
	}
}

type mapper[A, M, R any] struct {
	pool    *pool
	method  *method.Typed[A, M, R]
	idle    chan int // ranks
	usable  atomic.Int64
	items   chan *mapItem[M, R]
	backlog []*mapItem[M, R] // read and not yet yielded, oldest first
}

type mapItem[M, R any] struct {
	input M
	done  chan struct{}
	reply R
	err   error
}

func newMapper[A, M, R any](p *pool, m *method.Typed[A, M, R]) *mapper[A, M, R] {
	const longestLead = 1 << 16 // a large pool needs no more to stay busy
	lead := max(min(mapLead*p.size, longestLead), 2*p.size)
	mp := &mapper[A, M, R]{pool: p, method: m, idle: make(chan int, p.size), items: make(chan *mapItem[M, R], lead)}
	for rank := range p.size {
		mp.idle <- rank
	}
	mp.usable.Store(int64(p.size))
	return mp
}

func (mp *mapper[A, M, R]) run(ctx context.Context, inputs iter.Seq[M], yield func(R, error) bool) {
	ctx, cancel := context.WithCancel(ctx)
	var callers sync.WaitGroup
	defer callers.Wait()
	defer close(mp.items)
	defer cancel()

	started := 0
	for input := range inputs {
		t := &mapItem[M, R]{input: input, done: make(chan struct{})}
		mp.backlog = append(mp.backlog, t)
		mp.items <- t
		if started < mp.pool.size {
			started++
			callers.Go(func() { mp.serve(ctx) })
		}
		if !mp.drain(ctx, cap(mp.items)-1, yield) {
			return
		}
	}
	mp.drain(ctx, 0, yield)
}

// drain yields the results that are ready, and waits for more until at most keep are outstanding.
func (mp *mapper[A, M, R]) drain(ctx context.Context, keep int, yield func(R, error) bool) bool {
	for len(mp.backlog) > 0 {
		t := mp.backlog[0]
		select {
		case <-t.done:
		default:
			if len(mp.backlog) <= keep && ctx.Err() == nil {
				return true
			}
			<-t.done // soon after ctx ends, at the latest
		}
		mp.backlog[0], mp.backlog = nil, mp.backlog[1:]
		// A host has its own timer for the deadline, whose error can come back before this one has fired.
		if deadline, ok := ctx.Deadline(); t.err != nil && ok && time.Until(deadline) <= 0 {
			<-ctx.Done()
		}
		if err := ctx.Err(); err != nil {
			var zero R
			yield(zero, fmt.Errorf("map %s over pool %s: %w (%w)", mp.method.Name, printable.Text(mp.pool.name), err, ErrOutcomeUnknown))
			return false
		}
		if !yield(t.reply, t.err) {
			return false
		}
	}
	return true
}

func (mp *mapper[A, M, R]) serve(ctx context.Context) {
	for t := range mp.items {
		t.reply, t.err = mp.call(ctx, t.input)
		close(t.done)
	}
}

func (mp *mapper[A, M, R]) call(ctx context.Context, input M) (R, error) {
	for attempts := 0; ; {
		rank := <-mp.idle // whoever holds one gives it back when ctx ends
		to := mp.pool.ranks[rank]
		reply, o := ask(ctx, to, mp.method, input).wait()
		// The last rank stays in use even if it has ended, to fail the inputs that are left.
		if o.status == notRun && errors.Is(o.err, ErrStopped) && mp.usable.Add(-1) > 0 {
			continue
		}
		mp.idle <- rank
		if attempts++; o.status != lost || attempts == mapAttempts {
			return reply, o.explain("ask", mp.method.Name, to)
		}
	}
}
