package window

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/topology"
)

// Errors are returned wrapped; test for them with [errors.Is].
var (
	// ErrRange means that an access named a rank or an element that does not exist.
	ErrRange = fault.OutOfRange.New("out of range")
	// ErrClosed means that the window was used after [Window.Close].
	ErrClosed = fault.WindowClosed.New("window closed")
)

// A Window is one rank's handle on the memory that the ranks of a communicator expose.
//
// It belongs to one goroutine at a time, except that any may call [Window.Len], [FetchAndOp] and
// [CompareAndSwap]. When the rank returns, it must not belong to a goroutine that goes on.
type Window[T any] struct {
	queue  queue[T]
	places []place // the process's, one step nearer for Get
	closed atomic.Bool

	c     *comm.Comm // the window's own
	proc  *procShare[T]
	local []T

	parked map[int]*queue[T] // by target: what Flush has found to be for other ranks
	faults map[int]error     // by target, or anyRank: the first bad access
	locks  map[int]Mode      // by target: those held

	stagedGets []stagedGet[T]
	stage      []T          // memory for stagedGets
	batches    []fenceBatch // by process
	procs      []int        // those that have a fenceBatch in this fence
}

// New exposes local, of any length, to the ranks of c. It is collective. The window holds on to
// local until [Window.Close] or the end of the job. Writes that are still queued when their rank
// returns never take effect, and the job logs a warning.
//
// T is any type that can be sent. Values that hold pointers, slices or maps are copied deeply, in
// one process as between two.
//
// The window has a communicator of its own. So its calls may overlap with other calls on c, its
// failure leaves c usable, and revoking c reaches it.
func New[T any](ctx context.Context, c *topology.Comm, local []T) (*Window[T], error) {
	parent := (*comm.Comm)(c)
	call := &comm.Call{Kind: "newwindow", Type: codec.Of[T](), Length: comm.OneValue}
	values, err := elementsOf[T](parent.MaxMessage())
	if call.Problem = err; err == nil {
		call.Problem = parent.CheckSize(values.size)
	}
	own, err := parent.Private(ctx, call, "window")
	if err != nil {
		return nil, err
	}
	w := &Window[T]{c: own, local: local}
	if err := own.Collect(ctx, call, nil, w, func(r *comm.Round) error { return open(r, values) }); err != nil {
		w.detach()
		return nil, err
	}
	own.Audit(comm.Backlog{Warning: lostWrites, Left: w.backlog})
	return w, nil
}

const lostWrites = "troupe: writes to a window were lost, since ranks returned with them still queued; call Fence, Flush, Unlock or Close first"

// backlog counts the queued writes, and takes a bad access that no call has reported.
func (w *Window[T]) backlog() (writes int, bad error) {
	w.unpark()
	w.eachWrite(func(int, []byte) { writes++ })
	return writes, w.takeAnyFault()
}

// open makes the process's share of a window, and learns how much each rank exposes.
func open[T any](r *comm.Round, values *elements[T]) error {
	s := newProcShare(r, values)
	var lengths []byte
	for pos, w := range s.windows {
		s.segments[pos].memory = w.local
		w.proc, w.places = s, s.places
		lengths = wire.AppendInt(lengths, len(w.local))
	}
	s.port = r.Serve(s)
	s.port.Watch(s.dropDeparted)

	items, err := r.Open([]comm.Item{{From: r.Ranks()[0], To: comm.Everyone, Data: lengths}}, nil)
	if err != nil {
		return err
	}
	if len(items) != r.Procs() {
		return comm.ErrGarbled
	}
	for _, item := range items {
		in := wire.Read(item.Data)
		for _, rank := range r.RanksAt(r.ProcOf(item.From)) {
			s.places[rank].length = in.Int()
		}
		if err := in.Err(); err != nil {
			return err
		}
	}
	return nil
}

// Len returns the number of elements that rank exposes, or 0 if there is no such rank.
func (w *Window[T]) Len(rank int) int {
	if !w.isRank(rank) {
		return 0
	}
	return w.places[rank].length
}

func (w *Window[T]) isRank(rank int) bool { return uint(rank) < uint(len(w.places)) }

// Close unlocks what this rank has locked, and completes what is queued as [Window.Fence] does. It
// is collective. Once it returns, even with an error, no rank touches local, and every call on w
// fails with [ErrClosed].
func (w *Window[T]) Close(ctx context.Context) error {
	if w.closed.Load() {
		return w.failClosed("close")
	}
	var errs []error
	for _, rank := range slices.Sorted(maps.Keys(w.locks)) {
		errs = append(errs, w.Unlock(ctx, rank))
	}
	errs = append(errs, w.fence(ctx, "close"))
	w.detach()
	return errors.Join(errs...)
}

// detach takes the rank's memory out of the window. By now the window is closing on all ranks or is
// revoked, so nobody waits for the process any more.
func (w *Window[T]) detach() {
	w.closed.Store(true)
	if s := w.proc; s != nil {
		s.segmentOf(w.c.Rank()).close()
		s.port.Close()
	}
	w.c.Free()
	w.queue, w.local, w.stagedGets, w.stage, w.batches = queue[T]{}, nil, nil, nil, nil
}

// failClosed returns the error of a collective call after Close, which tells of any access since.
func (w *Window[T]) failClosed(call string) error {
	err := w.takeAnyFault()
	if err == nil {
		err = fmt.Errorf("rank %d: %w", w.c.Rank(), ErrClosed)
	}
	return w.c.Fail(call, err)
}
