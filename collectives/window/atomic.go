package window

import (
	"context"
	"fmt"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/mpi/comm"
)

// FetchAndOp combines v with the element at offset of rank's memory, and returns the value that was
// there. Adding 0 reads an element.
//
// It is atomic, takes effect at once, ahead of any queued access, and needs no lock. While others may
// call it, an owner uses it on its own memory too. If it is cancelled while it waits, it may still
// take effect.
func FetchAndOp[T collectives.Number](ctx context.Context, w *Window[T], v T, rank, offset int, op Op) (T, error) {
	return w.atomically(ctx, askFetch, span{rank, offset, 1}, op, [2]T{v})
}

// CompareAndSwap stores v at offset of rank's memory if the element there equals expected, and
// returns the value that was there. It is atomic, as [FetchAndOp] is.
//
// It compares with ==, so a NaN equals nothing. A T that holds a pointer or an interface is refused,
// since a copy of it need not equal the original.
func CompareAndSwap[T comparable](ctx context.Context, w *Window[T], expected, v T, rank, offset int) (T, error) {
	return w.atomically(ctx, askSwap, span{rank, offset, 1}, Replace, [2]T{v, expected})
}

// atomically makes an atomic call, whose operands are the incoming value and the expected one.
func (w *Window[T]) atomically(ctx context.Context, kind requestKind, at span, op Op, operands [2]T) (T, error) {
	old, err := w.update(ctx, kind, at, op, operands[:])
	if err != nil {
		var zero T
		return zero, w.c.Fail(kind.String(), fmt.Errorf("rank %d: %v: %w", w.c.Rank(), at, err))
	}
	return old, nil
}

func (w *Window[T]) update(ctx context.Context, kind requestKind, at span, op Op, operands []T) (old T, err error) {
	s := w.proc
	if err = w.check(at); err != nil {
		return old, comm.WithLine(err)
	}
	if err = s.values.checkAtomic(kind, op); err != nil {
		return old, comm.WithLine(err)
	}
	if err = w.c.Ready(ctx); err != nil {
		return old, err
	}
	var result [1]T
	began := w.c.Begin()
	if seg := s.enter(at.rank); seg != nil {
		if began != 0 {
			defer w.c.TimeAccess(began, at.rank, nil)
		}
		defer seg.mu.Unlock()
		own := seg.room(len(operands))
		if err = s.values.copy(own, operands); err == nil {
			err = s.update(seg.memory[at.offset:][:1], kind, op, own, result[:])
		}
		return result[0], err
	}

	q := request{kind: kind, target: at.rank, code: int(op), reads: at.append(nil)}
	if q.writes, err = s.values.append(nil, operands); err != nil {
		return old, err
	}
	value, err := w.ask(ctx, q)
	if err == nil {
		in := wire.Read(value)
		err = s.values.read(&in, result[:])
	}
	return result[0], err
}

func (e *elements[T]) checkAtomic(kind requestKind, op Op) error {
	if kind == askSwap && !e.swappable {
		return fmt.Errorf("%s holds a pointer or an interface, which == cannot compare between ranks: "+
			"use numbers, bools and strings, or Get and Put under a Lock", e.name)
	}
	return e.checkOp(op)
}

// update changes one element, and leaves a copy of what it was in old. The caller holds its mutex.
func (s *procShare[T]) update(element []T, kind requestKind, op Op, operands, old []T) error {
	if err := s.values.copy(old, element); err != nil {
		return err
	}
	// The copy is what is compared: it is all that the caller can ever see of the element.
	if kind == askFetch || any(old[0]) == any(operands[1]) {
		s.values.combine(op, element, operands[:1])
	}
	return nil
}

func (s *procShare[T]) serveAtomic(seg *segment[T], q *request) ([]byte, error) {
	spans, in, op := wire.Read(q.reads), wire.Read(q.writes), Op(q.code)
	_, element := s.locate(&spans, q.target)
	if len(element) != 1 || s.values.checkAtomic(q.kind, op) != nil {
		return nil, comm.ErrGarbled
	}
	var old [1]T
	operands := seg.room(2)
	if err := s.values.read(&in, operands); err != nil {
		return nil, err
	}
	if err := s.update(element, q.kind, op, operands, old[:]); err != nil {
		return nil, err
	}
	return s.values.append(nil, old[:])
}
