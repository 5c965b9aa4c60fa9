package match

import (
	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/rt/park"
)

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
	overdrawn int64          // how much of that went past a full share; repaid first
	blocked   []*park.Signal // senders that wait for used to fall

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

// repay returns credit, and wakes the senders that were waiting for it.
func (f *flow) repay(sum, share int64) {
	mayOverdrawAgain := f.overdrawn >= share && f.overdrawn-sum < share
	f.used, f.overdrawn = f.used-sum, max(f.overdrawn-sum, 0)
	if f.blocked != nil && (f.used < share || mayOverdrawAgain) {
		for _, s := range f.blocked {
			s.Fire()
		}
		f.blocked = nil
	}
}

// A ledger is the receiver's account of a sender in another process.
//
// The sender counts what it has sent and not been repaid for, and waits while that fills its share.
// The receiver repays what has been taken from the mailbox: in large sums while the sender has
// room, and at once when it has none. So a sender waits only while its share is really full, and
// an exchange that never fills it costs almost no extra messages.
type ledger struct {
	held int64 // in the mailbox
	owed int64 // taken from it, and not yet repaid
}

// arrive records a message that entered the mailbox, and returns what to repay now.
func (l *ledger) arrive(cost, share int64) int64 {
	l.held += cost
	return l.settle(share)
}

// consume records a message that left the mailbox, and returns what to repay now.
func (l *ledger) consume(cost, share int64) int64 {
	l.held -= cost
	l.owed += cost
	return l.settle(share)
}

func (l *ledger) settle(share int64) int64 {
	waitsNeedlessly := l.held+l.owed >= share && l.held < share
	if !waitsNeedlessly && l.owed < share/4 {
		return 0
	}
	repay := l.owed
	l.owed = 0
	return repay
}
