package starforest

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/mpi/comm"
)

// A Root is the slot Index of the root data of Rank.
type Root struct{ Rank, Index int }

// A Leaf is the slot Index of this rank's leaf data, tied to Root.
type Leaf struct {
	Index int
	Root  Root
}

// A Forest is one rank's part in a set of links between leaves and roots. It is planned once and
// used often.
//
// It has a communicator of its own, so its calls may run on another goroutine while the rank
// computes or makes other calls, but only one at a time. It is revoked with the communicator or
// forest that it was made from.
type Forest struct {
	comm  *comm.Comm
	proc  *procPlan
	roots int
	sides [2]side // by role

	degreesOnce sync.Once
	degrees     []int

	busy      atomic.Bool // guards transfers, and the payloads of the ends
	transfers map[*codec.Type]any
}

// A role tells the two sides of a link apart.
type role int

const (
	asRoot role = iota
	asLeaf
)

func (r role) other() role { return 1 - r }

// A side holds one rank's roots that have leaves, or its leaves.
type side struct {
	ends   []end // in order of rank
	lo, hi int   // the indices are from lo up to hi
	links  int
	widest int // the most links of one end
	batch  int // the longest scattered piece
}

// An end is one rank's view of its links to another, in one role. The two ends list their links in
// the same order, which keeps the leaves of each root in order of index.
type end struct {
	rank   int // the other one
	links  int
	pieces []piece
	roots  []int32 // at a leaf end, the other rank's index of each link
	twin   *end    // the other end, if its rank is at this process

	// During an exchange: what this end offers, or what has come for it from another process.
	payload payload
}

func (s *side) add(e end) {
	if s.links == 0 {
		s.lo = maxIndex
	}
	for _, p := range e.pieces {
		if s.batch = max(s.batch, len(p.list)); p.list == nil {
			s.lo, s.hi = min(s.lo, p.first), max(s.hi, p.first+p.count)
		} else {
			s.lo, s.hi = min(s.lo, int(slices.Min(p.list))), max(s.hi, int(slices.Max(p.list))+1)
		}
	}
	s.ends, s.links, s.widest = append(s.ends, e), s.links+e.links, max(s.widest, e.links)
}

// indices yields the index of each link, end by end.
func (s *side) indices(yield func(int) bool) {
	for i := range s.ends {
		for _, p := range s.ends[i].pieces {
			for k := range p.count {
				if !yield(p.at(k)) {
					return
				}
			}
		}
	}
}

var errNoForest = errors.New("nil forest: make one with New or FromGlobal")

func (f *Forest) isNil() bool { return f == nil || f.comm == nil }

// Leaves returns this rank's leaves, in order of Index.
func (f *Forest) Leaves() []Leaf {
	if f.isNil() {
		return nil
	}
	s := &f.sides[asLeaf]
	leaves := make([]Leaf, 0, s.links)
	for i := range s.ends {
		for _, root := range s.ends[i].roots {
			leaves = append(leaves, Leaf{Root: Root{s.ends[i].rank, int(root)}})
		}
	}
	link := 0
	for index := range s.indices {
		leaves[link].Index = index
		link++
	}
	slices.SortFunc(leaves, byIndex)
	return leaves
}

// Degrees returns the number of leaves, on all ranks, of each of this rank's roots.
func (f *Forest) Degrees() []int {
	if f.isNil() {
		return nil
	}
	return slices.Clone(f.sharedDegrees())
}

func (f *Forest) sharedDegrees() []int {
	f.degreesOnce.Do(func() {
		f.degrees = make([]int, f.roots)
		for root := range f.sides[asRoot].indices {
			f.degrees[root]++
		}
	})
	return f.degrees
}

// Free makes this rank's calls on f fail with topology.ErrFreed. It is local, optional, and harmless
// twice or on nil. Forests that were derived from f stay usable.
func (f *Forest) Free() {
	if f != nil {
		f.comm.Free()
	}
}
