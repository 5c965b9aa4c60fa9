package window

import (
	"reflect"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/mpi/comm"
)

// elements moves runs of a window's values. Plain ones are copied as memory. All others go through
// msgpack, also within a process, so that no two ranks ever share what a value points to.
type elements[T any] struct {
	name      string
	plain     bool
	size      int
	limit     int64 // on the size of a run that is not plain
	combiners combiners
	swappable bool // == means the same for a value and its copy
}

func elementsOf[T any](limit int64) (*elements[T], error) {
	t, typ := codec.Of[T](), reflect.TypeFor[T]()
	e := &elements[T]{
		name: t.Name, plain: t.Form == codec.Plain, size: int(typ.Size()), limit: limit,
		combiners: combinersOf(typ.Kind()), swappable: comparesByValue(typ),
	}
	if e.plain {
		return e, nil
	}
	return e, codec.Check(typ)
}

func comparesByValue(typ reflect.Type) bool {
	switch kind := typ.Kind(); kind {
	case reflect.Array:
		return comparesByValue(typ.Elem())
	case reflect.Struct:
		for f := range typ.Fields() {
			if !comparesByValue(f.Type) {
				return false
			}
		}
		return true
	default:
		return kind == reflect.String || reflect.Bool <= kind && kind <= reflect.Complex128
	}
}

// append appends a run. Its length is not part of it: the reader knows that.
func (e *elements[T]) append(b []byte, run []T) ([]byte, error) {
	if e.plain {
		return append(b, codec.Bytes(run)...), nil
	}
	packed, err := codec.AppendWithin(nil, append([]T(nil), run...), e.limit) // so that run need not be on the heap
	return wire.AppendBytes(b, packed), err
}

// skip passes over a run of count values.
func (e *elements[T]) skip(r *wire.Reader, count int) {
	if e.plain {
		r.Take(count * e.size)
	} else {
		r.Bytes()
	}
}

// read fills dst from the next run, or leaves it alone.
func (e *elements[T]) read(r *wire.Reader, dst []T) error {
	if e.plain {
		copy(codec.Bytes(dst), r.Take(len(dst)*e.size))
		return r.Err()
	}
	var run []T
	if err := codec.Unmarshal(r.Bytes(), &run); err != nil {
		return err
	}
	if len(run) != len(dst) {
		return comm.ErrGarbled
	}
	copy(dst, run)
	return nil
}

// copy gives dst the values that it would get if src were in another process.
func (e *elements[T]) copy(dst, src []T) error {
	if e.plain {
		copy(dst, src)
		return nil
	}
	run, err := e.append(nil, src)
	if err != nil {
		return err
	}
	r := wire.Read(run)
	return e.read(&r, dst)
}

// combine applies an op that the type has.
func (e *elements[T]) combine(op Op, acc, in []T) {
	if op == Replace {
		copy(acc, in)
	} else {
		e.combiners[op](codec.Bytes(acc), codec.Bytes(in))
	}
}

func (e *elements[T]) has(op Op) bool {
	return op == Replace || Sum <= op && op < Replace && e.combiners[op] != nil
}
