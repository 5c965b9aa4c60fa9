// Package tcppath carries the frames of a link over a TCP connection between its two nodes.
//
// It owns the listener, the offers by which two nodes learn each other's addresses, the proof that
// opens a connection, TLS, and the records in which frames travel. Which links get a connection, and
// who reads and writes it, is up to its caller. It may import frame and the layers below the transport.
package tcppath

import (
	"container/list"
	"errors"
	"fmt"
	"hash/fnv"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"
)

const (
	// Timeout is how long an [Attempt] should be given, and how long a caller has for its proof.
	Timeout = 5 * time.Second

	// maxUnproven is how many callers may be in their handshakes. One more ends the oldest.
	maxUnproven = 256
)

// A Relay is what a node knows of its way to the others through NATS.
type Relay struct {
	// Local is the address by which the node reaches NATS, or at which its own server meets a cluster.
	Local netip.Addr

	// Clustered says that the server has others behind it, and so the nodes may be on other hosts
	// although each reaches its server on loopback.
	Clustered bool

	// Secure says that some part of the way has TLS.
	Secure bool

	// Plain names the server or cluster if the whole way through it is known to have no TLS.
	Plain string
}

// A Path is a node's listener, with its attempts to connect. It is safe for concurrent use.
type Path struct {
	self     uint64
	relay    Relay
	host     uint64
	identity identity
	listener net.Listener
	running  sync.WaitGroup

	mu         sync.Mutex
	lastTicket uint64
	attempts   map[uint64]*Attempt // by ticket
	unproven   list.List           // of net.Conn, oldest first
}

// CheckAddress returns an error if address, unless it is empty, does not have the form that Listen needs.
func CheckAddress(address string) error {
	_, port, splitErr := net.SplitHostPort(address)
	if _, err := strconv.ParseUint(port, 10, 16); address != "" && (splitErr != nil || err != nil) {
		return fmt.Errorf("%.80q is not host:port, such as 10.0.0.5:7400 or :7400", address)
	}
	return nil
}

// Listen opens the path of the node with the ID self. Without an address it takes a free port: on
// loopback if the relay shows no need for more, and else on every interface.
func Listen(address string, self uint64, relay Relay) (*Path, error) {
	if address == "" {
		address = ":0"
		if !relay.Clustered && (!relay.Local.IsValid() || relay.Local.IsLoopback()) {
			address = "127.0.0.1:0"
		}
	}
	id, err := newIdentity()
	if err != nil {
		return nil, fmt.Errorf("make a key: %w", err)
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname() // without one, a loopback address is tried in vain at worst
	p := &Path{self: self, relay: relay, host: hash(host), identity: id, listener: listener, attempts: map[uint64]*Attempt{}}
	p.running.Go(p.accept)
	return p, nil
}

// hash returns 0 only for the empty string.
func hash(s string) uint64 {
	if s == "" {
		return 0
	}
	h := fnv.New64a()
	_, _ = h.Write([]byte(s)) // never fails
	return h.Sum64() | 1
}

// Addr returns the listener's address.
func (p *Path) Addr() netip.AddrPort { return addrPort(p.listener.Addr()) }

func addrPort(a net.Addr) netip.AddrPort {
	tcp, _ := a.(*net.TCPAddr) // nil gives the zero value
	return netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap(), tcp.AddrPort().Port())
}

// addresses returns where the listener may be reached, the likeliest first.
func (p *Path) addresses() []netip.AddrPort {
	at := p.Addr()
	if !at.Addr().IsUnspecified() {
		return []netip.AddrPort{at}
	}
	var v4, v6 []netip.Addr
	all, _ := net.InterfaceAddrs() // the relay's remains
	for _, a := range all {
		switch prefix, _ := netip.ParsePrefix(a.String()); {
		case !prefix.Addr().IsGlobalUnicast():
		case prefix.Addr().Is4():
			v4 = append(v4, prefix.Addr())
		default:
			v6 = append(v6, prefix.Addr())
		}
	}
	ips := slices.Concat([]netip.Addr{p.relay.Local}, v4, v6) // IPv4 first, as a host has few of those
	if len(ips) == 1 {
		ips = append(ips, netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	}
	var addresses []netip.AddrPort
	for _, ip := range ips {
		if a := netip.AddrPortFrom(ip, at.Port()); dialable(a) && len(addresses) < maxAddresses && !slices.Contains(addresses, a) {
			addresses = append(addresses, a)
		}
	}
	return addresses
}

// dialable rules out link-local, multicast, broadcast and unspecified addresses.
func dialable(a netip.AddrPort) bool {
	ip := a.Addr().Unmap()
	return a.Port() != 0 && (ip.IsGlobalUnicast() || ip.IsLoopback())
}

func (p *Path) accept() {
	for {
		conn, err := p.listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // such as too many open files, which may pass
			time.Sleep(50 * time.Millisecond)
		default:
			p.admit(conn)
		}
	}
}

// admit lets a caller try its proof, if any caller is expected.
func (p *Path) admit(conn net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.attempts) == 0 {
		_ = conn.Close()
		return
	}
	if p.unproven.Len() >= maxUnproven {
		p.endOldest()
	}
	entry := p.unproven.PushBack(conn)
	p.running.Go(func() {
		_ = conn.SetDeadline(time.Now().Add(Timeout)) // if it fails, so will the reading
		a, h, err := p.challenge(conn)
		p.mu.Lock()
		p.unproven.Remove(entry)
		p.mu.Unlock()
		if err != nil {
			_ = conn.Close()
			return
		}
		a.answer(conn, h)
	})
}

// endOldest hangs up on the caller that has had the most time for its proof. The caller holds mu.
func (p *Path) endOldest() {
	_ = p.unproven.Remove(p.unproven.Front()).(net.Conn).Close()
}

// Close stops listening. Every Attempt must have been closed. Connections that they gave stay open.
func (p *Path) Close() {
	_ = p.listener.Close()
	p.mu.Lock()
	for p.unproven.Len() > 0 {
		p.endOldest()
	}
	p.mu.Unlock()
	p.running.Wait()
}
