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
		w.divert()
		w.pack()
	}
	s := w.site
	if err := w.c.Collect(ctx, &comm.Call{Kind: kind}, objection, nil, s.lead); err != nil {
		return err
	}
	if err := s.fencing.objection; err != nil {
		return w.c.Fail(kind, err)
	}
	return nil
}

// A parcel is what one rank has for one site in a fence.
type parcel struct {
	gets   wishList // none for the rank's own site
	writes []byte
	reply  wire.Reader
}

// pack sorts the queue into parcels. Each rank does its own, so the leader need only pass them on.
func (w *Window[T]) pack() {
	if w.site.sites == 1 {
		return
	}
	if w.parcels == nil {
		w.parcels = make([]parcel, w.site.sites)
	}
	for v, offsets := range w.queue.volleys {
		if site := int(w.places[v.rank].site); site != w.site.index {
			w.parcelFor(site).gets.add(v.rank, v.count, offsets)
		}
	}
	w.eachWrite(func(rank int, write []byte) {
		p := w.parcelFor(int(w.places[rank].site))
		p.writes = append(p.writes, write...)
	})
}

func (w *Window[T]) parcelFor(site int) *parcel {
	p := &w.parcels[site]
	if len(p.gets.data)+len(p.writes) == 0 {
		w.sites = append(w.sites, site)
	}
	return p
}

// The marks of a fence's items, in the order in which they are dealt with.
const (
	markObjection = iota
	markGets
	markWrites
)

// fencing is what the leaders of a site keep from fence to fence, so that they need not allocate.
type fencing struct {
	objection error // of the latest fence, for all seats to read
	items     []comm.Item
	replies   []comm.Item
	values    []byte // of replies
	asked     []int  // the sites that owe a reply
}

// lead carries out a fence for all ranks of the site. The requests ride in the round's opening.
func (s *site[T]) lead(r *comm.Round) error {
	f := &s.fencing
	items, err := r.Open(s.requests(r), nil)
	if err != nil {
		return err
	}
	f.items = items
	defer clear(items)
	slices.SortFunc(items, func(a, b comm.Item) int {
		if a.Mark == markGets && b.Mark == markGets {
			return r.SiteOf(a.From) - r.SiteOf(b.From)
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

// requests lists what the site's ranks have to say, and notes which sites will reply.
func (s *site[T]) requests(r *comm.Round) []comm.Item {
	f := &s.fencing
	items := f.items[:0]
	f.asked = f.asked[:0]
	for seat, rank := range r.Ranks() {
		if objection := r.Data(seat); objection != nil {
			return append(items[:0], comm.Item{From: rank, To: comm.Everyone, Mark: markObjection, Data: objection})
		}
		w := s.windows[seat]
		if s.sites == 1 && len(w.queue.writes) > 0 {
			items = append(items, comm.Item{From: rank, To: rank, Mark: markWrites, Data: w.queue.writes})
		}
		for _, site := range w.sites {
			p, to := &w.parcels[site], r.RanksAt(site)[0]
			if len(p.gets.data) > 0 {
				items = append(items, comm.Item{From: rank, To: to, Mark: markGets, Data: p.gets.data})
				f.asked = append(f.asked, site)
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

// exchange answers other sites' gets, and leaves the answers to this site's in its parcels.
func (s *site[T]) exchange(r *comm.Round, gets []comm.Item) (err error) {
	if len(gets) > 0 {
		if err = s.reply(r, gets); err != nil {
			return err
		}
	}
	f := &s.fencing
	for _, site := range f.asked {
		if f.replies, err = r.Receive(site, f.replies[:0]); err != nil {
			return err
		}
		for _, item := range f.replies {
			if item.To < 0 || s.segmentOf(item.To) == nil {
				return comm.ErrGarbled
			}
			w := s.windows[s.places[item.To].seat]
			if w.parcels == nil || len(w.parcels[site].gets.data) == 0 {
				return comm.ErrGarbled
			}
			w.parcels[site].reply = wire.Read(item.Data)
		}
		clear(f.replies)
	}
	return nil
}

// reply sends one frame to each site that has gets, which are sorted by site.
func (s *site[T]) reply(r *comm.Round, gets []comm.Item) (err error) {
	s.hold()
	defer s.release()
	f := &s.fencing
	for len(gets) > 0 {
		site := r.SiteOf(gets[0].From)
		f.replies, f.values = f.replies[:0], f.values[:0]
		for ; len(gets) > 0 && r.SiteOf(gets[0].From) == site; gets = gets[1:] {
			start := len(f.values)
			if f.values, err = s.read(f.values, gets[0].Data, everyRank); err != nil {
				return err
			}
			f.replies = append(f.replies, comm.Item{From: r.Ranks()[0], To: gets[0].From, Data: f.values[start:]})
		}
		if err = r.Reply(site, f.replies); err != nil {
			return err
		}
	}
	return nil
}

// What a volley and a get cost a core other than the one that queued them, in bytes copied.
const (
	volleyBytes = 256
	getBytes    = 64
)

// settle fills the destinations of the site's gets, and then applies all writes to its memory.
func (s *site[T]) settle(r *comm.Round, writes []comm.Item) error {
	s.hold()
	defer s.release()
	bytes := 0
	for _, w := range s.windows {
		bytes += len(w.queue.gets)*volleyBytes + len(w.queue.offsets)*getBytes + w.queue.bulk*s.values.size
	}
	if err := r.ShareBySeat(s, bytes); err != nil {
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

// Do fills the gets of one seat, as a part of a [comm.Task].
func (s *site[T]) Do(seat int) error { return s.windows[seat].fill() }

// hold keeps out atomics that are still under way: cancelled ones, and those of other goroutines.
func (s *site[T]) hold() {
	for i := range s.segments {
		s.segments[i].mu.Lock()
	}
}

func (s *site[T]) release() {
	for i := range s.segments {
		s.segments[i].mu.Unlock()
	}
}
