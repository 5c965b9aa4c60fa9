package starforest

import (
	"cmp"
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/mpi/comm"
)

// A procPlan is the plan of the ranks that meet in memory. Whichever leads an exchange carries it out.
type procPlan struct {
	neighbours []*neighbour
	links      [2]int // by role
	scattered  [2]int // by the role that receives: indices that it reads one by one, at either end
	batch      int    // the longest scattered piece

	round *comm.Round
	items []comm.Item
}

// A neighbour is another process that shares links with this one. Each exchange sends it one message,
// even if no values go that way, and takes one from it.
type neighbour struct {
	proc int
	ends [2][]remoteEnd // by the role here; in order of root rank, then leaf rank, on both processes
}

// A remoteEnd is an end whose twin is at another process.
type remoteEnd struct {
	*end
	holder int // the rank here
}

// setUp gives the forests of a process their communicator, and joins their ends.
func setUp(r *comm.Round) error {
	handles, err := r.OpenPrivate("forest")
	if err != nil {
		return err
	}
	s, neighbours := new(procPlan), map[int]*neighbour{}
	for pos, rank := range r.Ranks() {
		f := r.Value(pos).(*Forest)
		f.comm, f.proc = handles[pos], s
		for _, as := range []role{asRoot, asLeaf} {
			s.links[as] += f.sides[as].links
			s.batch = max(s.batch, f.sides[as].batch)
			for i := range f.sides[as].ends {
				e := &f.sides[as].ends[i]
				s.scattered[as] += e.scattered()
				if otherPos, here := r.Position(e.rank); here {
					e.twin = r.Value(otherPos).(*Forest).sides[as.other()].endFor(rank)
					s.scattered[as] += e.twin.scattered()
					continue
				}
				at := r.ProcOf(e.rank)
				if neighbours[at] == nil {
					neighbours[at] = &neighbour{proc: at}
				}
				neighbours[at].ends[as] = append(neighbours[at].ends[as], remoteEnd{e, rank})
			}
		}
	}
	for _, at := range slices.Sorted(maps.Keys(neighbours)) {
		slices.SortStableFunc(neighbours[at].ends[asLeaf], func(a, b remoteEnd) int { return a.rank - b.rank })
		s.neighbours = append(s.neighbours, neighbours[at])
	}
	return nil
}

func (s *side) endFor(rank int) *end {
	i, _ := slices.BinarySearchFunc(s.ends, rank, func(e end, rank int) int { return cmp.Compare(e.rank, rank) })
	return &s.ends[i]
}

func (e *end) scattered() (count int) {
	for _, p := range e.pieces {
		count += len(p.list)
	}
	return count
}

// A receiver is one rank's transfer, whatever its type.
type receiver interface {
	decode() error
	fold()
}

// What one value costs, beyond its own size, in bytes that could be copied in that time.
const (
	scatteredCost = 8
	packedCost    = 512
)

// exchange moves the values that the ends in one role offer. size is that of a plain value, or 0.
// Nothing is written until all has come and been checked.
func (s *procPlan) exchange(r *comm.Round, from role, size int) error {
	if err := s.tell(r, from); err != nil {
		return err
	}
	to, ranks := from.other(), len(r.Ranks())
	if err := s.hear(r, to, size); err != nil {
		return err
	}
	if s.round != r {
		s.round = r
	}
	if size == 0 {
		size = packedCost
		if err := r.Share((*decoding)(s), ranks, s.links[to]*size); err != nil {
			return err
		}
	}
	return r.Share((*folding)(s), ranks, s.links[to]*size+s.scattered[to]*scatteredCost)
}

func (s *procPlan) tell(r *comm.Round, from role) error {
	for _, n := range s.neighbours {
		s.items = s.items[:0]
		for _, e := range n.ends[from] {
			s.items = append(s.items, comm.Item{From: e.holder, To: e.rank, Data: e.payload.data})
		}
		err := r.Tell(n.proc, s.items)
		if clear(s.items); err != nil {
			return err
		}
	}
	return nil
}

func (s *procPlan) hear(r *comm.Round, to role, size int) (err error) {
	for _, n := range s.neighbours {
		if s.items, err = r.Hear(n.proc, s.items[:0]); err != nil {
			return err
		}
		if len(s.items) != len(n.ends[to]) {
			return comm.ErrGarbled
		}
		for i, e := range n.ends[to] {
			item := s.items[i]
			if item.From != e.rank || item.To != e.holder || size > 0 && len(item.Data) != e.links*size {
				return comm.ErrGarbled
			}
			e.payload = payload{data: item.Data}
		}
		clear(s.items)
	}
	return nil
}

// greet is an exchange without values.
func (s *procPlan) greet(r *comm.Round) error {
	for _, n := range s.neighbours {
		if err := r.Tell(n.proc, nil); err != nil {
			return err
		}
	}
	for _, n := range s.neighbours {
		if _, err := r.Hear(n.proc, nil); err != nil {
			return err
		}
	}
	return nil
}

// The two tasks of an exchange. Each has a part for every position, so one core writes a rank's values.
type (
	decoding procPlan
	folding  procPlan
)

func (s *decoding) Do(pos int) error { return s.round.Value(pos).(receiver).decode() }

func (s *folding) Do(pos int) error {
	s.round.Value(pos).(receiver).fold()
	return nil
}
