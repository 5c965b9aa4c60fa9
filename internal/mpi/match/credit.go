package match

import (
	"container/list"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/rt/park"
)

// Limits say when a sender waits: only while it has its Share in the mailbox, and all senders together
// have the Capacity there. So a sender may borrow the room that others do not use, and they keep their
// shares all the same. A mailbox therefore holds less than its Capacity and all the shares, but for
// the last message of each sender and for what is overdrawn.
type Limits struct{ Capacity, Share int64 }

// overhead is what a message takes of its sender's share, besides its data.
const overhead = 128

// Cost returns what a message with that many bytes of data takes of its sender's share.
func Cost(length int) int64 { return int64(length) + overhead }

// A flow is the traffic between a mailbox's rank and one other.
type flow struct {
	rank  int
	queue queue // from it

	arrived, arrivedBytes uint64 // from it, ever

	// Of a rank of the same process, what it has in this mailbox. Of any other, what this rank has in
	// that one's mailbox, or has had and not been repaid for.
	used      int64
	overdrawn int64 // how much of that went past the limits; repaid first

	// Senders that wait, of which each wakes the next. Those that may overdraw are apart, or one that
	// may not would hold them up. Both are lists of *park.Signal, or nil.
	blocked, overdrawing *list.List

	near      bool // it is of this process, and has sent by the lock
	lent      bool // it is near, and its next message needs no room
	borrowing bool // it is among the mailbox's borrowers

	// These are set once a message has come from a rank of another process.
	ledger     ledger      // what it has in this mailbox
	share      int64       // and may have, by its own account
	remoteType *codec.Type // of its latest message
}

// count notes a message from the flow's rank.
func (f *flow) count(length int) {
	f.arrived++
	f.arrivedBytes += uint64(length)
}

// wake has the first senders that wait look again, and reports whether there are any.
func (f *flow) wake() (woken bool) {
	for _, senders := range [...]*list.List{f.blocked, f.overdrawing} {
		if senders != nil {
			senders.Front().Value.(*park.Signal).Fire()
			woken = true
		}
	}
	return woken
}

// A ledger is the receiver's account of a sender in another process.
//
// The sender counts what it has sent and not been repaid for, and waits while that fills its share.
// The receiver repays what has been taken from the mailbox: in large sums while the sender has
// room, and at once when it has none. It lends room by repaying early. So a sender waits only as the
// [Limits] say, and an exchange that never fills a share costs almost no extra messages.
type ledger struct {
	held int64 // in the mailbox
	lent int64 // of that, and so repaid already
	owed int64 // taken from it, and not yet repaid
}

// used returns what the sender counts, once all that is on its way has arrived.
func (l *ledger) used() int64 { return l.held - l.lent + l.owed }

// consume records a message that has left the mailbox. A loan is the last to be paid off.
func (l *ledger) consume(cost int64) {
	l.held -= cost
	paidOff := max(l.lent-l.held, 0)
	l.lent -= paidOff
	l.owed += cost - paidOff
}

// settle returns what to repay now. unused is the mailbox's room, or negative.
func (l *ledger) settle(share, unused int64) (sum int64) {
	switch waits := l.used() >= share; {
	case waits && unused > 0:
		sum = max(l.used()-max(share-unused, 0), l.owed)
	case waits && l.held-l.lent < share, l.owed >= share/4:
		sum = l.owed
	default:
		return 0
	}
	l.lent, l.owed = l.lent+sum-l.owed, 0
	return sum
}

// The methods below need b.mu.

func (b *Mailbox) admits(f *flow) bool {
	return f.used < b.Share || f.near && (f.lent || b.held < b.Capacity)
}

// awaitRoom waits until a flow may send, and releases the lock meanwhile.
func (b *Mailbox) awaitRoom(f *flow, tag int, cost int64, overdraw bool, wait WaitFunc) (err error) {
	if b.admits(f) || tag < 0 || overdraw && b.overdraw(f, cost) {
		return nil
	}
	line := &f.blocked
	if overdraw {
		line = &f.overdrawing
	}
	if *line == nil {
		*line = list.New()
	}
	room := new(park.Signal)
	place := (*line).PushBack(room)
	for done := false; !done; done = err != nil || b.admits(f) || overdraw && b.overdraw(f, cost) {
		if f.near {
			b.addBorrower(f)
		}
		b.mu.Unlock()
		err = wait(room)
		b.mu.Lock()
	}
	if (*line).Remove(place); (*line).Len() == 0 {
		*line = nil
	}
	f.wake()
	return err
}

// overdraw reports whether a message may pass the limits, and counts it if so.
func (b *Mailbox) overdraw(f *flow, cost int64) bool {
	if f.overdrawn >= b.Share {
		return false
	}
	f.overdrawn += cost
	return true
}

// hold counts a message that enters the mailbox.
func (b *Mailbox) hold(f *flow, cost int64) {
	if b.held += cost; b.held > b.Capacity-ringCost {
		b.shutRing()
	}
	if f.remoteType == nil {
		f.used, f.lent = f.used+cost, false
	} else {
		f.ledger.held += cost
		b.settle(f)
	}
}

// consumed returns the cost of a message that has left the mailbox to its sender, and lends the room.
func (b *Mailbox) consumed(f *flow, cost int64) {
	if b.held -= cost; f.remoteType == nil {
		b.repay(f, cost)
	} else {
		f.ledger.consume(cost)
		b.settle(f)
	}
	if b.borrowers != nil && b.held < b.Capacity {
		b.lend()
	}
}

// repay returns credit to a sender of this process.
func (b *Mailbox) repay(f *flow, sum int64) {
	f.used, f.overdrawn = f.used-sum, max(f.overdrawn-sum, 0)
	if f.used < b.Share || f.overdrawing != nil {
		f.wake()
	}
}

// settle returns credit to a sender of another process, if any is due.
func (b *Mailbox) settle(f *flow) {
	if sum := f.ledger.settle(f.share, b.Capacity-b.held); sum > 0 {
		b.repayer.Repay(f.rank, sum)
	}
	if f.ledger.used() >= f.share {
		b.addBorrower(f)
	}
}

func (b *Mailbox) addBorrower(f *flow) {
	if !f.borrowing {
		f.borrowing, b.borrowers = true, append(b.borrowers, f)
	}
}

// lend lets every borrower send. If they had to compete for the room, each message would wake them all.
func (b *Mailbox) lend() {
	borrowers := b.borrowers
	b.borrowers = nil
	for _, f := range borrowers {
		if f.borrowing = false; f.near {
			f.lent = f.wake()
		} else {
			b.settle(f)
		}
	}
}
