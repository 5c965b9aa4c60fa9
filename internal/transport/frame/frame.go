// Package frame lays out what nodes send each other.
//
// A frame is one NATS message, or one record of a direct connection: a [Header], the sender's name
// unless the frame is [Data], and a body.
// The bodies of a link's Data frames form one stream of messages, each after its length, which may
// be cut anywhere. An [Assembler] takes that stream apart again.
//
// It does no I/O, and may import only the layers below the transport.
package frame

import (
	"encoding/binary"

	"github.com/troupe/troupe/internal/encoding/wire"
)

const (
	// HeaderSize is a multiple of 8, so that a body is as well aligned as its frame.
	HeaderSize = 56

	// MaxName is the length in bytes of the longest name of a node.
	MaxName = 256
)

// Kind says what a frame is for.
type Kind uint8

// The kinds of frame.
const (
	Data     Kind = iota // a piece of a link's stream
	Refuse               // the sender does not speak the receiver's version
	Status               // Data without a body: handshake, acknowledgement and probe
	Reset                // the sender has given the link up
	Bye                  // the sender has closed for good
	Echo                 // a node's heartbeat to itself
	Announce             // a body for whoever listens
	Offer                // a body about a direct connection for the link
)

// Flags qualify a Data or Status frame.
type Flags uint8

// The flags.
const (
	Ask Flags = 1 << iota // answer at once
	Gap                   // the stream broke off at Ack, in the round Missed
)

// A Header starts every frame. Positions in a stream count bytes from its start.
type Header struct {
	Kind    Kind
	Flags   Flags
	Round   uint16 // how often the sender has gone back in its stream, modulo 65,536
	Missed  uint16 // with Gap, the receiver's Round in which the sender saw the gap
	Node    uint64 // the sender's incarnation
	From    uint64 // the sender's number for the link; a later link has a higher one
	To      uint64 // the receiver's number for the link, or 0 if the sender has not heard it
	Seq     uint64 // the position of the body in the sender's stream
	Ack     uint64 // how much of the receiver's stream has arrived
	Window  uint32 // how far past Ack the receiver may send
	Backlog uint32 // how much the sender has queued past the body, at least
}

// A Frame is a decoded frame.
type Frame struct {
	Header
	Version uint8  // the one agreed for the link; before that, and outside links, the sender's oldest
	Highest uint8  // the sender's highest version
	Name    string // the sender's; Data frames leave it out
	Body    []byte
}

var order = binary.LittleEndian

// Append appends all of a frame but its body, for a receiver whose versions are not known.
func Append(b []byte, h *Header, name string) []byte {
	b = append(b, Oldest, byte(h.Kind), byte(h.Flags), Version)
	b = order.AppendUint16(b, h.Round)
	b = order.AppendUint16(b, h.Missed)
	b = order.AppendUint64(b, h.Node)
	b = order.AppendUint64(b, h.From)
	b = order.AppendUint64(b, h.To)
	b = order.AppendUint64(b, h.Seq)
	b = order.AppendUint64(b, h.Ack)
	b = order.AppendUint32(b, h.Window)
	b = order.AppendUint32(b, h.Backlog)
	if h.Kind == Data {
		return b
	}
	return wire.AppendString(b, name)
}

// Decode sets f to the frame in b, which the body aliases. It fails with [wire.ErrMalformed].
// If f has the sender's name already, it allocates nothing.
func (f *Frame) Decode(b []byte) error {
	if len(b) < HeaderSize {
		return wire.ErrMalformed
	}
	known := f.Name
	*f = Frame{
		Version: b[0],
		Highest: b[3],
		Header: Header{
			Kind:    Kind(b[1]),
			Flags:   Flags(b[2]),
			Round:   order.Uint16(b[4:]),
			Missed:  order.Uint16(b[6:]),
			Node:    order.Uint64(b[8:]),
			From:    order.Uint64(b[16:]),
			To:      order.Uint64(b[24:]),
			Seq:     order.Uint64(b[32:]),
			Ack:     order.Uint64(b[40:]),
			Window:  order.Uint32(b[48:]),
			Backlog: order.Uint32(b[52:]),
		},
	}
	r := wire.Read(b[HeaderSize:])
	if f.Kind != Data {
		name := r.Take(r.Below(MaxName + 1))
		if f.Name = known; string(name) != known {
			f.Name = string(name)
		}
		if f.Name == "" {
			r.Reject()
		}
	}
	if f.Version == Version && f.Kind > Offer {
		r.Reject()
	}
	f.Body = r.Rest()
	return r.Err()
}
