// Package credit keeps a sender within its share of a mailbox on another node.
//
// The sender counts what it has sent and not been repaid for, and waits while that fills its share.
// The receiver repays what has been taken from the mailbox: in large sums while the sender has
// room, and at once when it has none. So a sender waits only while its share is really full, and
// an exchange that never fills it costs almost no extra messages.
package credit

// A Ledger is the receiver's account of one sender. The zero value is ready to use.
type Ledger struct {
	held int64 // in the mailbox
	owed int64 // taken from it, and not yet repaid
}

// Arrive records a message that entered the mailbox, and returns what to repay now.
func (l *Ledger) Arrive(cost, share int64) int64 {
	l.held += cost
	return l.settle(share)
}

// Consume records a message that left the mailbox, and returns what to repay now.
func (l *Ledger) Consume(cost, share int64) int64 {
	l.held -= cost
	l.owed += cost
	return l.settle(share)
}

func (l *Ledger) settle(share int64) int64 {
	waitsNeedlessly := l.held+l.owed >= share && l.held < share
	if !waitsNeedlessly && l.owed < share/4 {
		return 0
	}
	repay := l.owed
	l.owed = 0
	return repay
}
