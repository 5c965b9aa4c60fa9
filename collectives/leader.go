package collectives

import (
	"slices"

	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/internal/mpi/schedule"
)

// A leader carries out a collective for the ranks of one process. Its lists last from round to round,
// so that it need not allocate.
type leader struct {
	r *comm.Round
	pass
	items []comm.Item
	spans []schedule.Span

	stripe  stripe
	vectors []*[]byte // from spareVectors
}

func leaderOf(r *comm.Round) *leader {
	l, ok := r.Kept.(*leader)
	if !ok {
		l = &leader{r: r}
		r.Kept = l
	}
	return l
}

// forget ends a call.
func (l *leader) forget() {
	l.endStripe()
	l.op = nil
}

func (l *leader) open(items []comm.Item, combine func([]comm.Item) ([]comm.Item, error)) ([]comm.Item, error) {
	got, err := l.r.Open(items, combine)
	l.items = got
	return got, err
}

// cachedBytes is the most that one core's share of the caches is taken to hold.
const cachedBytes = 8 << 20

// spread copies data to the stripe of the buffer of every position.
func (l *leader) spread(data []byte) error {
	l.unit, l.length = 1, len(data)
	l.streaming = len(l.r.Data(0))*len(l.r.Ranks()) > cachedBytes*l.r.Cores()
	l.inputs = append(l.inputs, piece{data: data})
	for pos := range l.r.Ranks() {
		l.sinks = append(l.sinks, sink{data: l.data(pos)})
	}
	return l.run(l.r)
}

// sinkOf returns where the rank at a position wants its result.
func (l *leader) sinkOf(pos int) sink {
	if own, ok := l.r.Value(pos).(*sink); ok {
		return sink{data: own.data, offset: own.offset - l.stripe.lo, whole: own.whole}
	}
	return sink{data: l.data(pos)}
}

func (l *leader) addRank(pos, rank int, expendable bool) {
	l.inputs = append(l.inputs, piece{schedule.Span{Lo: rank, Hi: rank + 1}, l.data(pos), expendable, false})
}

func (l *leader) addRanks(expendable bool) {
	for pos, rank := range l.r.Ranks() {
		l.addRank(pos, rank, expendable)
	}
}

// addItems takes partial results, each of the ranks from its From up to its Mark.
func (l *leader) addItems(items []comm.Item, expendable bool) error {
	slices.SortFunc(items, func(a, b comm.Item) int { return a.From - b.From })
	for _, item := range items {
		if item.Mark <= item.From || item.Mark > l.ranks || l.unit > 0 && len(item.Data) != l.length {
			return comm.ErrGarbled
		}
		l.inputs = append(l.inputs, piece{schedule.Span{Lo: item.From, Hi: item.Mark}, item.Data, expendable, false})
	}
	return nil
}

// partials folds the inputs as far as the tree allows, and appends an item for each whole subtree.
func (l *leader) partials(items []comm.Item, to int) ([]comm.Item, error) {
	l.spans = l.spans[:0]
	for _, in := range l.inputs {
		l.spans = schedule.Push(l.spans, in.Span, l.ranks)
	}
	start, inputs := len(items), l.inputs
	items = slices.Grow(items, len(l.spans)) // so that pointers into it hold
	for i, span := range l.spans {
		for inputs[0].Lo != span.Lo {
			inputs = inputs[1:]
		}
		data := inputs[0].data
		untouched := inputs[0].Span == span && len(l.prefixes) == 0
		if l.unit > 0 && !inputs[0].expendable && !untouched {
			data = l.vector()
		}
		items = append(items, comm.Item{From: span.Lo, To: to, Mark: span.Hi, Data: data})
		l.sinks = append(l.sinks, sink{subtree: i, data: data, whole: &items[start+i].Data})
	}
	return items, l.run(l.r)
}

// segmentBytes is the least that a process folds for all the others, when they share a large vector.
const segmentBytes = 16 << 10

func (l *leader) isLarge() bool { return l.unit > 0 && l.length >= 2*segmentBytes }

// reduce leaves the fold of all ranks with the rank to, or with comm.Everyone. With inPlace, the
// ranks' buffers serve as accumulators on the way.
func (l *leader) reduce(to int, inPlace bool) error {
	r := l.r
	l.addRanks(inPlace)
	if r.Procs() > 1 {
		if err := l.exchange(to, inPlace); err != nil || len(l.inputs) == 0 {
			return err
		}
	}
	for pos, rank := range r.Ranks() {
		if to == comm.Everyone || to == rank {
			l.sinks = append(l.sinks, l.sinkOf(pos))
		}
	}
	return l.run(r)
}

// exchange replaces the process's inputs with partial results that cover all ranks, or with none if
// the process is to get no result.
func (l *leader) exchange(to int, inPlace bool) error {
	items, err := l.partials(l.items, to)
	if err != nil {
		return err
	}
	// Two processes would move no fewer bytes by segments, and take three steps for one.
	if l.isLarge() && l.r.Procs() > 2 {
		items, err = l.bySegments(items, to)
	} else {
		items, err = l.open(items, func(items []comm.Item) ([]comm.Item, error) {
			if err := l.addItems(items, inPlace); err != nil {
				return nil, err
			}
			return l.partials(nil, to)
		})
	}
	if err != nil {
		return err
	}
	return l.addItems(items, inPlace)
}

// bySegments has each of the first processes fold one segment of all partial results, and send it on.
func (l *leader) bySegments(partials []comm.Item, to int) ([]comm.Item, error) {
	r, length := l.r, l.length
	if _, err := r.Open(nil, nil); err != nil {
		return nil, err
	}
	owners := min(r.Procs(), length/segmentBytes)
	segment := func(data []byte, owner int) []byte {
		cut := schedule.Cut(length/l.unit, owners, owner)
		return data[cut.Lo*l.unit : cut.Hi*l.unit]
	}
	var own []comm.Item
	for owner := range owners {
		cut := slices.Clone(partials)
		for i := range cut {
			cut[i].Data = segment(cut[i].Data, owner)
		}
		if owner == r.Proc() {
			own = cut
		} else if err := r.Send(owner, cut); err != nil {
			return nil, err
		}
	}
	wants := func(proc int) bool { return to == comm.Everyone || r.ProcOf(to) == proc }
	var err error
	if own != nil {
		if own, err = l.foldSegment(own, wants); err != nil {
			return nil, err
		}
	}
	if !wants(r.Proc()) {
		return nil, nil
	}
	whole := l.vector()
	for owner := range owners {
		got := own
		if owner != r.Proc() {
			if got, err = r.Receive(owner, nil); err != nil {
				return nil, err
			}
		}
		if len(got) != 1 {
			return nil, comm.ErrGarbled
		}
		copy(segment(whole, owner), got[0].Data)
	}
	return []comm.Item{{Mark: l.ranks, Data: whole}}, nil
}

func (l *leader) foldSegment(items []comm.Item, wants func(proc int) bool) (_ []comm.Item, err error) {
	r := l.r
	defer func(length int) { l.length = length }(l.length)
	l.length = len(items[0].Data)
	for proc := range r.Procs() {
		if proc != r.Proc() && err == nil {
			items, err = r.Receive(proc, items)
		}
	}
	if err == nil {
		err = l.addItems(items, false)
	}
	if err == nil {
		items, err = l.partials(nil, comm.Everyone)
	}
	for proc := range r.Procs() {
		if proc != r.Proc() && wants(proc) && err == nil {
			err = r.Send(proc, items)
		}
	}
	return items, err
}
