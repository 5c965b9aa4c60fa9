package troupetest

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
)

// A cable dials a node's connections, and can be cut. As in a real partition, neither end is told:
// the connection stays open and carries nothing.
type cable struct {
	mu      sync.Mutex
	cuts    int
	current *lossyConn
}

func (c *cable) Dial(network, address string) (net.Conn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cuts > 0 {
		return nil, errors.New("troupetest: the node is cut off")
	}
	conn, err := net.DialTimeout(network, address, patience)
	if err != nil {
		return nil, err
	}
	c.current = &lossyConn{Conn: conn}
	return c.current, nil
}

func (c *cable) cut() (heal func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cuts++
	c.current.dropping.Store(true)
	return sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.cuts--; c.cuts == 0 {
			// A stream with bytes missing cannot go on. Closing it makes the client dial again.
			_ = c.current.Close()
		}
	})
}

func (c *cable) isCut() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.cuts > 0
}

type lossyConn struct {
	net.Conn
	dropping atomic.Bool // never cleared
}

func (c *lossyConn) Read(p []byte) (int, error) {
	for {
		n, err := c.Conn.Read(p)
		if !c.dropping.Load() {
			return n, err
		}
		if err != nil {
			return 0, err
		}
	}
}

func (c *lossyConn) Write(p []byte) (int, error) {
	if c.dropping.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}
