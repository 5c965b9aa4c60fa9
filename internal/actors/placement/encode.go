package placement

import (
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe/internal/encoding/wire"
)

// MaxSize is the number of ranks in the largest pool.
const MaxSize = 1 << 20

// The first byte of an encoded table. The two formats have one layout: the later number keeps out the
// first release, whose nodes would take ranks that nobody else can reach.
const (
	legacyFormat = 1
	format       = 2
)

// Append appends the table's encoding, whose length goes by hosts and spans, not by ranks.
func (t *Table) Append(b []byte) []byte {
	first := byte(format)
	if t.Legacy {
		first = legacyFormat
	}
	b = wire.AppendUint(wire.AppendID(append(b, first), t.ID), t.Version)
	b = wire.AppendInt(b, len(t.Hosts))
	for _, h := range t.Hosts {
		b = wire.AppendID(wire.AppendString(wire.AppendID(b, h.ID), h.Node), h.NodeID)
		b = wire.AppendUint(wire.AppendBool(wire.AppendBool(b, h.ViaNATS), h.Leaving), uint64(h.Lease))
		b = wire.AppendInt(wire.AppendInt(b, h.Mailbox), h.Overflow)
	}
	b = wire.AppendInt(b, len(t.Spans))
	for _, s := range t.Spans {
		b = wire.AppendInt(wire.AppendInt(b, s.End-s.Start), t.index(s.Owner)+1)
		b = wire.AppendUint(wire.AppendUint(b, s.Epoch), s.Prior)
	}
	for i, h := range t.Hosts { // last, where a release that knows no identities does not look
		if h.Identity != "" {
			b = wire.AppendID(wire.AppendString(wire.AppendInt(b, i), h.Identity), h.Replaces)
		}
	}
	return b
}

// Decode reads what [Table.Append] wrote.
func Decode(data []byte) (*Table, error) {
	in := wire.Read(data)
	got := in.Byte()
	if got != format && got != legacyFormat {
		return nil, fmt.Errorf("the pool's record has format %d, and this node reads %d: build every node with the same release", got, format)
	}
	t := &Table{ID: in.ID(), Version: in.Uint(), Legacy: got == legacyFormat}
	seen := map[uint64]bool{0: true}
	for n := in.Count(); n > 0 && in.Err() == nil; n-- {
		h := Host{
			ID: in.ID(), Node: in.Text(), NodeID: in.ID(), ViaNATS: in.Bool(), Leaving: in.Bool(),
			Lease: time.Duration(in.Uint()), Mailbox: in.Int(), Overflow: in.Int(),
		}
		if seen[h.ID] || h.Lease <= 0 || h.Mailbox == 0 {
			in.Reject()
		}
		seen[h.ID], t.Hosts = true, append(t.Hosts, h)
	}
	for n := in.Count(); n > 0 && in.Err() == nil; n-- {
		s := Span{Start: t.Size, End: t.Size + in.Below(MaxSize-t.Size+1)}
		if i := in.Below(len(t.Hosts) + 1); i > 0 {
			s.Owner = t.Hosts[i-1].ID
		}
		if s.Epoch, s.Prior = in.Uint(), in.Uint(); s.End == s.Start {
			in.Reject()
		}
		t.Size, t.Spans = s.End, append(t.Spans, s)
	}
	for in.Len() > 0 {
		if i, identity, replaces := in.Below(len(t.Hosts)), in.Text(), in.ID(); in.Err() == nil && identity != "" {
			t.Hosts[i].Identity, t.Hosts[i].Replaces = identity, replaces
		} else {
			in.Reject()
		}
	}
	if in.Err() != nil || t.Size == 0 {
		return nil, errors.New("the pool's record is damaged: stop its hosts, and remove it with \"troupe store -clean NAME\"")
	}
	return t, nil
}
