package comm

import "container/list"

// mostPassed is how many letters a search for a tag passes over before it turns to the index.
const mostPassed = 64

// A tagIndex lists the letters that long searches have passed over, so that none is passed over by
// many. Those are the oldest of the mailbox, up to and including last. Senders never touch it.
type tagIndex struct {
	last     *letter
	byTag    map[int]*list.List         // of *letter, oldest first
	byStatus map[Status][]*list.Element // in byTag, oldest first
}

// lookUp is find for one tag. It indexes the letters that have come before the one it returns.
func (b *mailbox) lookUp(from, tag int) *letter {
	x, l := b.index, b.letters.oldest
	if x == nil {
		x = &tagIndex{byTag: map[int]*list.List{}, byStatus: map[Status][]*list.Element{}}
		b.index = x
	} else if known := x.find(from, tag); known != nil {
		return known
	} else {
		l = x.last.next[byArrival]
	}
	for ; l != nil && !l.matches(from, tag); l = l.next[byArrival] {
		x.add(l)
	}
	return l
}

func (x *tagIndex) find(from, tag int) *letter {
	if alike := x.byStatus[Status{from, tag}]; alike != nil {
		return alike[0].Value.(*letter)
	}
	if tagged := x.byTag[tag]; tagged != nil && from == AnySource {
		return tagged.Front().Value.(*letter)
	}
	return nil
}

func (x *tagIndex) add(l *letter) {
	tagged, status := x.byTag[l.tag], Status{l.source, l.tag}
	if tagged == nil {
		tagged = list.New()
		x.byTag[l.tag] = tagged
	}
	x.byStatus[status] = append(x.byStatus[status], tagged.PushBack(l))
	x.last = l
}

// unindex comes before a letter leaves the queues, and drops the index with its last one. No letter
// leaves before an older one of its source and tag, so if any such is indexed, it is the first.
func (b *mailbox) unindex(l *letter) {
	x, status := b.index, Status{l.source, l.tag}
	alike := x.byStatus[status]
	if alike == nil {
		return
	}
	tagged := x.byTag[l.tag]
	if tagged.Remove(alike[0]); tagged.Len() == 0 {
		delete(x.byTag, l.tag)
	}
	if len(alike) == 1 {
		delete(x.byStatus, status)
	} else {
		x.byStatus[status] = alike[1:]
	}
	if l == x.last {
		x.last = l.prev[byArrival]
	}
	if x.last == nil {
		b.index = nil
	}
}
