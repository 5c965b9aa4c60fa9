package window

import (
	"cmp"
	"context"
	"slices"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/mpi/comm"
)

// Fence completes the accesses that all ranks have queued. It is collective, and no opening fence is
// needed.
//
// Every Get sees memory as its owner left it on entering the fence. Then the writes apply, in order
// of origin rank, and of issue within a rank. No outcome is undefined. On return, this rank's Gets
// and all writes to its memory are done, and whatever it does next to another rank's memory comes
// after the writes there.
//
// If any rank has made a bad access, Fence returns the same error on every rank. It then drops all
// queued accesses, changes no memory, and leaves the window usable. Any other failure, and
// cancellation, revokes the window.
func (w *Window[T]) Fence(ctx context.Context) error {
	if w.closed.Load() {
		return w.failClosed("fence")
	}
	return w.fence(ctx, "fence")
}

func (w *Window[T]) fence(ctx context.Context, kind string) error {
	defer w.forget()
	w.unpark()
	var objection []byte
	if err := w.takeAnyFault(); err != nil {
		objection = fault.Append(nil, err)
	} else {
		if w.c.Timed() {
			w.carry()
		}
		w.divert()
		w.pack()
	}
	s := w.proc
	if err := w.c.Collect(ctx, &comm.Call{Kind: kind}, objection, nil, s.lead); err != nil {
		return err
	}
	if err := s.fencing.objection; err != nil {
		return w.c.Fail(kind, err)
	}
	return nil
}

// carry tells the job's profile what is queued.
func (w *Window[T]) carry() {
	for v, offsets := range w.queue.getRuns {
		w.c.Carry(v.rank, w.c.Rank(), v.count*len(offsets)*w.proc.values.size)
	}
	w.eachWrite(func(rank int, write []byte) { w.c.Carry(w.c.Rank(), rank, len(write)) })
}

// A fenceBatch is what one rank has for one process in a fence.
type fenceBatch struct {
	gets   getList // none for the rank's own process
	writes []byte
	reply  wire.Reader
}

// pack sorts the queue into batches. Each rank does its own, so the leader need only pass them on.
func (w *Window[T]) pack() {
	if w.proc.procs == 1 {
		return
	}
	if w.batches == nil {
		w.batches = make([]fenceBatch, w.proc.procs)
	}
	for v, offsets := range w.queue.getRuns {
		if proc := int(w.places[v.rank].proc); proc != w.proc.index {
			w.batchFor(proc).gets.add(v.rank, v.count, offsets)
		}
	}
	w.eachWrite(func(rank int, write []byte) {
		p := w.batchFor(int(w.places[rank].proc))
		p.writes = append(p.writes, write...)
	})
}

func (w *Window[T]) batchFor(proc int) *fenceBatch {
	p := &w.batches[proc]
	if len(p.gets.data)+len(p.writes) == 0 {
		w.procs = append(w.procs, proc)
	}
	return p
}

// The marks of a fence's items, in the order in which they are dealt with.
const (
	markObjection = iota
	markGets
	markWrites
)

// fencing is what the leaders of a process keep from fence to fence, so that they need not allocate.
type fencing struct {
	objection error // of the latest fence, for all positions to read
	items     []comm.Item
	replies   []comm.Item
	values    []byte // of replies
	asked     []int  // the processes that owe a reply
}

// lead carries out a fence for all ranks of the process. The requests ride in the round's opening.
func (s *procShare[T]) lead(r *comm.Round) error {
	f := &s.fencing
	items, err := r.Open(s.requests(r), nil)
	if err != nil {
		return err
	}
	f.items = items
	defer clear(items)
	slices.SortFunc(items, func(a, b comm.Item) int {
		if a.Mark == markGets && b.Mark == markGets {
			return r.ProcOf(a.From) - r.ProcOf(b.From)
		}
		return cmp.Or(a.Mark-b.Mark, a.From-b.From)
	})

	if len(items) > 0 && items[0].Mark == markObjection {
		in := wire.Read(items[0].Data)
		f.objection = cmp.Or(fault.Read(&in), comm.ErrGarbled)
	} else {
		f.objection = nil
		gets := 0
		for gets < len(items) && items[gets].Mark == markGets {
			gets++
		}
		if err := s.exchange(r, items[:gets]); err != nil {
			return err
		}
		if err := s.settle(r, items[gets:]); err != nil {
			return err
		}
	}
	s.advance()
	return nil
}

