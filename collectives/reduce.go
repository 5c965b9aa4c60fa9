package collectives

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/topology"
)

// The kinds of reduction, which differ in who gets what.
const (
	kindReduce        = "reduce"
	kindAllReduce     = "allreduce"
	kindScan          = "scan"
	kindExScan        = "exscan"
	kindReduceScatter = "reducescatter"
)

// AllReduce folds every rank's v with op, and returns the result on every rank.
func AllReduce[T any](ctx context.Context, c *topology.Comm, v T, op Op[T]) (T, error) {
	if t := codec.Of[T](); fitsInline(t, 1, op) {
		buf := []T{v}
		if done, err := inlineCall(ctx, c, t, comm.OneValue, buf, op); done {
			return first(buf, err)
		}
	}
	k := newCall[T](c, kindAllReduce, comm.OneValue)
	return reduceValue(ctx, &k, v, op)
}

// Reduce is [AllReduce] for root alone. The other ranks get the zero value.
func Reduce[T any](ctx context.Context, c *topology.Comm, root int, v T, op Op[T]) (T, error) {
	k := newCall[T](c, kindReduce, comm.OneValue)
	k.setRoot(root)
	v, err := reduceValue(ctx, &k, v, op)
	if !k.isRoot() {
		var zero T
		return zero, err
	}
	return v, err
}

// Scan folds the values of ranks 0 to this one, as AllReduce would if there were no others.
func Scan[T any](ctx context.Context, c *topology.Comm, v T, op Op[T]) (T, error) {
	k := newCall[T](c, kindScan, comm.OneValue)
	return reduceValue(ctx, &k, v, op)
}

// ExScan is [Scan] without this rank's value. Rank 0 gets the zero value, whatever op is.
func ExScan[T any](ctx context.Context, c *topology.Comm, v T, op Op[T]) (T, error) {
	k := newCall[T](c, kindExScan, comm.OneValue)
	return reduceValue(ctx, &k, v, op)
}

// AllReduceSlice is [AllReduce] on each element of buf, in place.
func AllReduceSlice[T any](ctx context.Context, c *topology.Comm, buf []T, op Op[T]) error {
	if t := codec.Of[T](); fitsInline(t, len(buf), op) {
		if done, err := inlineCall(ctx, c, t, len(buf), buf, op); done {
			return err
		}
	}
	k := newCall[T](c, kindAllReduce, len(buf))
	return reduce(ctx, &k, buf, op, buf, 0)
}

// ReduceSlice is [Reduce] on each element of buf, in place. Only root's buf changes.
func ReduceSlice[T any](ctx context.Context, c *topology.Comm, root int, buf []T, op Op[T]) error {
	k := newCall[T](c, kindReduce, len(buf))
	k.setRoot(root)
	return reduce(ctx, &k, buf, op, buf, 0)
}

// ScanSlice is [Scan] on each element of buf, in place.
func ScanSlice[T any](ctx context.Context, c *topology.Comm, buf []T, op Op[T]) error {
	k := newCall[T](c, kindScan, len(buf))
	return reduce(ctx, &k, buf, op, buf, 0)
}

// ExScanSlice is [ExScan] on each element of buf, in place.
func ExScanSlice[T any](ctx context.Context, c *topology.Comm, buf []T, op Op[T]) error {
	k := newCall[T](c, kindExScan, len(buf))
	return reduce(ctx, &k, buf, op, buf, 0)
}

// ReduceScatter folds buf element by element, cuts the result into pieces of the lengths in counts,
// and returns this rank's piece. All ranks pass the same counts. buf does not change.
func ReduceScatter[T any](ctx context.Context, c *topology.Comm, buf []T, counts []int, op Op[T]) ([]T, error) {
	k := newCall[T](c, kindReduceScatter, len(buf))
	if k.object(checkCounts(counts, c.Size(), len(buf))); k.Problem != nil || c == nil {
		return nil, k.refuse(ctx)
	}
	if len(counts) <= 16 {
		k.Terms = fmt.Sprint("counts ", counts)
	} else {
		k.Terms = fmt.Sprintf("counts with checksum %08x", crc32.ChecksumIEEE(codec.Bytes(counts)))
	}
	offset := 0
	for _, count := range counts[:c.Rank()] {
		offset += count
	}
	got := make([]T, counts[c.Rank()])
	return all(got, reduce(ctx, &k, buf, op, got, offset))
}

