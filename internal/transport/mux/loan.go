package mux

import "github.com/troupe/troupe/internal/transport/link"

// leastLoan is the size from which an acknowledgement costs less than a copy.
const leastLoan = 128 << 10

// A Loan is a large message that has been written to a direct connection from its sender's memory, and of which
// the link has no copy for resending yet. What the peer acknowledges before [Loan.End] never needs one.
//
// If the connection breaks, the link stands still until End. So a sender must not sleep while it has a Loan open.
type Loan struct {
	link  *Link // nil unless it is open
	place link.Reservation
	route link.Route
	size  int
	parts [][]byte
}

// Lend is [Link.Post], but may open the loan. Then parts must stay as they are until that ends.
// Post does not call it, since a loan keeps parts, which would move them to the heap for every caller.
func (l *Link) Lend(r link.Route, parts [][]byte, loan *Loan) error {
	if err := l.relay.Check(r); err != nil {
		return err
	}
	l.mux.mu.Lock()
	defer l.mux.unlock()
	size := sizeOf(parts)
	if size < leastLoan {
		loan = nil
	}
	err := l.enqueue(r, size, parts, loan)
	if loan != nil && loan.Open() {
		loan.route, loan.size, loan.parts = r, size, parts
	}
	return err
}

// Open reports whether the link still uses the sender's memory.
func (n *Loan) Open() bool { return n.link != nil }

// Link returns the link of an open loan.
func (n *Loan) Link() *Link { return n.link }

// Settled reports whether waiting longer would spare no more of an open loan's copy.
func (n *Loan) Settled() bool {
	l := n.link
	l.mux.mu.Lock()
	defer l.mux.mu.Unlock()
	return !l.state.InFlight(n.place)
}

// End copies what the peer has not acknowledged, and gives the sender its memory back.
func (n *Loan) End() {
	if l := n.link; l != nil {
		l.mux.mu.Lock()
		defer l.mux.unlock()
		l.fill(n.place, n.route, n.size, n.parts)
		*n = Loan{}
	}
}
