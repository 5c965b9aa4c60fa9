package match

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/rt/park"
)

// A Mailbox matches the messages to one rank of a communicator with that rank's receives. No message
// in it matches a receive that waits in it. It is safe for concurrent use, after Init.
type Mailbox struct {
	ring atomic.Pointer[fastRing]
	Limits
	waiter  *park.Waiter
	repayer Repayer

	// Senders read the fields above, and must not find them on a line that is often written.
	_ [64]byte

	mu        sync.Mutex
	receives  waitList
	held      int64   // the cost of the messages in the mailbox
	borrowers []*flow // that have filled their shares, and wait for held to fall
	backlog   backlog
	smalls    int // small messages from this process, until there is a ring
	closed    bool
	placed    []byte // see Place
	reuses    bool   // a receive has had room of its own, so copies are worth recycling

	run        run
	roomUnused atomic.Int32 // by how many receives in a row that had more than ringBytes of it
	firstTaken atomic.Bool
	first      atomic.Pointer[Receive] // saves the usual, single receive an allocation; made by the first such
}

// A Repayer carries credit back to a rank of another process, whose own mailbox takes it by Repaid.
// It is called with the mailbox locked, and must not block.
type Repayer interface {
	Repay(sender int, sum int64)
}

// A WaitFunc returns nil when s fires, or an error if its caller gives up. No lock is held meanwhile.
type WaitFunc func(s *park.Signal) error

// Init sets the limits of each mailbox of the communicator, and the waiter of this mailbox's rank.
func (b *Mailbox) Init(limits Limits, waiter *park.Waiter, repayer Repayer) {
	b.Limits, b.waiter, b.repayer = limits, waiter, repayer
}

// Put delivers a message from a rank of this process, and waits first if the Limits say so.
// It copies data once if a receive is waiting with room for it, and twice if not.
// With overdraw, it may pass them by one more share.
func (b *Mailbox) Put(e Envelope, data []byte, overdraw bool, wait WaitFunc) error {
	ring := b.ring.Load()
	if ring == nil || len(data) > ringBytes || ring.shut.Load() || !ring.put(e, data) {
		return b.putByLock(e, data, overdraw, wait)
	}
	if ring.shut.Load() { // it may have been shut and drained just before
		b.mu.Lock()
		b.drain()
		b.mu.Unlock()
	}
	return nil
}

func (b *Mailbox) putByLock(e Envelope, data []byte, overdraw bool, wait WaitFunc) error {
	b.mu.Lock()
	b.drain()
	f, cost := b.backlog.flow(e.Source), Cost(len(data))
	f.near = true
	if err := b.awaitRoom(f, e.Tag, cost, overdraw, wait); err != nil {
		b.mu.Unlock()
		return err
	}
	r := b.receives.claim(e)
	b.hold(f, cost)
	f.count(len(data))
	var (
		private []byte
		recycle RecycleFunc
	)
	if reuse := b.reuses; r == nil && len(data) > smallBytes {
		b.mu.Unlock()
		private, recycle = privateCopy(data, reuse)
		b.mu.Lock()
		r = b.receives.claim(e)
	}
	if r == nil && !b.closed {
		b.keep(f, e, data, private).recycle = recycle
	} else {
		b.consumed(f, cost)
	}
	b.bypassed(len(data) <= ringBytes)
	b.mu.Unlock()
	if r != nil {
		r.got.recycle = recycle
		r.complete(e, data, private)
	}
	return nil
}

// Reserve takes credit for a message of that length from this mailbox's rank to a rank of another
// process, and waits first while it has none. overdraw is as for Put.
func (b *Mailbox) Reserve(to, tag, length int, overdraw bool, wait WaitFunc) error {
	b.mu.Lock()
	f := b.backlog.flow(to)
	err := b.awaitRoom(f, tag, Cost(length), overdraw, wait)
	if err == nil {
		f.used += Cost(length)
	}
	b.mu.Unlock()
	return err
}

// Repaid takes back credit that was reserved for messages to a rank.
func (b *Mailbox) Repaid(by int, sum int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.repay(b.backlog.flow(by), sum)
}

