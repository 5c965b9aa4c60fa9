package durable

import (
	"slices"
	"time"

	"github.com/troupe/troupe/internal/encoding/record"
)

const (
	// A batch ends at either of these.
	batchPosts = 256
	batchBytes = 256 << 10

	// queryAfter is how long a mark is left alone. By then the sender has usually tidied its record.
	queryAfter = 2 * tidyAfter

	// An actor with manyMarks waits only queryCrowded, so that its record stays small.
	manyMarks    = 64
	queryCrowded = 10 * time.Millisecond

	// mostQueries is after how many failures a mark no longer keeps its actor from resting.
	mostQueries = 16

	// recentFor is the least time that a forgotten mark stays in memory.
	recentFor = time.Second
)

// A Batch is the oldest posts from one actor to another.
type Batch struct {
	Clock Time // of a stored record that holds them
	Posts []record.Post
}

// A Receipt answers a batch, once the receiver has stored what it says.
type Receipt struct {
	Handled Time // the number of the last post that it has handled, or 0
	Floor   Time // if not 0, it takes the rest only at a higher clock
}

// posting is what a machine knows of posts besides its record.
type posting struct {
	sending map[Address]*sending // by receiver
	asking  map[Address]*retry   // about the marks, by sender
	queries []query              // from others, until the record is loaded
	flying  int                  // batches and queries

	// recent has the marks that were forgotten lately, the newer first. They let the floor trail, or a
	// busy actor would refuse posts that are merely on their way.
	recent      [2]map[Address]Time
	recentFloor [2]Time
	ageAt       Time
}

type sending struct {
	retry
	above Time // the stored clock must be
}

type query struct {
	from   Address
	number Time
	answer func(clock Time, err error)
}

func (m *Machine) ensurePosting() *posting {
	if m.posting == nil {
		m.posting = &posting{sending: map[Address]*sending{}, asking: map[Address]*retry{}}
	}
	return m.posting
}

func (m *Machine) outboxOf(to Address) int {
	return slices.IndexFunc(m.record.Outboxes, func(o record.Outbox) bool { return o.To == to })
}

func (m *Machine) markOf(from Address) int {
	return slices.IndexFunc(m.record.Marks, func(k record.Mark) bool { return k.From == from })
}

func (m *Machine) commitPosts(c *Change, now Time) {
	r := &m.record
	for _, out := range c.Posts {
		i := m.outboxOf(out.To)
		if i < 0 {
			i, r.Outboxes = len(r.Outboxes), append(r.Outboxes, record.Outbox{To: out.To})
		}
		out.Number = m.tick(now)
		r.Outboxes[i].Posts = append(r.Outboxes[i].Posts, out.Post)
	}
	if c.Mark.Number == 0 {
		return
	}
	if i := m.markOf(c.Mark.From); i >= 0 {
		r.Marks[i] = c.Mark
	} else {
		r.Marks = append(r.Marks, c.Mark)
	}
	wait := queryAfter
	if len(r.Marks) >= manyMarks {
		wait = queryCrowded
	}
	asking := m.askingOf(c.Mark.From)
	asking.failures, asking.at = 0, now.Add(wait)
}

func (m *Machine) askingOf(from Address) *retry {
	p := m.ensurePosting()
	r := p.asking[from]
	if r == nil {
		r = new(retry)
		p.asking[from] = r
	}
	return r
}

func (m *Machine) advancePosts(now Time) {
	r := &m.record
	if m.posting == nil && len(r.Outboxes)+len(r.Marks) == 0 {
		return
	}
	p := m.ensurePosting()
	for _, q := range p.queries {
		m.answer(q)
	}
	p.queries = nil
	for i := range r.Outboxes {
		m.send(&r.Outboxes[i], now)
	}
	for _, mark := range r.Marks {
		if asking := m.askingOf(mark.From); !asking.busy && m.due(asking.at, now) {
			asking.busy = true
			p.flying++
			m.env.Query(mark.From, mark.Number)
		}
	}
	if p.ageAt != 0 && m.due(p.ageAt, now) {
		m.floor = max(m.floor, p.recentFloor[1])
		p.recent, p.recentFloor, p.ageAt = [2]map[Address]Time{nil, p.recent[0]}, [2]Time{0, p.recentFloor[0]}, 0
		if p.recent[1] != nil {
			p.ageAt = now.Add(recentFor)
			m.due(p.ageAt, now)
		}
	}
	if p.ageAt == 0 && p.flying == 0 && len(r.Outboxes)+len(r.Marks) == 0 {
		m.posting = nil
	}
}

