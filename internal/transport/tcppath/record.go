package tcppath

import (
	"cmp"
	"encoding/binary"

	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/transport/frame"
)

// A connection carries records. Each is a prefix, the name of a mailbox if it is new, and a frame:
//
//	bytes 0-3  the length of the frame's body
//	bytes 4-5  the length of the rest of the frame
//	bytes 6-7  the mailbox's number; 0 for none
//	bytes 8-9  the length of the name that this number has from now on; 0 if it keeps its name
const (
	prefixSize = 10

	maxHead      = frame.HeaderSize + binary.MaxVarintLen16 + frame.MaxName
	maxMailbox   = 4 << 10 // more than a subject of NATS allows
	maxMailboxes = 1 << 10 // numbers in use at a time

	bufferSize = 64 << 10
)

var order = binary.LittleEndian

// AppendRecord appends all of a record but the frame's body. Records must be written in the order of these calls.
func (c *Conn) AppendRecord(b []byte, mailbox string, head []byte, body int) []byte {
	number, known := c.numbers[mailbox]
	if known || mailbox == "" {
		mailbox = ""
	} else {
		if c.numbers == nil || len(c.numbers) == maxMailboxes {
			c.numbers = map[string]uint16{}
		}
		number = uint16(len(c.numbers) + 1)
		c.numbers[mailbox] = number
	}
	b = order.AppendUint16(order.AppendUint32(b, uint32(body)), uint16(len(head)))
	b = order.AppendUint16(order.AppendUint16(b, number), uint16(len(mailbox)))
	return append(append(b, mailbox...), head...)
}

// A Piece is a frame, or a part of a long one that is a frame in its own right.
type Piece struct {
	frame.Frame
	Mailbox string
}

// A decoder finds the frames in what a connection has read. It gives out a body as that arrives, so
// it needs no more memory for a long one.
type decoder struct {
	sender    string // its name, kept so that acknowledgements allocate nothing
	buf       []byte
	unread    []byte   // in buf
	mailboxes []string // by number, less one

	current Piece // the frame whose body is under way, with Seq at the next byte
	missing int   // of that body
}

// fill reads more with read, and reports whether anything came. Next must have found no piece.
func (d *decoder) fill(read func([]byte) (int, error)) (bool, error) {
	if d.buf == nil {
		d.buf = make([]byte, bufferSize)
	}
	kept := copy(d.buf, d.unread)
	n, err := read(d.buf[kept:])
	d.unread = d.buf[:kept+n]
	return n > 0, err
}

// next sets p to the next piece that was read, and reports whether there was one.
func (d *decoder) next(p *Piece) (bool, error) {
	if d.missing == 0 {
		if ok, err := d.begin(); !ok {
			return false, err
		}
	}
	n := min(d.missing, len(d.unread))
	if n == 0 && d.missing > 0 {
		return false, nil
	}
	d.cut(p, d.unread[:n])
	d.unread = d.unread[n:]
	return true, nil
}

// begin reads a record up to its body, if as much has come.
func (d *decoder) begin() (bool, error) {
	b := d.unread
	if len(b) < prefixSize {
		return false, nil
	}
	body, head, number, name := order.Uint32(b), int(order.Uint16(b[4:])), int(order.Uint16(b[6:])), int(order.Uint16(b[8:]))
	known := len(d.mailboxes)
	if name > 0 {
		known = min(known+1, maxMailboxes)
	}
	if body >= 1<<30 || head > maxHead || name > maxMailbox || number > known || name > 0 && number == 0 {
		return false, wire.ErrMalformed
	}
	if b = b[prefixSize:]; len(b) < name+head {
		return false, nil
	}
	d.current.Name = d.sender
	if err := d.current.Decode(b[name : name+head]); err != nil || len(d.current.Body) > 0 {
		return false, wire.ErrMalformed
	}
	d.sender = cmp.Or(d.current.Name, d.sender)
	if number > len(d.mailboxes) {
		d.mailboxes = append(d.mailboxes, "")
	}
	if name > 0 {
		d.mailboxes[number-1] = string(b[:name])
	}
	if d.current.Mailbox = ""; number > 0 {
		d.current.Mailbox = d.mailboxes[number-1]
	}
	d.unread, d.missing = b[name+head:], int(body)
	return true, nil
}

// cut sets p to the piece of the current frame that has the next bytes of its body.
func (d *decoder) cut(p *Piece, body []byte) {
	d.missing -= len(body)
	*p = d.current
	p.Body = body
	p.Backlog = max(p.Backlog, p.Backlog+uint32(d.missing)) // unless that overflows
	if d.missing > 0 {
		p.Flags = 0 // they count once, when all of the frame is there
	}
	d.current.Seq += uint64(len(body))
}

// Next sets p to the next piece among the bytes read so far, and reports whether there was one. Its
// body is valid until the next [Conn.Fill].
func (c *Conn) Next(p *Piece) (bool, error) { return c.records.next(p) }

// Fill reads what has arrived, and reports whether that was anything. Next must have found no piece.
func (c *Conn) Fill() (bool, error) { return c.records.fill(c.read) }

// Expected returns how many bytes of a body come next, and their position in the link's stream. Next
// must have found no piece.
func (c *Conn) Expected() (n int, seq uint64) { return c.records.missing, c.records.current.Seq }

// ReadInto is Fill and Next for bytes that are Expected: it reads them straight into room.
func (c *Conn) ReadInto(p *Piece, room []byte) (bool, error) {
	n, err := c.read(room[:min(len(room), c.records.missing)])
	if n > 0 {
		c.records.cut(p, room[:n])
	}
	return n > 0, err
}