// requests lists what the process's ranks have to say, and notes which processes will reply.
func (s *procShare[T]) requests(r *comm.Round) []comm.Item {
	f := &s.fencing
	items := f.items[:0]
	f.asked = f.asked[:0]
	for pos, rank := range r.Ranks() {
		if objection := r.Data(pos); objection != nil {
			return append(items[:0], comm.Item{From: rank, To: comm.Everyone, Mark: markObjection, Data: objection})
		}
		w := s.windows[pos]
		if s.procs == 1 && len(w.queue.writes) > 0 {
			items = append(items, comm.Item{From: rank, To: rank, Mark: markWrites, Data: w.queue.writes})
		}
		for _, proc := range w.procs {
			p, to := &w.batches[proc], r.RanksAt(proc)[0]
			if len(p.gets.data) > 0 {
				items = append(items, comm.Item{From: rank, To: to, Mark: markGets, Data: p.gets.data})
				f.asked = append(f.asked, proc)
			}
			if len(p.writes) > 0 {
				items = append(items, comm.Item{From: rank, To: to, Mark: markWrites, Data: p.writes})
			}
		}
	}
	slices.Sort(f.asked)
	f.asked = slices.Compact(f.asked)
	return items
}

// exchange answers other processes' gets, and leaves the answers to this process's in its batches.
func (s *procShare[T]) exchange(r *comm.Round, gets []comm.Item) (err error) {
	if len(gets) > 0 {
		if err = s.reply(r, gets); err != nil {
			return err
		}
	}
	f := &s.fencing
	for _, proc := range f.asked {
		if f.replies, err = r.Receive(proc, f.replies[:0]); err != nil {
			return err
		}
		for _, item := range f.replies {
			if item.To < 0 || s.segmentOf(item.To) == nil {
				return comm.ErrGarbled
			}
			w := s.windows[s.places[item.To].pos]
			if w.batches == nil || len(w.batches[proc].gets.data) == 0 {
				return comm.ErrGarbled
			}
			w.batches[proc].reply = wire.Read(item.Data)
		}
		clear(f.replies)
	}
	return nil
}

// reply sends one frame to each process that has gets, which are sorted by process.
func (s *procShare[T]) reply(r *comm.Round, gets []comm.Item) (err error) {
	s.hold()
	defer s.release()
	f := &s.fencing
	for len(gets) > 0 {
		proc := r.ProcOf(gets[0].From)
		f.replies, f.values = f.replies[:0], f.values[:0]
		for ; len(gets) > 0 && r.ProcOf(gets[0].From) == proc; gets = gets[1:] {
			start := len(f.values)
			if f.values, err = s.read(f.values, gets[0].Data, everyRank); err != nil {
				return err
			}
			f.replies = append(f.replies, comm.Item{From: r.Ranks()[0], To: gets[0].From, Data: f.values[start:]})
		}
		if err = r.Reply(proc, f.replies); err != nil {
			return err
		}
	}
	return nil
}

// What a getRun and a get cost a core other than the one that queued them, in bytes copied.
const (
	getRunBytes = 256
	getBytes    = 64
)

// settle fills the destinations of the process's gets, and then applies all writes to its memory.
func (s *procShare[T]) settle(r *comm.Round, writes []comm.Item) error {
	s.hold()
	defer s.release()
	bytes := 0
	for _, w := range s.windows {
		bytes += len(w.queue.gets)*getRunBytes + len(w.queue.offsets)*getBytes + w.queue.bulk*s.values.size
	}
	if err := r.ShareByRank(s, bytes); err != nil {
		return err
	}
	for _, w := range s.windows {
		w.land()
	}
	for _, item := range writes {
		if err := s.apply(item.Data, everyRank); err != nil {
			return err
		}
	}
	return nil
}

// Do fills the gets of one position, as a part of a [comm.Task].
func (s *procShare[T]) Do(pos int) error { return s.windows[pos].fill() }

// hold keeps out atomics that are still under way: cancelled ones, and those of other goroutines.
func (s *procShare[T]) hold() {
	for i := range s.segments {
		s.segments[i].mu.Lock()
	}
}

func (s *procShare[T]) release() {
	for i := range s.segments {
		s.segments[i].mu.Unlock()
	}
}
