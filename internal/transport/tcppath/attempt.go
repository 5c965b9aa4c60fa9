package tcppath

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"
)

// stagger is the head start of each address over the next.
const stagger = 100 * time.Millisecond

// An Attempt is one try at a connection with a peer. Both nodes make one, exchange their offers, and
// dial each other, since either may be behind NAT or a firewall. Of the connections that pass the
// proof, the node with the lower ID picks the first.
type Attempt struct {
	path    *Path
	peer    uint64
	ticket  uint64
	secret  [32]byte
	offer   func() *Offer
	ctx     context.Context
	cancel  context.CancelFunc
	result  chan *Conn
	running sync.WaitGroup

	heard chan struct{} // closed once first is set
	first *Offer        // of the peer; its later ones have the same key and way through NATS

	mu      sync.Mutex
	dialled uint64 // the ticket of the last offer
	picked  bool
	err     error // of the likeliest address; the failures of the others say little
}

// Begin starts to accept a connection from the node with that ID. It does no I/O.
func (p *Path) Begin(peer uint64) *Attempt {
	a := &Attempt{path: p, peer: peer, result: make(chan *Conn, 1), heard: make(chan struct{})}
	a.ctx, a.cancel = context.WithCancel(context.Background())
	rand.Read(a.secret[:])
	a.offer = sync.OnceValue(func() *Offer {
		return &Offer{
			Ticket: a.ticket, secret: a.secret, key: p.identity.fingerprint,
			host: p.host, secure: p.relay.Secure, plain: hash(p.relay.Plain), addresses: p.addresses(),
		}
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastTicket++
	a.ticket = p.lastTicket
	p.attempts[a.ticket] = a
	return a
}

// Ticket returns that of the attempt's offer.
func (a *Attempt) Ticket() uint64 { return a.ticket }

// Offer returns what the peer must be told. It may ask the system for its addresses.
func (a *Attempt) Offer() *Offer { return a.offer() }

// Result gives the connection, if one is made.
func (a *Attempt) Result() <-chan *Conn { return a.result }

// Dial tries the addresses of the peer's offer in the background, unless it has tried that offer.
// No caller gets in before the first Dial.
func (a *Attempt) Dial(o *Offer) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if o.Ticket <= a.dialled || a.ctx.Err() != nil {
		return
	}
	if a.dialled = o.Ticket; a.first == nil {
		a.first = o
		close(a.heard)
	}
	tried := 0
	for _, address := range o.addresses {
		if address.Addr().IsLoopback() && o.host != a.path.host {
			continue
		}
		rank := tried
		tried++
		a.running.Go(func() {
			select {
			case <-time.After(time.Duration(rank) * stagger):
				if err := a.dial(o, address); err != nil && rank == 0 {
					a.fail(err)
				}
			case <-a.ctx.Done():
			}
		})
	}
}

func (a *Attempt) dial(o *Offer, address netip.AddrPort) error {
	conn, err := new(net.Dialer).DialContext(a.ctx, "tcp", address.String())
	if err != nil {
		return err
	}
	secure := needsTLS(a.Offer(), o, addrPort(conn.LocalAddr()).Addr(), address.Addr())
	err = a.settle(conn, func() (*Conn, error) {
		h := hello{node: a.peer, to: o.Ticket, from: a.ticket, secure: secure}
		if err := prove(conn, &h, &o.secret); err != nil {
			return nil, err
		}
		return a.path.secure(conn, secure, o.key, true)
	}, o.Ticket)
	if err != nil {
		return fmt.Errorf("what answers at %v is not that node: %w", address, err)
	}
	return nil
}

// answer takes over a connection whose caller has passed the proof.
func (a *Attempt) answer(conn net.Conn, h *hello) {
	// The caller reports a failure: it knows which address it tried.
	_ = a.settle(conn, func() (*Conn, error) {
		if !h.secure && needsTLS(a.Offer(), a.first, addrPort(conn.LocalAddr()).Addr(), addrPort(conn.RemoteAddr()).Addr()) {
			return nil, errProof
		}
		return a.path.secure(conn, h.secure, a.first.key, false)
	}, h.from)
}

var errNotPicked = errors.New("another connection was picked")

// settle takes over a connection. It finishes the handshake with open, and makes the connection the
// attempt's result if the two nodes pick it.
func (a *Attempt) settle(conn net.Conn, open func() (*Conn, error), peerTicket uint64) error {
	stop := context.AfterFunc(a.ctx, func() { _ = conn.Close() })
	c, err := open()
	if err == nil {
		err = a.pick(c)
	}
	if err == nil {
		err = conn.SetDeadline(time.Time{})
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if stop() && err == nil && a.ctx.Err() == nil && len(a.result) == 0 {
		c.PeerTicket = peerTicket
		c.start()
		a.result <- c
		a.cancel()
		return nil
	}
	_ = conn.Close()
	return err
}

// pick has one node say that c is the connection, and the other wait for that.
func (a *Attempt) pick(c *Conn) error {
	word := []byte{1}
	if a.path.self > a.peer {
		_, err := io.ReadFull(c.stream(), word)
		return err
	}
	a.mu.Lock()
	late := a.picked
	a.picked = true
	a.mu.Unlock()
	if late {
		return errNotPicked
	}
	_, err := c.stream().Write(word)
	return err
}

func (a *Attempt) fail(err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.ctx.Err() == nil {
		a.err = err
	}
}

// Err says why there is no result so far.
func (a *Attempt) Err() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.err != nil:
		return a.err
	case a.dialled == 0:
		return errors.New("the other node did not answer the offer")
	}
	return errors.New("neither node reached the other's port: check the firewall")
}

// Close ends the attempt and its secret. It closes a result that was not taken.
func (a *Attempt) Close() {
	a.path.mu.Lock()
	delete(a.path.attempts, a.ticket)
	a.path.mu.Unlock()
	a.mu.Lock()
	a.cancel()
	a.mu.Unlock()
	a.running.Wait()
	select {
	case c := <-a.result:
		c.Close()
	default:
	}
}
