// Package rankctx records who is running: which rank of which group.
//
// A context carries its seat exactly. A goroutine carries one in its profiler labels, which its
// children inherit and its code may overwrite. That serves package ranks, and the few calls that take
// no context: see [Home].
//
// Reading labels takes a go:linkname. The build tag nolinkname does without: see nolinkname.go.
package rankctx

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"unsafe"
)

// A Seat is one rank of a group, with the values that are local to it.
// Every idle actor has one, so it is kept small.
type Seat struct {
	group      string
	rank, size int32
	labels     unsafe.Pointer           // what a goroutine in this seat has as its profiler labels
	locals     atomic.Pointer[sync.Map] // made on first use
	home       atomic.Pointer[context.Context]
	closed     atomic.Bool
	digits     [12]byte // the text of the rank label, whose address identifies the seat
}

// New returns a seat, which stays in memory until it is closed.
func New(group string, rank, size int) *Seat {
	s := new(Seat)
	s.Open(group, rank, size)
	return s
}

// Open is New for a zero Seat that is part of something else.
func (s *Seat) Open(group string, rank, size int) {
	s.group, s.rank, s.size = group, int32(rank), int32(size)
	n := len(strconv.AppendInt(s.digits[:0], int64(rank), 10))
	s.labels = newLabels(group, unsafe.String(&s.digits[0], n))
	register(s)
}

// Group returns the name of the seat's group.
func (s *Seat) Group() string { return s.group }

// Rank returns the seat's place in its group.
func (s *Seat) Rank() int { return int(s.rank) }

// Size returns the number of seats in the group, or 0 if it has no fixed number.
func (s *Seat) Size() int { return int(s.size) }

// Close drops the seat's local values. Goroutines that still carry its labels then have no seat.
func (s *Seat) Close() {
	s.closed.Store(true)
	unregister(s)
	s.locals.Store(nil)
}

type seatKey struct{}

// Of returns the seat that ctx belongs to, or nil.
func Of(ctx context.Context) *Seat {
	s, _ := ctx.Value(seatKey{}).(*Seat)
	return s
}

// Value answers the context keys that make a context belong to s, and returns nil for all others.
// It lets a type that implements context.Context belong to a seat without Run.
func (s *Seat) Value(key any) any {
	switch key {
	case seatKey{}:
		return s
	case labelKey:
		return typedLabels(s.labels)
	}
	return nil
}

type attached struct {
	context.Context
	seat *Seat
}

func (c *attached) Value(key any) any {
	if v := c.seat.Value(key); v != nil {
		return v
	}
	return c.Context.Value(key)
}

// Run calls f in the seat, with a copy of ctx that belongs to it. Afterwards the goroutine is where
// it was before.
func (s *Seat) Run(ctx context.Context, f func(context.Context)) {
	var inner context.Context = &attached{ctx, s}
	if s.home.CompareAndSwap(nil, &inner) {
		defer s.home.Store(nil)
	}
	s.runIn(ctx, func() { f(inner) })
}

// SetHome records the context of whoever holds the seat for good. Run does so for its duration.
func (s *Seat) SetHome(ctx *context.Context) { s.home.Store(ctx) }

// Home returns the context of the calling goroutine's seat, or an empty one. It is a hint for code
// that is given no context, and works in every build.
func Home() context.Context {
	if s := Taken(); s != nil {
		if ctx := s.home.Load(); ctx != nil {
			return *ctx
		}
	}
	return context.Background()
}

// Locals returns the table of the values that are local to the seat.
func (s *Seat) Locals() *sync.Map {
	for {
		if locals := s.locals.Load(); locals != nil {
			return locals
		}
		s.locals.CompareAndSwap(nil, new(sync.Map))
	}
}
