package mux

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/rt/rankctx"
	"github.com/troupe/troupe/internal/transport/frame"
	"github.com/troupe/troupe/internal/transport/link"
	"github.com/troupe/troupe/internal/transport/tcppath"
)

const (
	// A write costs as much as queueing dozens of small messages. So a sender writes the socket itself
	// only eagerWrites times in a row. Then it leaves that to the connection's writer, which sends many
	// messages at once, until the peer has said something or the socket has been left alone for burstGap.
	eagerWrites = 2
	burstGap    = 20 * time.Microsecond

	// The most frames and bytes of one write. With TLS, the peer has nothing to do until all are encrypted.
	batchFrames = 32
	batchPlain  = 512 << 10
	batchTLS    = 64 << 10

	// inPlace is the least part of a message that is read straight into that message's memory.
	inPlace = 16 << 10
)

// A directConn drives a link's direct connection. It has a goroutine that writes and one that reads,
// but they only do what nobody else is there for: a sender writes, and a waiter reads.
type directConn struct {
	link      *Link
	conn      *tcppath.Conn
	ticket    uint64 // of this node's attempt
	opened    time.Duration
	batchSize int
	wake      chan struct{} // for the writer
	closed    chan struct{}
	roused    atomic.Bool // the writer has work that nobody has begun; written under Mux.mu

	// Under Mux.mu.
	writing   bool // somebody has the turn to write
	full      bool // the writer must drain the connection first
	burst     int
	lastWrite time.Duration

	// For whoever has the turn to write.
	batch [batchFrames]link.Outgoing
	heads []byte
	parts [2 * batchFrames][]byte

	reading  sync.Mutex // the turn to read; taken before Mux.delivering
	byWaiter bool       // who has it
	piece    tcppath.Piece

	pollState
}

func (d *directConn) current() bool { return d.link.direct.Load() == d }

// The methods from here to write need Mux.mu. Those that write let go of it meanwhile.

func (d *directConn) canWrite() bool { return !d.writing && !d.full && d.current() }

// rouse has the writer look for work.
func (d *directConn) rouse() {
	if !d.roused.Load() {
		d.roused.Store(true)
		select {
		case d.wake <- struct{}{}:
		default:
		}
	}
}

// posted writes a small message that was just queued, unless it is one of a burst.
func (d *directConn) posted() {
	if !d.canWrite() || d.roused.Load() {
		return
	}
	if d.burst >= eagerWrites {
		if d.link.mux.now()-d.lastWrite < burstGap {
			return
		}
		d.burst = eagerWrites - 1
	}
	d.burst++
	d.flush()
}

// flush writes one batch of the link's frames, if there are any and nobody else is writing.
func (d *directConn) flush() {
	m, state := d.link.mux, d.link.state
	if !d.canWrite() {
		return
	}
	if d.roused.Load() {
		d.roused.Store(false)
	}
	count := 0
	for size := 0; count < len(d.batch) && size < d.batchSize && m.endpoint.NextDirect(&d.batch[count], state); count++ {
		size += len(d.batch[count].Body)
	}
	if count == 0 {
		return
	}
	d.writing = true
	m.unlock()

	heads, size := d.heads[:0], 0
	for i := range count {
		out, start := &d.batch[i], len(heads)
		heads = d.conn.AppendRecord(heads, out.Mailbox, out.Frame, len(out.Body))
		d.parts[2*i], d.parts[2*i+1] = heads[start:], out.Body
		size += len(out.Body)
	}
	d.heads = heads
	full, err := d.conn.Write(nil, d.parts[:2*count], 0, len(heads)+size)
	clear(d.parts[:2*count])

	m.mu.Lock()
	for i := range count {
		d.batch[i].Release()
	}
	d.wrote(full, err)
}

