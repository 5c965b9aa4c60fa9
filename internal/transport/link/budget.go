package link

// A NATS server drops a client that has 64 MiB waiting, so a node bounds what all its peers together
// may have on the way to it. Room once granted cannot be taken back. It is therefore lent in three
// ways, of which only a bounded part can be left lying with idle peers.
const (
	// Budget is the most that a node lets its peers send unacknowledged, all together.
	// Each link past the 1,024th adds minWindow.
	Budget = 32 << 20

	// Every link has minWindow. It can always send, and each answer reconsiders its share, so no link
	// waits in line for another.
	minWindow = 8 << 10
	pool      = Budget - 1024*minWindow

	// From half of the pool, a link has up to standingWindow more, so that a large message can leave
	// without asking first.
	standingWindow = 2 << 20

	// A link with a backlog has up to maxWindow more, but no more than the backlog, which will use it up.
	maxWindow = 4 << 20
)

type budget struct {
	lent       int64 // of the pool
	backlogged int64 // links with a backlog
}

// loan returns how much of the pool the peer holds.
func (l *Link) loan() int64 { return max(int64(l.granted-l.received)-minWindow, 0) }

// account changes the three fields of l that the budget sums up.
func (b *budget) account(l *Link, received, granted, backlog uint64) {
	b.lent -= l.loan()
	if l.backlog > 0 {
		b.backlogged--
	}
	l.received, l.granted, l.backlog = received, granted, backlog
	b.lent += l.loan()
	if l.backlog > 0 {
		b.backlogged++
	}
}

// grant tops up the peer's window to its present share.
func (e *Endpoint) grant(l *Link) {
	others := e.lent - l.loan()
	loan := max(0, min(standingWindow, pool/4/int64(len(e.links)), pool/2-others))
	if l.backlog > 0 {
		loan = max(loan, min(int64(l.backlog), maxWindow, pool/2/e.backlogged, pool-others))
	}
	e.account(l, l.received, max(l.granted, l.received+minWindow+uint64(loan)), l.backlog)
}