func checkCounts(counts []int, ranks, length int) error {
	if len(counts) != ranks {
		return fmt.Errorf("counts has %s for %s: pass one for each rank", fault.Count(len(counts), "value"), fault.Count(ranks, "rank"))
	}
	if i := slices.IndexFunc(counts, func(n int) bool { return n < 0 || n > length }); i >= 0 {
		return fmt.Errorf("counts[%d] is %d, which is not from 0 to the slice's length, %d", i, counts[i], length)
	}
	sum := 0
	for _, count := range counts {
		sum += count
	}
	if sum != length {
		return fmt.Errorf("the counts add up to %d, and the slice has length %d", sum, length)
	}
	return nil
}

func fitsInline[T any](t *codec.Type, elements int, op Op[T]) bool {
	return t.Form == codec.Plain && elements*t.Size <= comm.InlineBytes && op != nil
}

func inlineCall[T any](ctx context.Context, c *topology.Comm, t *codec.Type, length int, buf []T, op Op[T]) (bool, error) {
	key := comm.InlineKey(t.ID+uint64(length), builtinOf(op))
	return (*comm.Comm)(c).CollectInline(ctx, kindAllReduce, key, codec.Bytes(buf), rawOp[T](op))
}

func reduceValue[T any](ctx context.Context, k *call, v T, op Op[T]) (T, error) {
	var buf []T
	if k.isPlain() {
		buf = scratch(k, v)
	} else {
		buf = []T{v}
	}
	return first(buf, reduce(ctx, k, buf, op, buf, 0))
}

var errNoOp = errors.New("the Op is nil")

// reduce folds buf, and fills result with this rank's part of the outcome, which starts at offset.
func reduce[T any](ctx context.Context, k *call, buf []T, op Op[T], result []T, offset int) error {
	if op == nil {
		k.object(errNoOp)
	} else {
		k.Op = builtins[builtinOf(op)]
	}
	if !k.isPlain() {
		return reducePacked(ctx, k, buf, op, result, offset)
	}
	var own any // none if the result replaces the input
	if k.Kind == kindReduceScatter {
		own = &sink{data: codec.Bytes(result), offset: offset * k.Type.Size}
	}
	return k.fold(ctx, codec.Bytes(buf), own, rawOp[T](op), k.Type.Size)
}

func reducePacked[T any](ctx context.Context, k *call, buf []T, op Op[T], result []T, offset int) error {
	t, outcome := codec.Of[[]T](), new([]byte)
	data, err := codec.EncodeWithin(t, new(buf), k.c.MaxMessage())
	k.object(err)
	if err := k.fold(ctx, data, &sink{whole: outcome}, packedOp[T](op), 0); err != nil {
		return err
	}
	if *outcome == nil {
		if k.Kind == kindExScan {
			clear(result)
		}
		return nil
	}
	var whole []T
	if err = codec.Decode(t, *outcome, &whole); err == nil && len(whole) != len(buf) {
		err = comm.ErrGarbled
	}
	if err != nil {
		return k.c.Fail(k.Kind, err)
	}
	copy(result, whole[offset:])
	return nil
}

func (k *call) fold(ctx context.Context, data []byte, own any, op comm.Folder, unit int) error {
	k.object(k.c.CheckSize(len(data)))
	return k.c.Collect(ctx, &k.Call, data, own, func(r *comm.Round) error {
		l := leaderOf(r)
		defer l.forget()
		l.op, l.unit, l.ranks = op, unit, r.Size()
		return l.inStripes(len(data), 1, unit, func() error {
			l.length = l.stripe.hi - l.stripe.lo
			switch k.Kind {
			case kindScan, kindExScan:
				return l.scan(k.Kind == kindScan)
			case kindReduce:
				return l.reduce(k.Root, false)
			default:
				return l.reduce(comm.Everyone, k.Kind == kindAllReduce)
			}
		})
	})
}

// A rawOp folds plain data, and overwrites acc.
type rawOp[T any] Op[T]

func (op rawOp[T]) Fold(acc, in []byte) ([]byte, error) {
	values := codec.View[T](acc)
	op(values, codec.View[T](in))
	return codec.Bytes(values), nil
}

// A packedOp folds decoded copies, so the Op may keep or change whatever they point to.
type packedOp[T any] Op[T]

func (op packedOp[T]) Fold(acc, in []byte) ([]byte, error) {
	t := codec.Of[[]T]()
	var a, b []T
	if err := errors.Join(codec.Decode(t, acc, &a), codec.Decode(t, in, &b)); err != nil {
		return nil, err
	}
	if len(a) != len(b) {
		return nil, comm.ErrGarbled
	}
	op(a, b)
	return codec.Encode(t, &a)
}
