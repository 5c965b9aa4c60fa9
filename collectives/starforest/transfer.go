package starforest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/mpi/comm"
)

// A payload holds the values that one end sends. It has bytes, since ranks may call one type by
// different names.
type payload struct {
	data   []byte
	pieces []piece // where in data the values are; nil if data has just those, in order
}

// A transfer is one rank's part in the exchanges of one type. It is kept, with its buffers, so that
// exchanges of plain values need not allocate.
type transfer[T any] struct {
	forest  *Forest
	packed  *codec.Type       // of []T, if T is not plain
	size    int               // of T, if it is
	replace collectives.Op[T] // made once, since a generic function's value is allocated

	call comm.Call
	from role
	dst  []T
	op   collectives.Op[T]

	// Where these are set, fold also keeps what it finds in dst, or else only gathers what comes.
	fetching bool
	gathered [][]T

	perLink []T   // a value for each link of the root side, end by end
	taken   []int // by root, how many of those are its own
	outbox  []T   // values that had to be packed
	decoded [][]T // by end
	acc, in []T   // a batch of each
}

var errBusy = errors.New("another call is under way on this forest: give each goroutine a forest of its own")

// begin starts a call. Unless it fails, the caller must finish it.
func begin[T any](f *Forest, kind string) (*transfer[T], error) {
	if f.isNil() {
		return nil, fmt.Errorf("%s: %w", kind, errNoForest)
	}
	if f.busy.Swap(true) {
		err := fmt.Errorf("rank %d: %w", f.comm.Rank(), errBusy)
		f.comm.Break(err)
		return nil, f.comm.Fail(kind, err)
	}
	typ := codec.Of[T]()
	t, ok := f.transfers[typ].(*transfer[T])
	if !ok {
		t = newTransfer[T](f, typ)
	}
	t.call.Kind, t.call.Problem = kind, typ.Err
	if t.packed != nil {
		t.object(t.packed.Err)
	}
	return t, nil
}

func newTransfer[T any](f *Forest, typ *codec.Type) *transfer[T] {
	t := &transfer[T]{forest: f, replace: collectives.Replace[T]}
	t.call = comm.Call{Type: typ, Length: comm.AnyLength, Planned: true}
	if typ.Form == codec.Plain {
		t.size = typ.Size
	} else {
		t.packed = codec.Of[[]T]()
	}
	batch := min(f.proc.batch, max(f.sides[asRoot].widest, f.sides[asLeaf].widest))
	t.acc, t.in = make([]T, batch), make([]T, batch)
	if f.transfers == nil {
		f.transfers = map[*codec.Type]any{}
	}
	f.transfers[typ] = t
	return t
}

// finish lets go of the caller's memory.
func (t *transfer[T]) finish() {
	t.dst, t.op, t.fetching, t.gathered = nil, nil, false, nil
	if t.packed != nil {
		t.perLink, t.outbox, t.decoded = nil, nil, nil
		clear(t.acc)
		clear(t.in)
	}
	t.forest.busy.Store(false)
}

// object records the first thing that is wrong with the arguments.
func (t *transfer[T]) object(problem error) {
	if t.call.Problem == nil {
		t.call.Problem = problem
	}
}

// run folds what the ends in one role have in src into the other ends' dst. With byLink, src has a
// value for each link, end by end, and not for each index.
func (t *transfer[T]) run(ctx context.Context, from role, src []T, byLink bool) error {
	f := t.forest
	if t.from = from; t.call.Problem == nil {
		t.object(t.offer(src, byLink))
	}
	if f.comm.Timed() {
		t.carry()
	}
	err := f.comm.Collect(ctx, &t.call, nil, t, func(r *comm.Round) error { return f.proc.exchange(r, from, t.size) })
	for as := range f.sides {
		for i := range f.sides[as].ends {
			if e := &f.sides[as].ends[i]; e.payload.data != nil {
				e.payload = payload{}
			}
		}
	}
	return err
}

// carry tells the job's profile what is offered.
func (t *transfer[T]) carry() {
	c, ends := t.forest.comm, t.forest.sides[t.from].ends
	for i := range ends {
		bytes := len(ends[i].payload.data)
		if t.packed == nil {
			bytes = ends[i].links * t.size
		}
		c.Carry(c.Rank(), ends[i].rank, bytes)
	}
}

