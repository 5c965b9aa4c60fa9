package ranks

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/internal/rt/rankctx"
)

// A Local is a variable of which each seat has its own, made when the seat first uses it.
//
// The value of a job's rank or of an actor is dropped when that ends or restarts. A [Registry]'s
// rank keeps its value for the next holder. The goroutines of one seat share its value without a
// lock, and all code outside any seat shares one more.
//
// The zero Local starts each seat with the zero T. A Local must not be copied after first use.
type Local[T any] struct {
	create  func() T
	outside lazy[T]
}

// NewLocal returns a Local whose values are made by create, on the goroutine that first needs each.
func NewLocal[T any](create func() T) *Local[T] { return &Local[T]{create: create} }

// Get returns the value of the calling goroutine's seat.
func (l *Local[T]) Get() *T { return l.in(rankctx.Current()) }

// Of returns the value of the seat that ctx belongs to. Use it in timers and shared workers.
func (l *Local[T]) Of(ctx context.Context) *T { return l.in(rankctx.Of(ctx)) }

func (l *Local[T]) in(s *rankctx.Seat) *T {
	if s == nil {
		return l.outside.get(l.create)
	}
	v, ok := s.Locals().Load(l)
	if !ok {
		v, _ = s.Locals().LoadOrStore(l, new(lazy[T]))
	}
	return v.(*lazy[T]).get(l.create)
}

// A lazy is a value that its first user makes. If create panics, the next user tries again.
type lazy[T any] struct {
	mu    sync.Mutex
	value atomic.Pointer[T]
}

func (z *lazy[T]) get(create func() T) *T {
	if v := z.value.Load(); v != nil {
		return v
	}
	z.mu.Lock()
	defer z.mu.Unlock()
	if z.value.Load() == nil {
		v := new(T)
		if create != nil {
			*v = create()
		}
		z.value.Store(v)
	}
	return z.value.Load()
}
