package natstest

import (
	"net"
	"sync"
	"testing"
)

// A Proxy forwards TCP connections, and can break or stall them.
type Proxy struct {
	listener net.Listener
	running  sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond
	target  string
	stalled bool
	down    bool
	conns   map[net.Conn]struct{}
}

// NewProxy starts a proxy on loopback for the address target, such as [Addr] returns.
func NewProxy(t testing.TB, target string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &Proxy{listener: listener, target: target, conns: map[net.Conn]struct{}{}}
	p.changed.L = &p.mu
	p.running.Go(p.accept)
	t.Cleanup(func() {
		_ = listener.Close()
		p.Cut()
		p.running.Wait()
	})
	return p
}

// Addr returns the proxy's own address.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// ClientURL returns the URL by which a NATS client goes through the proxy.
func (p *Proxy) ClientURL() string { return "nats://" + p.Addr() }

// Redirect sends later connections to another address.
func (p *Proxy) Redirect(target string) { p.change(func() { p.target = target }) }

// Drop closes the present connections, and loses what is in flight. New ones are accepted.
func (p *Proxy) Drop() { p.change(p.closeAll) }

// Cut is Drop, and turns new connections away until Heal.
func (p *Proxy) Cut() {
	p.change(func() {
		p.down = true
		p.closeAll()
	})
}

// Stall stops all bytes until Heal, but closes nothing, as a partition or a paused process would.
func (p *Proxy) Stall() { p.change(func() { p.stalled = true }) }

// Heal ends a Cut or a Stall.
func (p *Proxy) Heal() { p.change(func() { p.stalled, p.down = false, false }) }

func (p *Proxy) change(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
	p.changed.Broadcast()
}

func (p *Proxy) closeAll() {
	for c := range p.conns {
		_ = c.Close()
	}
	clear(p.conns)
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.change(func() {
			if !p.connect(client) {
				_ = client.Close()
			}
		})
	}
}

func (p *Proxy) connect(client net.Conn) bool {
	if p.down || p.target == "" {
		return false
	}
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		return false
	}
	p.conns[client], p.conns[server] = struct{}{}, struct{}{}
	p.running.Go(func() { p.forward(client, server) })
	p.running.Go(func() { p.forward(server, client) })
	return true
}

func (p *Proxy) forward(to, from net.Conn) {
	defer p.change(func() {
		_, _ = to.Close(), from.Close()
		delete(p.conns, to)
		delete(p.conns, from)
	})
	buf := make([]byte, 32<<10)
	for {
		n, err := from.Read(buf)
		p.awaitFlow(from)
		if err != nil {
			return
		}
		if _, err := to.Write(buf[:n]); err != nil {
			return
		}
	}
}

// awaitFlow waits while the proxy is stalled and c is open.
func (p *Proxy) awaitFlow(c net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, open := p.conns[c]; open && p.stalled; _, open = p.conns[c] {
		p.changed.Wait()
	}
}
