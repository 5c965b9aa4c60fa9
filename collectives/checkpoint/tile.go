package checkpoint

import (
	"iter"
	"reflect"

	"github.com/troupe/troupe/internal/encoding/codec"
)

// A box is a rectangular set of a part's cells. The items of a Slice, and the one of a Value, count as
// cells along one dimension.
type box struct {
	First []int `json:"first"`
	Sides []int `json:"sides"`
}

func (b box) cells() int {
	cells := 1
	for _, side := range b.Sides {
		cells *= side
	}
	return cells
}

func (b box) end(dim int) int { return b.First[dim] + b.Sides[dim] }

// shared returns the indices along dim that two boxes have in common. There are none if hi <= lo.
func (b box) shared(other box, dim int) (lo, hi int) {
	return max(b.First[dim], other.First[dim]), min(b.end(dim), other.end(dim))
}

func (b box) overlaps(other box) bool {
	for dim := range b.First {
		if lo, hi := b.shared(other, dim); hi <= lo {
			return false
		}
	}
	return true
}

// A tile is the cells of a part that one rank has in memory.
type tile struct {
	box
	items   reflect.Value // a slice, which may have a halo too
	memory  []byte        // of items. Unless they are plain data, only their numbers are ever touched through it.
	origin  int           // the index in items of the box's first cell
	strides []int
}

func newTile[T any](items []T, dims int) tile {
	return tile{box: box{make([]int, dims), make([]int, dims)}, items: reflect.ValueOf(items), memory: codec.Bytes(items), strides: make([]int, dims)}
}

func listTile[T any](items []T) tile {
	t := newTile(items, 1)
	t.Sides[0], t.strides[0] = len(items), 1
	return t
}

// bytes returns the memory of a run.
func (t *tile) bytes(r run) []byte {
	size := len(t.memory) / t.items.Len()
	return t.memory[r.inTile*size:][:r.cells*size]
}

// A run is cells that follow each other both in a block and in a tile's items.
type run struct{ inBlock, inTile, cells int }

// runs yields what the tile has of a block. The block holds count cells of the piece, from first on in
// row-major order.
func (t *tile) runs(piece box, first, count int) iter.Seq[run] {
	return func(yield func(run) bool) {
		if !t.overlaps(piece) {
			return
		}
		// Along the dimensions after inner, the tile has all that the piece has, with no gap.
		inner, slab := len(piece.Sides)-1, 1
		for ; inner > 0; inner-- {
			if lo, hi := t.shared(piece, inner); hi-lo != piece.Sides[inner] || t.strides[inner-1] != slab*piece.Sides[inner] {
				break
			}
			slab *= piece.Sides[inner]
		}
		var walk func(dim, inPiece, inTile, cells int) bool
		walk = func(dim, inPiece, inTile, cells int) bool {
			lo, hi := t.shared(piece, dim)
			stride := cells / piece.Sides[dim]
			inPiece += (lo - piece.First[dim]) * stride
			inTile += (lo - t.First[dim]) * t.strides[dim]
			if dim == inner {
				from, to := max(inPiece, first), min(inPiece+(hi-lo)*stride, first+count)
				return to <= from || yield(run{from - first, inTile + from - inPiece, to - from})
			}
			for i := max(first-inPiece, 0) / stride; i < hi-lo && inPiece+i*stride < first+count; i++ {
				if !walk(dim+1, inPiece+i*stride, inTile+i*t.strides[dim], stride) {
					return false
				}
			}
			return true
		}
		walk(0, 0, t.origin, piece.cells())
	}
}

// firstRun returns the first of runs, or one of no cells.
func (t *tile) firstRun(piece box, first, count int) run {
	for r := range t.runs(piece, first, count) {
		return r
	}
	return run{}
}
