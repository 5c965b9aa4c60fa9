package match

import "container/list"

// mostPassed is how many entries a search for a tag passes over before it turns to the index.
const mostPassed = 64

// A tagIndex lists the entries that long searches have passed over, so that none is passed over by
// many. Those are the oldest of the backlog, up to and including last. Senders never touch it.
type tagIndex struct {
	last        *entry
	byTag       map[int]*list.List            // of *entry, oldest first
	bySourceTag map[sourceTag][]*list.Element // in byTag, oldest first
}

type sourceTag struct{ source, tag int }

func newTagIndex() *tagIndex {
	return &tagIndex{byTag: map[int]*list.List{}, bySourceTag: map[sourceTag][]*list.Element{}}
}

func (x *tagIndex) find(from, tag int) *entry {
	if alike := x.bySourceTag[sourceTag{from, tag}]; alike != nil {
		return alike[0].Value.(*entry)
	}
	if tagged := x.byTag[tag]; tagged != nil && from == AnySource {
		return tagged.Front().Value.(*entry)
	}
	return nil
}

func (x *tagIndex) add(m *entry) {
	tagged, key := x.byTag[m.Tag], sourceTag{m.Source, m.Tag}
	if tagged == nil {
		tagged = list.New()
		x.byTag[m.Tag] = tagged
	}
	x.bySourceTag[key] = append(x.bySourceTag[key], tagged.PushBack(m))
	x.last = m
}

// remove comes before an entry leaves the queues. None leaves before an older one of its source and
// tag, so if any such is indexed, it is the first.
func (x *tagIndex) remove(m *entry) {
	key := sourceTag{m.Source, m.Tag}
	alike := x.bySourceTag[key]
	if alike == nil {
		return
	}
	tagged := x.byTag[m.Tag]
	if tagged.Remove(alike[0]); tagged.Len() == 0 {
		delete(x.byTag, m.Tag)
	}
	if len(alike) == 1 {
		delete(x.bySourceTag, key)
	} else {
		x.bySourceTag[key] = alike[1:]
	}
	if m == x.last {
		x.last = m.prev[byArrival]
	}
}