// offer makes the payloads. It copies plain values only if they are scattered and bound for another
// process, or if they could be overwritten before they are read.
func (t *transfer[T]) offer(src []T, byLink bool) error {
	s := &t.forest.sides[t.from]
	if err := t.forest.comm.CheckSize(s.widest * t.size); err != nil {
		return err
	}
	exposed := !byLink && t.dst != nil && codec.Overlap(within(src, s), within(t.dst, &t.forest.sides[t.from.other()]))
	t.outbox = t.outbox[:0]
	for i := range s.ends {
		var values []T
		e := &s.ends[i]
		direct := e.twin != nil && t.packed == nil // its twin reads src
		switch {
		case byLink:
			values, src = src[:e.links], src[e.links:]
		case direct && !exposed:
			e.payload = payload{codec.Bytes(src), e.pieces}
			continue
		case !direct && len(e.pieces) == 1 && e.pieces[0].list == nil:
			values = load(src, e.pieces[0], nil)
		default:
			used := len(t.outbox)
			t.outbox = slices.Grow(t.outbox, e.links)[:used+e.links]
			values = t.outbox[used:]
			pack(src, e.pieces, values)
		}
		if t.packed == nil {
			e.payload = payload{data: codec.Bytes(values)}
		} else if err := t.encode(e, values); err != nil {
			return fmt.Errorf("its values for rank %d: %w", e.rank, err)
		}
	}
	return nil
}

func (t *transfer[T]) encode(e *end, values []T) error {
	data, err := codec.AppendWithin(nil, values, t.forest.comm.MaxMessage())
	e.payload = payload{data: data}
	return err
}

// within returns the stretch of values that has a side's links.
func within[T any](values []T, s *side) []T { return values[s.lo:s.hi] }

func address[T any](p *T) uintptr { return uintptr(unsafe.Pointer(p)) }

// incoming returns the payload that is for a receiving end.
func (e *end) incoming() *payload {
	if e.twin != nil {
		return &e.twin.payload
	}
	return &e.payload
}

func (t *transfer[T]) decode() error {
	ends := t.forest.sides[t.from.other()].ends
	t.decoded = make([][]T, len(ends))
	for i := range ends {
		if err := codec.Unmarshal(ends[i].incoming().data, &t.decoded[i]); err != nil {
			return fmt.Errorf("rank %d: the values of rank %d: %w", t.forest.comm.Rank(), ends[i].rank, err)
		}
		if len(t.decoded[i]) != ends[i].links {
			return comm.ErrGarbled
		}
	}
	return nil
}

// fold takes in all that has come for this rank, in order of sender.
func (t *transfer[T]) fold() {
	ends := t.forest.sides[t.from.other()].ends
	for i := range ends {
		e := &ends[i]
		r := reader[T]{current: piece{count: e.links}}
		if t.packed != nil {
			r.values = t.decoded[i]
		} else if in := e.incoming(); in.pieces != nil {
			r = reader[T]{values: codec.View[T](in.data), rest: in.pieces}
		} else {
			r.values = codec.View[T](in.data)
		}
		for _, p := range e.pieces {
			for p.count > 0 {
				in := r.next(p.count, t.in)
				t.apply(p.take(len(in)), in)
			}
		}
	}
}

func (t *transfer[T]) apply(p piece, in []T) {
	if t.gathered != nil {
		for k, v := range in {
			t.gathered[p.at(k)] = append(t.gathered[p.at(k)], v)
		}
		return
	}
	acc := load(t.dst, p, t.acc)
	if t.fetching {
		t.fetch(acc)
	}
	t.op(acc, in)
	store(t.dst, p, acc)
}

// fetch keeps values that the Op is about to change, perhaps through the pointers in them. If they
// cannot be copied, that is the problem of the exchange that would return them.
func (t *transfer[T]) fetch(values []T) {
	if t.packed != nil {
		var err error
		values, err = deepCopy(values)
		t.object(err)
	}
	t.perLink = append(t.perLink, values...)
}

func deepCopy[T any](values []T) (copied []T, err error) {
	data, err := codec.Append(nil, values)
	if err == nil {
		err = codec.Unmarshal(data, &copied)
	}
	return copied, err
}
