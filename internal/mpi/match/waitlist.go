package match

import (
	"container/list"
	"slices"
)

// mostRecent is how many receives a message is tried against one by one.
const mostRecent = 8

// A waitList holds the receives and probes that wait in a mailbox. A message finds those that match it
// without passing over more than a few others.
type waitList struct {
	recent []*Receive             // oldest first
	older  map[pattern]*list.List // of *Receive, oldest first; nil if there are none
	serial uint64                 // of the latest to join older
}

// A pattern is what a receive waits for.
type pattern struct {
	from, tag int
	probe     bool
}

func (r *Receive) pattern() pattern { return pattern{r.from, r.tag, r.want == nil} }

func (r *Receive) takes(e Envelope) bool {
	return r.want != nil && r.want.ID == e.Type.ID && e.matches(r.from, r.tag)
}

func (w *waitList) empty() bool { return len(w.recent) == 0 && w.older == nil }

func (w *waitList) add(r *Receive) {
	if len(w.recent) == mostRecent {
		w.file(w.recent[0])
		w.recent = slices.Delete(w.recent, 0, 1)
	}
	w.recent = append(w.recent, r)
}

// file adds r to the older receives.
func (w *waitList) file(r *Receive) {
	if w.older == nil {
		w.older = map[pattern]*list.List{}
	}
	alike := w.older[r.pattern()]
	if alike == nil {
		alike = list.New()
		w.older[r.pattern()] = alike
	}
	w.serial++
	r.serial, r.filed = w.serial, alike.PushBack(r)
}

// remove reports whether r was still waiting.
func (w *waitList) remove(r *Receive) bool {
	if r.filed == nil {
		i := slices.Index(w.recent, r)
		if i >= 0 {
			w.recent = slices.Delete(w.recent, i, i+1)
		}
		return i >= 0
	}
	alike := w.older[r.pattern()]
	if alike.Remove(r.filed); alike.Len() == 0 {
		delete(w.older, r.pattern())
	}
	if r.filed = nil; len(w.older) == 0 {
		w.older = nil
	}
	return true
}

// patterns returns those that a message may match. AnyTag is among them even if the tag is troupe's own.
func patterns(e Envelope, probe bool) [4]pattern {
	return [...]pattern{{e.Source, e.Tag, probe}, {AnySource, e.Tag, probe}, {e.Source, AnyTag, probe}, {AnySource, AnyTag, probe}}
}

// matching returns the oldest of the older receives that have a pattern, if the message matches that.
func (w *waitList) matching(p pattern, e Envelope) *list.Element {
	if alike := w.older[p]; alike != nil && e.matches(p.from, p.tag) {
		return alike.Front()
	}
	return nil
}

// claim removes and returns the oldest receive that takes a message in such an envelope, or nil.
func (w *waitList) claim(e Envelope) *Receive {
	if w.older != nil {
		if r := w.oldestTaker(e); r != nil {
			w.remove(r)
			return r
		}
	}
	for i, r := range w.recent {
		if r.takes(e) {
			w.recent = slices.Delete(w.recent, i, i+1)
			return r
		}
	}
	return nil
}

func (w *waitList) oldestTaker(e Envelope) (oldest *Receive) {
	for _, p := range patterns(e, false) {
		for at := w.matching(p, e); at != nil; at = at.Next() {
			if r := at.Value.(*Receive); r.takes(e) {
				if oldest == nil || r.serial < oldest.serial {
					oldest = r
				}
				break
			}
		}
	}
	return oldest
}

// show ends the probes and the receives of other types that match a message which nobody has claimed.
func (w *waitList) show(e Envelope) {
	w.recent = slices.DeleteFunc(w.recent, func(r *Receive) bool {
		if !e.matches(r.from, r.tag) {
			return false
		}
		r.see(e)
		return true
	})
	if w.older == nil {
		return
	}
	for _, probe := range [...]bool{false, true} {
		for _, p := range patterns(e, probe) {
			for at := w.matching(p, e); at != nil; at = w.matching(p, e) {
				r := at.Value.(*Receive)
				w.remove(r)
				r.see(e)
			}
		}
	}
}