func (m *Machine) send(o *record.Outbox, now Time) {
	p := m.posting
	s := p.sending[o.To]
	if s == nil {
		s = new(sending)
		p.sending[o.To] = s
	}
	if s.busy || m.storedClock <= s.above || o.Posts[0].Number > m.storedClock || !m.due(s.at, now) {
		return
	}
	n, bytes := 0, 0
	for ; n < min(len(o.Posts), batchPosts) && bytes < batchBytes && o.Posts[n].Number <= m.storedClock; n++ {
		bytes += o.Posts[n].Size()
	}
	s.busy = true
	p.flying++
	m.env.Deliver(o.To, Batch{m.storedClock, slices.Clone(o.Posts[:n])})
}

// Delivered answers a batch. With failed, some of it was not handled. It returns how many attempts in a
// row have failed. It must not be called for a batch from before the machine was last dormant.
func (m *Machine) Delivered(to Address, r Receipt, failed bool) (failures int) {
	now, p := m.env.Now(), m.posting
	s, i := p.sending[to], m.outboxOf(to)
	s.busy = false
	p.flying--
	o := &m.record.Outboxes[i]
	before := len(o.Posts)
	if o.Posts = slices.DeleteFunc(o.Posts, func(post record.Post) bool { return post.Number <= r.Handled }); len(o.Posts) < before {
		s.retry = retry{}
		m.untidy(now)
	}
	switch {
	case len(o.Posts) == 0:
		m.record.Outboxes = slices.Delete(m.record.Outboxes, i, i+1)
		delete(p.sending, to)
	case r.Floor != 0:
		s.above, m.clock = r.Floor, max(m.clock, r.Floor)
		m.committed++
	case failed:
		s.fail(now)
	}
	m.advance()
	return int(s.failures)
}

// A Standing is what to do with a post.
type Standing uint8

// The standings.
const (
	Fresh    Standing = iota // handle it, and commit a mark
	Repeated                 // it has been handled
	Doubtful                 // refuse it and the rest of its batch, with the record's floor
)

// Admit judges a post, at the moment when it would be handled. The machine must be active.
func (m *Machine) Admit(from Address, clock, number Time) (_ Standing, floor Time) {
	var mark Time
	if i := m.markOf(from); i >= 0 {
		mark = m.record.Marks[i].Number
	} else if p := m.posting; p != nil {
		mark = max(p.recent[0][from], p.recent[1][from])
	}
	switch {
	case number <= mark:
		return Repeated, 0
	case mark == 0 && clock <= m.floor:
		return Doubtful, m.record.Floor
	}
	return Fresh, 0
}

// Query asks whether the stored record is rid of the posts to another actor, up to a number. If so the
// answer is a clock that is no lower than any at which it held them, and otherwise 0.
func (m *Machine) Query(from Address, number Time, answer func(clock Time, err error)) {
	p := m.ensurePosting()
	p.queries = append(p.queries, query{from, number, answer})
	if m.phase == dormant || m.removing() {
		m.Activate()
	} else {
		m.advance()
	}
}

func (m *Machine) answer(q query) {
	if i := m.outboxOf(q.from); i >= 0 && m.record.Outboxes[i].Posts[0].Number <= q.number {
		m.env.Release(func(error) { q.answer(0, nil) }, nil)
		return
	}
	// The stored record may still hold them. Or it is older than they are, and so another host has the key.
	if m.tidyAt != 0 || m.storedClock < q.number {
		m.clock = max(m.clock, q.number)
		m.committed++
	}
	// Every write that held them had this tick or an earlier one.
	clock := m.clock
	m.Hold(func(err error) {
		if err != nil {
			clock = 0
		}
		q.answer(clock, err)
	})
}

// Queried answers a query with the other's clock, which is 0 if that failed. It must not be called for
// a query from before the machine was last dormant.
func (m *Machine) Queried(from Address, number, clock Time) {
	now, p := m.env.Now(), m.posting
	asking, i := p.asking[from], m.markOf(from)
	asking.busy = false
	p.flying--
	switch {
	case m.record.Marks[i].Number != number: // it has posted again
	case clock == 0:
		if asking.fail(now); asking.failures >= mostQueries {
			asking.at = now.Add(time.Hour)
		}
	default:
		m.record.Marks, m.record.Floor = slices.Delete(m.record.Marks, i, i+1), max(m.record.Floor, clock)
		delete(p.asking, from)
		if p.recent[0] == nil {
			p.recent[0] = map[Address]Time{}
		}
		p.recent[0][from], p.recentFloor[0] = number, max(p.recentFloor[0], clock)
		if p.ageAt == 0 {
			p.ageAt = now.Add(recentFor)
		}
		m.untidy(now)
	}
	m.advance()
}
