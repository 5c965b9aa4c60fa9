package collectives

import (
	"sync"

	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/internal/mpi/kernel"
	"github.com/troupe/troupe/internal/mpi/schedule"
)

// A pass folds vectors along the reduction tree and copies the results to sinks. It goes through
// plain data a chunk at a time, so that partial results stay in the cache and cores share the work.
type pass struct {
	op        comm.Folder
	ranks     int  // the size of the tree
	unit      int  // bytes of an element, or 0 if the vectors are packed and cannot be cut
	length    int  // bytes of a plain vector
	inclusive bool // a prefix includes its own input
	streaming bool // the sinks are too large for the caches, and the pass does not read them

	inputs   []piece // in rank order
	sinks    []sink
	prefixes []prefix // in the order of inputs
	stride   int
	tiny     stack // for vectors too short to repay a visit to the pool
}

// A piece is the fold of a subtree's ranks.
type piece struct {
	schedule.Span
	data       []byte
	expendable bool // data may be overwritten
	borrowed   bool // from a stack's spares
}

// A sink takes the result for one of the subtrees that are left when all inputs are folded.
type sink struct {
	subtree int
	data    []byte // takes a plain vector from offset on
	offset  int
	whole   *[]byte // takes a packed one
}

// A prefix takes the fold of the inputs up to one.
type prefix struct {
	input int
	sink
}

const (
	chunkBytes = 32 << 10
	tinyBytes  = 256
)

func (p *pass) run(r *comm.Round) error {
	defer p.reset()
	if p.unit > 0 && p.length <= tinyBytes {
		return p.fold(&p.tiny, 0, p.length)
	}
	parts := 1
	if p.stride = p.length; p.unit > 0 {
		p.stride = max(chunkBytes/p.unit, 1) * p.unit
		parts = (p.length + p.stride - 1) / p.stride
	}
	return r.Share(p, parts, p.length*(len(p.inputs)+len(p.sinks)))
}

func (p *pass) reset() {
	clear(p.inputs)
	clear(p.sinks)
	clear(p.prefixes)
	p.inputs, p.sinks, p.prefixes, p.streaming = p.inputs[:0], p.sinks[:0], p.prefixes[:0], false
}

var stacks = sync.Pool{New: func() any { return new(stack) }}

// Do folds one chunk.
func (p *pass) Do(part int) error {
	s := stacks.Get().(*stack)
	defer stacks.Put(s)
	return p.fold(s, part*p.stride, min((part+1)*p.stride, p.length))
}

// fold does the bytes from lo up to hi of plain vectors, or the whole of packed ones.
func (p *pass) fold(s *stack, lo, hi int) error {
	defer s.empty()
	prefixes := p.prefixes
	for i, in := range p.inputs {
		if p.unit > 0 {
			in.data = in.data[lo:hi]
		}
		var err error
		if len(prefixes) > 0 && prefixes[0].input == i {
			err = p.pushWithPrefix(s, in, &prefixes[0].sink, lo, hi)
			prefixes = prefixes[1:]
		} else {
			err = p.push(s, in)
		}
		if err != nil {
			return err
		}
	}
	for i := range p.sinks {
		p.pour(&p.sinks[i], s.pieces[p.sinks[i].subtree].data, lo)
	}
	return nil
}

// push adds a piece, and folds all siblings that this brings together.
func (p *pass) push(s *stack, right piece) error {
	for n := len(s.pieces); n > 0 && schedule.Siblings(s.pieces[n-1].Span, right.Span, p.ranks); n-- {
		left := &s.pieces[n-1]
		if err := p.join(s, left, &right); err != nil {
			return err
		}
		right, *left = *left, piece{}
		s.pieces = s.pieces[:n-1]
	}
	s.pieces = append(s.pieces, right)
	return nil
}

// join folds right into left, and uses right up.
func (p *pass) join(s *stack, left, right *piece) (err error) {
	if !left.expendable && p.unit > 0 {
		s.borrow(left)
	}
	left.Hi = right.Hi
	left.data, err = p.op.Fold(left.data, right.data)
	s.giveBack(right)
	return err
}

func (p *pass) pushWithPrefix(s *stack, in piece, to *sink, lo, hi int) error {
	if p.unit > 0 {
		s.borrow(&in) // the prefix is about to overwrite it
	}
	if !p.inclusive {
		if err := p.pourPrefix(s, to, lo, hi); err != nil {
			return err
		}
	}
	if err := p.push(s, in); err != nil || !p.inclusive {
		return err
	}
	return p.pourPrefix(s, to, lo, hi)
}

// pourPrefix folds copies of the stack's pieces from the right, as the tree would if it ended here.
func (p *pass) pourPrefix(s *stack, to *sink, lo, hi int) error {
	if len(s.pieces) == 0 {
		if p.unit > 0 {
			clear(to.data[lo:hi])
		}
		return nil
	}
	sum := piece{data: s.pieces[len(s.pieces)-1].data}
	for i := len(s.pieces) - 2; i >= 0; i-- {
		left := piece{data: s.pieces[i].data}
		if err := p.join(s, &left, &sum); err != nil {
			return err
		}
		sum = left
	}
	p.pour(to, sum.data, lo)
	s.giveBack(&sum)
	return nil
}

// pour gives a sink what it wants of a chunk that starts at lo.
func (p *pass) pour(to *sink, chunk []byte, lo int) {
	if p.unit == 0 {
		*to.whole = chunk
		return
	}
	at := lo - to.offset
	if at < 0 {
		chunk, at = chunk[min(-at, len(chunk)):], 0
	}
	// A sink may be the very memory that holds the result.
	switch {
	case at >= len(to.data) || len(chunk) == 0 || &to.data[at] == &chunk[0]:
	case p.streaming:
		kernel.Stream(to.data[at:], chunk)
	default:
		copy(to.data[at:], chunk)
	}
}

// A stack holds the subtrees that await their right siblings: at most one of each height.
type stack struct {
	pieces []piece
	spares [][]byte
}

// borrow moves a piece's data to memory that may be overwritten.
func (s *stack) borrow(p *piece) {
	var spare []byte
	if n := len(s.spares); n > 0 {
		spare, s.spares = s.spares[n-1], s.spares[:n-1]
	}
	p.data, p.expendable, p.borrowed = append(spare[:0], p.data...), true, true
}

func (s *stack) giveBack(p *piece) {
	if p.borrowed {
		s.spares = append(s.spares, p.data)
	}
}

func (s *stack) empty() {
	for i := range s.pieces {
		s.giveBack(&s.pieces[i])
	}
	clear(s.pieces)
	s.pieces = s.pieces[:0]
}