// A Remote is a message from a rank of another process.
type Remote struct {
	Source, Tag int
	TypeID      uint64
	TypeName    []byte
	Sent        time.Duration
	Share       int64       // by its sender's account
	Data        []byte      // the mailbox's to keep
	Recycle     RecycleFunc // of Data, or nil
	inRoom      bool        // Data is the room of the receive that it is for
}

// Arrive delivers a message from another process. It never waits: the sender has reserved its credit.
func (b *Mailbox) Arrive(m *Remote) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.drain()
	b.bypassed(false)
	f, cost := b.backlog.flow(m.Source), Cost(len(m.Data))
	if f.remoteType == nil || f.remoteType.ID != m.TypeID {
		f.remoteType = &codec.Type{ID: m.TypeID, Name: string(m.TypeName)}
	}
	f.share = m.Share
	f.count(len(m.Data))
	b.hold(f, cost)
	e := Envelope{m.Source, m.Tag, f.remoteType, m.Sent}
	if r := b.receives.claim(e); r != nil {
		if r.got.recycle = m.Recycle; m.inRoom {
			r.got.data, r.got.owned = m.Data, false
			r.see(e)
		} else {
			r.complete(e, m.Data, m.Data)
		}
	} else if !b.closed {
		b.keep(f, e, m.Data, m.Data).recycle = m.Recycle
		return
	}
	b.consumed(f, cost)
}

// Match waits for the oldest matching message. If that is of the wanted type it takes it, for [Decode];
// if not, or if want is nil, it leaves it. room is memory of the destination that a sender may copy to.
// The caller releases the Receive. If Match fails, it has taken nothing.
func (b *Mailbox) Match(from, tag int, want *codec.Type, room []byte, wait WaitFunc) (*Receive, error) {
	return b.match(from, tag, want, room, false, wait)
}

// MatchExactly is Match, but leaves room alone unless the message has just that length.
func (b *Mailbox) MatchExactly(from, tag int, want *codec.Type, room []byte, wait WaitFunc) (*Receive, error) {
	return b.match(from, tag, want, room, true, wait)
}

func (b *Mailbox) match(from, tag int, want *codec.Type, room []byte, exact bool, wait WaitFunc) (*Receive, error) {
	r := b.newReceive()
	r.from, r.tag, r.want, r.room, r.exact = from, tag, want, room, exact

	b.mu.Lock()
	b.reuses = b.reuses || len(room) > smallBytes
	m := b.backlog.find(from, tag)
	if m == nil {
		b.shutRing() // before the last look, so that a sender who comes later takes the lock
		b.drain()
		m = b.backlog.find(from, tag)
	}
	if m != nil {
		if r.got.Envelope = m.Envelope; want != nil && want.ID == m.Type.ID {
			if r.got.recycle = m.recycle; m.owned {
				r.got.fill(m.data, m.data)
			} else {
				r.got.fill(m.data, nil)
			}
			b.consumed(m.flow, Cost(len(m.data)))
			b.backlog.remove(m)
		}
		b.mu.Unlock()
		return r, nil
	}
	b.receives.add(r)
	b.mu.Unlock()

	if err := wait(&r.signal); err != nil {
		if b.withdraw(r) {
			b.Release(r)
			return nil, err
		}
		b.waiter.Await(&r.signal, 0) // a sender has claimed it, and is copying
	}
	return r, nil
}

func (b *Mailbox) newReceive() *Receive {
	if b.firstTaken.Swap(true) {
		return new(Receive)
	}
	if b.first.Load() == nil {
		b.first.Store(&new(paddedReceive).Receive)
	}
	return b.first.Load()
}

// withdraw reports whether r was still waiting.
func (b *Mailbox) withdraw(r *Receive) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.receives.remove(r)
}

// Release ends the use of a Receive.
func (b *Mailbox) Release(r *Receive) {
	if len(r.room) > ringBytes {
		b.noteRoomy(len(r.got.data))
	}
	r.got.data, r.got.recycle, r.room = nil, nil, nil
	if r == b.first.Load() {
		b.firstTaken.Store(false)
	}
}

// CanTakeFast reports whether a receive with that many bytes of room should try TakeFast before Match.
// One with much room does so only while that room has lately been of no use.
func (b *Mailbox) CanTakeFast(room int) bool {
	return b.ring.Load() != nil && (room <= ringBytes || b.roomUnused.Load() >= trustAfter)
}