// writeReserved writes as much of a large message as the peer's window and the socket take, from the
// sender's own memory. The connection must be free to write.
func (d *directConn) writeReserved(r link.Reservation, size int, parts [][]byte) {
	m, out := d.link.mux, &d.batch[0]
	var (
		full bool
		err  error
	)
	d.writing = true
	for !full && err == nil && d.current() {
		offset, n := m.endpoint.NextReserved(out, d.link.state, r, d.batchSize+link.Small)
		if n == 0 {
			break
		}
		m.unlock()
		d.heads = d.conn.AppendRecord(d.heads[:0], out.Mailbox, out.Frame, n)
		if offset == 0 {
			d.heads, n = frame.AppendLength(d.heads, size), n-frame.MaxLength
		} else {
			offset -= frame.MaxLength
		}
		full, err = d.conn.Write(d.heads, parts, offset, n)
		m.mu.Lock()
	}
	d.wrote(full, err)
}

// wrote ends a turn to write.
func (d *directConn) wrote(full bool, err error) {
	m := d.link.mux
	d.writing, d.full = false, full
	if d.burst >= eagerWrites {
		d.lastWrite = m.now()
	}
	switch {
	case err != nil:
		m.broke(d, err)
	case full || d.link.state.HasDirect():
		d.rouse()
	}
}

// write is the connection's writer.
func (d *directConn) write() {
	m := d.link.mux
	for {
		select {
		case <-d.wake:
		case <-d.closed:
			return
		}
		m.mu.Lock()
		d.roused.Store(false)
		if d.full && !d.writing {
			d.writing = true
			m.mu.Unlock()
			err := d.conn.Drain()
			m.mu.Lock()
			d.wrote(false, err)
		}
		d.flush()
		m.unlock()
	}
}

// serve is the connection's reader.
func (d *directConn) serve() {
	d.fail(d.conn.Serve(func() error {
		d.reading.Lock()
		defer d.reading.Unlock()
		d.byWaiter = false
		d.conn.Refresh()
		for {
			if got, err := d.read(); !got || err != nil {
				return err
			}
		}
	}))
}

func (d *directConn) fail(err error) {
	m := d.link.mux
	m.mu.Lock()
	defer m.unlock()
	m.broke(d, err)
}

// read reads once and delivers what has come, and reports whether that was anything. It needs d.reading.
func (d *directConn) read() (bool, error) {
	if n, seq := d.conn.Expected(); n >= inPlace {
		if got, tried, err := d.readInPlace(seq); tried {
			return got, err
		}
	}
	got, readErr := d.conn.Fill()
	if !got {
		return false, readErr
	}
	m := d.link.mux
	m.delivering.Lock()
	defer m.delivering.Unlock()
	for {
		if ok, err := d.conn.Next(&d.piece); !ok {
			return true, cmp.Or(err, readErr)
		}
		d.deliver()
	}
}

// readInPlace reads the bytes at seq into the message that lacks them, if there is one.
func (d *directConn) readInPlace(seq uint64) (got, tried bool, err error) {
	l := d.link
	l.mux.delivering.Lock()
	defer l.mux.delivering.Unlock()
	room := l.inbound.Room()
	if seq != l.assembled || len(room) < inPlace {
		return false, false, nil
	}
	if got, err = d.conn.ReadInto(&d.piece, room); got {
		d.deliver()
	}
	return got, true, err
}

// deliver is [Mux.Deliver] for d.piece. The caller holds Mux.delivering.
func (d *directConn) deliver() {
	l, m, f := d.link, d.link.mux, &d.piece.Frame
	var stream []byte
	m.mu.Lock()
	if d.current() {
		stream = m.endpoint.ReceiveDirect(l.state, f)
		l.wakeSenders()
		if len(stream) > 0 {
			d.burst = 0
			l.load.add(len(stream))
		}
		if f.Flags&frame.Ask != 0 {
			d.flush()
		}
	}
	losses := len(m.lost) > 0
	m.unlock()
	f.Body = nil
	handle := func() {
		if losses {
			m.reportLosses(l)
		}
		m.dispatch(l, d.piece.Mailbox, stream, false)
	}
	if d.byWaiter {
		rankctx.Outside(handle) // a handler is no part of the waiter's rank
	} else {
		handle()
	}
}
