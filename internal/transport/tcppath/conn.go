package tcppath

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync"
)

// gatherBelow is the size up to which joining the parts of a write costs less than listing them for the kernel.
const gatherBelow = 2 << 10

// A Conn is a connection that has passed the proof. It never blocks but in [Conn.Drain] and
// [Conn.Serve], so any goroutine can take a turn at it. One may write while another reads.
type Conn struct {
	// PeerTicket is that of the peer's attempt.
	PeerTicket uint64

	conn    net.Conn
	socket  *socket   // nil if only the calls of a net.Conn, which block, are to be had
	tls     *tls.Conn // or nil
	started bool      // the handshake is over

	// The writer's.
	numbers  map[string]uint16 // of mailboxes
	gathered []byte

	// unsent is what the socket has not taken yet. It has a lock since TLS may write while it reads.
	unsentMu sync.Mutex
	unsent   []byte

	// The reader's.
	records decoder
	drained bool   // the last read emptied the socket
	fetched []byte // without a socket, what Serve has read ahead
}

func newConn(conn net.Conn) *Conn { return &Conn{conn: conn} }

// stream returns the connection as the handshake uses it.
func (c *Conn) stream() io.ReadWriter {
	if c.tls != nil {
		return c.tls
	}
	return c.conn
}

// start ends the handshake.
func (c *Conn) start() { c.socket, c.started = newSocket(c.conn), true }

// TLS reports whether the connection is encrypted.
func (c *Conn) TLS() bool { return c.tls != nil }

// Close ends the connection, and Drain and Serve with it. It waits for a call that Serve is making.
func (c *Conn) Close() {
	if c.socket != nil {
		c.socket.retire()
	}
	_ = c.conn.Close() // the link resends what is lost
}

// A span selects n bytes, from an offset on, of parts that it is shown in order.
type span struct{ offset, n int }

func (s *span) of(part []byte) []byte {
	skipped := min(s.offset, len(part))
	part = part[skipped:]
	part = part[:min(s.n, len(part))]
	s.offset, s.n = s.offset-skipped, s.n-len(part)
	return part
}

// appendTo appends what s selects of parts.
func (s span) appendTo(b []byte, parts [][]byte) []byte {
	for _, part := range parts {
		b = append(b, s.of(part)...)
	}
	return b
}

// Write sends head, and then n bytes of parts from an offset on. It keeps a copy of what the socket
// does not take at once, and then reports that it is full: [Conn.Drain] must come before the next Write.
func (c *Conn) Write(head []byte, parts [][]byte, offset, n int) (full bool, err error) {
	body := span{offset, n}
	if c.tls != nil || n < gatherBelow {
		c.gathered = body.appendTo(append(c.gathered[:0], head...), parts)
		head, parts, body = c.gathered, nil, span{}
	}
	if c.tls != nil {
		if _, err := c.tls.Write(c.gathered); err != nil {
			return false, err
		}
		head = nil
	}
	c.unsentMu.Lock()
	defer c.unsentMu.Unlock()
	sent := 0
	switch {
	case c.socket == nil:
	case len(c.unsent) == 0:
		sent, err = c.socket.write(head, parts, body)
	default:
		var n int
		n, err = c.socket.write(c.unsent, nil, span{})
		c.unsent = c.unsent[:copy(c.unsent, c.unsent[n:])]
	}
	ofHead := min(sent, len(head))
	body.offset, body.n = body.offset+sent-ofHead, body.n-(sent-ofHead)
	c.unsent = body.appendTo(append(c.unsent, head[ofHead:]...), parts)
	return len(c.unsent) > 0, err
}

// Drain waits until the socket has taken all that was written.
func (c *Conn) Drain() error {
	c.unsentMu.Lock()
	unsent := c.unsent
	c.unsent = nil
	c.unsentMu.Unlock()
	_, err := c.conn.Write(unsent)
	c.unsentMu.Lock()
	defer c.unsentMu.Unlock()
	if c.unsent == nil {
		c.unsent = unsent[:0]
	}
	return err
}

// read returns what has arrived, which may be nothing.
func (c *Conn) read(b []byte) (int, error) {
	if c.tls == nil {
		return c.readSocket(b)
	}
	n, err := c.tls.Read(b)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = nil
	}
	return n, err
}

func (c *Conn) readSocket(b []byte) (n int, err error) {
	switch {
	case c.socket == nil:
		n = copy(b, c.fetched)
		c.fetched = c.fetched[n:]
	case !c.drained:
		n, err = c.socket.read(b)
		c.drained = n < len(b)
	}
	return n, err
}

// Refresh starts a turn at reading. Within one, a socket that was found empty is not asked again.
func (c *Conn) Refresh() { c.drained = false }

// Serve calls read whenever something may have arrived, until that or the connection fails. Each call
// must read until there is no more.
func (c *Conn) Serve(read func() error) error {
	if c.socket != nil {
		return c.socket.serve(read)
	}
	buf := make([]byte, bufferSize)
	for {
		if err := read(); err != nil {
			return err
		}
		n, err := c.conn.Read(buf)
		if n == 0 && err != nil {
			return err
		}
		c.fetched = buf[:n]
	}
}

// CanPoll reports whether goroutines other than Serve's may read, and call Mute and Wake.
func (c *Conn) CanPoll() bool { return c.socket != nil }

// Mute says whether others look after the reading. While they do, what arrives wakes no thread.
func (c *Conn) Mute(muted bool) { c.socket.mute(muted) }

// Wake has Serve call its function.
func (c *Conn) Wake() { c.socket.wake() }

// A cipherStream lies beneath TLS. After the handshake it never blocks: it collects what is written,
// and fails a read with a timeout, which is the one error that TLS recovers from.
type cipherStream struct {
	net.Conn
	c *Conn
}

func (s cipherStream) Read(b []byte) (int, error) {
	if !s.c.started {
		return s.Conn.Read(b)
	}
	n, err := s.c.readSocket(b)
	if n == 0 && err == nil {
		err = os.ErrDeadlineExceeded
	}
	return n, err
}

func (s cipherStream) Write(b []byte) (int, error) {
	if !s.c.started {
		return s.Conn.Write(b)
	}
	s.c.unsentMu.Lock()
	defer s.c.unsentMu.Unlock()
	s.c.unsent = append(s.c.unsent, b...)
	return len(b), nil
}
