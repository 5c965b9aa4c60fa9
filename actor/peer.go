package actor

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/natsbus"
)

// A peer is all that this node's actors have under way over one link, in both directions. It ends
// with the link, so nothing of it can be mistaken for the business of a fresh one.
type peer struct {
	node *node
	link *natsbus.Link // nil for the loopback
	loop taskQueue     // the loopback's way to its own node

	mu         sync.Mutex // taken after a cell's
	lost       bool
	unwatch    func()
	lastNumber uint64
	asked      map[uint64]sentRequest
	accounts   map[uint64]*account           // by actor; only those that are not idle
	closed     map[uint64]error              // actors that are known to take no more messages
	serving    map[uint64]func(expired bool) // cancels the peer's requests, by number
}

type peers struct {
	mu     sync.Mutex
	byLink map[*natsbus.Link]*peer
	recent atomic.Pointer[peer] // one of those; spares a stream of messages the locks and maps
}

func newPeer(n *node, link *natsbus.Link) *peer {
	return &peer{
		node: n, link: link,
		asked: map[uint64]sentRequest{}, accounts: map[uint64]*account{},
		closed: map[uint64]error{}, serving: map[uint64]func(bool){},
	}
}

// peerOn returns the peer of a link. If the link is lost, all that is tried on it fails.
func (n *node) peerOn(link *natsbus.Link) *peer {
	if p := n.peers.recent.Load(); p != nil && p.link == link {
		return p
	}
	n.peers.mu.Lock()
	defer n.peers.mu.Unlock()
	p := n.peers.byLink[link]
	if p != nil {
		n.peers.recent.Store(p)
		return p
	}
	p = newPeer(n, link)
	if p.lost = link.Err() != nil; !p.lost { // otherwise Lost may have come and gone
		if n.peers.byLink == nil {
			n.peers.byLink = make(map[*natsbus.Link]*peer)
		}
		n.peers.byLink[link] = p
	}
	return p
}

// unlock releases the lock, with the link watched if and only if something depends on it.
func (p *peer) unlock() {
	busy := len(p.asked)+len(p.accounts)+len(p.serving) > 0
	if busy && p.unwatch == nil && p.link != nil {
		p.unwatch = p.link.Watch()
	} else if !busy && p.unwatch != nil {
		p.unwatch()
		p.unwatch = nil
	}
	p.mu.Unlock()
}

// post sends a packet that needs no answer. If the link has ended, Lost deals with what is left.
func (p *peer) post(parts ...[]byte) {
	if p.link != nil {
		_ = p.link.Post(inbox, parts...)
		return
	}
	data := slices.Concat(parts...)
	p.loop.add(func() { _ = p.receive(data) }) // this node's own packets are well formed
}

// Receive implements natsbus.Handler.
func (n *node) Receive(m natsbus.Message) {
	if err := n.peerOn(m.Link).receive(m.Data); err != nil {
		n.log.Warn("ignored a message for actors", "from", m.Link.Peer().Name, "error", err)
	}
}

func (p *peer) receive(data []byte) error {
	in := wire.Read(data)
	switch kind := packetKind(in.Byte()); {
	case kind == kindTell:
		if actor, method := in.Uint(), in.Take(in.Int()); in.Err() == nil {
			p.serveTell(actor, method, nil, in.Rest())
		}
	case kind == kindTracedTell:
		if actor, method, trace := in.Uint(), in.Take(in.Int()), in.Take(in.Int()); in.Err() == nil {
			p.serveTell(actor, method, trace, in.Rest())
		}
	case kind > kindTell && kind <= kindPing, kind >= kindJSON && kind <= kindRevoke:
		if req := readRequest(kind, &in); in.Err() == nil {
			p.serve(req)
		}
	case kind == kindCancel:
		if number, expired := in.Uint(), in.Bool(); in.Err() == nil {
			p.cancelled(number, expired)
		}
	case kind == kindResponse:
		if number, r := in.Uint(), readResponse(&in); in.Err() == nil {
			p.responded(number, r)
		}
	case kind == kindCredit:
		if actor, count, refusal := in.Uint(), in.Int(), fault.Read(&in); in.Err() == nil {
			p.credited(actor, count, refusal)
		}
	case kind&forKey != 0:
		if req := readRequest(kind, &in); in.Err() == nil {
			p.serveKey(req)
		}
	default:
		in.Reject()
	}
	return in.Err()
}

// Lost implements natsbus.Handler.
func (n *node) Lost(link *natsbus.Link, err error) {
	n.peers.mu.Lock()
	p := n.peers.byLink[link]
	delete(n.peers.byLink, link)
	n.peers.recent.CompareAndSwap(p, nil)
	n.peers.mu.Unlock()
	if p == nil {
		return
	}

	p.mu.Lock()
	asked, accounts, serving := p.asked, p.accounts, p.serving
	p.lost, p.asked, p.accounts, p.serving = true, nil, nil, nil
	for _, a := range accounts {
		a.WakeSenders()
	}
	p.unlock()

	for _, sent := range asked {
		sent.done(response{outcome: outcome{lost, err}})
	}
	for _, cancel := range serving {
		cancel(false)
	}
	// A node that is closing has had all its messages acknowledged, or Shutdown says so.
	for _, a := range accounts {
		if a.Owed() > 0 && !n.closing.Load() {
			report := fmt.Errorf("%s on the way: %w (%w)", fault.Count(a.Owed(), "told message"), err, ErrOutcomeUnknown)
			n.tasks.add(func() { a.to.deadLetter(a.method, nil, report) })
		}
	}
}