// noteRoomy notes the length of a message that a receive with much room has taken by Match.
func (b *Mailbox) noteRoomy(length int) {
	switch n := b.roomUnused.Load(); {
	case length > ringBytes && n > 0:
		b.roomUnused.Store(0)
	case length <= ringBytes && n < trustAfter:
		b.roomUnused.Add(1)
	}
}

// TakeFast calls take with the data of the fast ring's next message, if that matches, is of the wanted
// type, and nothing is ahead of it. With spin it waits a moment for the message. take runs with the
// mailbox locked, and must not keep the data. CanTakeFast must have been true.
func (b *Mailbox) TakeFast(from, tag int, want *codec.Type, spin bool, take func([]byte)) (e Envelope, ok bool) {
	ring := b.ring.Load()
	b.mu.Lock()
	for b.backlog.all.oldest == nil && b.receives.empty() {
		if ring.shut.Load() {
			ring.shut.Store(false) // nobody waits, and the mailbox is empty
		}
		at := ring.head.Load()
		if next := ring.published(at); next != nil {
			e = next.envelope()
			if ok = e.Type.ID == want.ID && e.matches(from, tag); ok {
				data := ring.data(at)
				take(data)
				b.backlog.flow(e.Source).count(len(data))
				b.run.add(e.Source)
				ring.head.Store(at + 1)
			}
			break
		}
		if !spin {
			break
		}
		bypasses, skip := ring.bypasses.Load(), b.run.headStart()
		b.mu.Unlock()
		b.waiter.Spin(0, func() bool {
			skip--
			return skip < 0 && (ring.published(at) != nil || ring.bypasses.Load() != bypasses)
		})
		b.mu.Lock()
		spin = false
	}
	b.mu.Unlock()
	return e, ok
}

// Sent notes that the mailbox's own rank has sent a message, which the next to come may answer.
func (b *Mailbox) Sent() {
	if !b.run.broken.Load() {
		b.run.broken.Store(true)
	}
}

// Close drops the messages that wait, and later ones that no receive waits for. It repays their senders.
func (b *Mailbox) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	b.shutRing()
	b.drain()
	for m := b.backlog.all.oldest; m != nil; m = b.backlog.all.oldest {
		b.consumed(m.flow, Cost(len(m.data)))
		b.backlog.remove(m)
	}
	b.backlog.spare, b.backlog.spares = nil, 0
}

// The methods below need b.mu.

// keep queues a message that no receive has claimed, and shows it to the probes and the receives
// of other types that match it.
func (b *Mailbox) keep(f *flow, e Envelope, data, private []byte) *entry {
	m := b.backlog.add(f)
	m.Envelope = e
	if private == nil && len(data) > smallBytes {
		private, m.recycle = privateCopy(data, b.reuses)
	}
	m.fill(data, private)
	if !b.receives.empty() {
		b.receives.show(e)
	}
	return m
}

// drain moves all messages from the ring to their receives or to the backlog.
func (b *Mailbox) drain() {
	ring := b.ring.Load()
	if ring == nil {
		return
	}
	at, end := ring.head.Load(), ring.tail.Load()
	if at == end {
		return
	}
	for ; at < end; at++ {
		for ring.published(at) == nil {
			runtime.Gosched() // its sender is between two stores
		}
		e, data := ring.slots[at%ringSlots].envelope(), ring.data(at)
		f := b.backlog.flow(e.Source)
		f.count(len(data))
		if r := b.receives.claim(e); r != nil {
			r.complete(e, data, nil)
		} else if !b.closed {
			b.hold(f, Cost(len(data)))
			b.keep(f, e, data, nil)
		}
	}
	ring.head.Store(at)
}

func (b *Mailbox) shutRing() {
	if ring := b.ring.Load(); ring != nil && !ring.shut.Load() {
		ring.shut.Store(true)
	}
}

// bypassed notes a message that has come by the lock, and makes a ring once enough would have fit one.
func (b *Mailbox) bypassed(fits bool) {
	if ring := b.ring.Load(); ring != nil {
		ring.bypasses.Add(1)
	} else if fits {
		if b.smalls++; b.smalls >= ringAfter && b.Capacity > 2*ringCost && b.waiter.CanSpin(0) {
			ring = new(fastRing)
			ring.shut.Store(true)
			b.ring.Store(ring)
		}
	}
}
