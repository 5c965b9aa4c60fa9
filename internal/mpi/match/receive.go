package match

import (
	"container/list"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/rt/park"
)

// A Receive is a receive or probe in progress. Whoever removes it from the mailbox's list fills in got
// and fires signal.
type Receive struct {
	signal    park.Signal
	got       message
	from, tag int
	want      *codec.Type // nil for a probe
	room      []byte      // memory of the destination, which a sender may copy to
	exact     bool        // only a message that fills room may be copied there

	// Set while it is among the older receives of a waitList.
	filed  *list.Element
	serial uint64
}

// A paddedReceive shares no cache line with that of another rank.
type paddedReceive struct {
	Receive
	_ [64]byte
}

// Envelope returns that of the message that has matched.
func (r *Receive) Envelope() Envelope { return r.got.Envelope }

// Len returns the length of the message that r has taken.
func (r *Receive) Len() int { return len(r.got.data) }

// Decode stores in *dst the message that r has taken. It may run users' code, and so holds no lock.
func Decode[T any](r *Receive, dst *T) error {
	got := &r.got
	var err error
	adopt := got.owned && len(got.data) > len(r.room)
	if adopt {
		err = codec.Adopt(r.want, got.data, dst)
	} else {
		err = codec.Decode(r.want, got.data, dst)
	}
	if got.recycle != nil {
		got.recycle(adopt)
	}
	return err
}

// Read calls take with the data of the message that r has taken, which may be r's room. take must not keep it.
func (r *Receive) Read(take func([]byte)) {
	if take(r.got.data); r.got.recycle != nil {
		r.got.recycle(false)
	}
}

// fits reports whether a message of that length may be copied to r's room.
func (r *Receive) fits(length int) bool {
	return length == len(r.room) || length < len(r.room) && !r.exact
}

// see ends a probe, or a receive that needs no data, that has left the mailbox's list.
func (r *Receive) see(e Envelope) {
	r.got.Envelope = e
	r.signal.Fire()
}

// complete gives a message to a receive that has been claimed. private is as for fill.
func (r *Receive) complete(e Envelope, data, private []byte) {
	r.got.Envelope = e
	if private == nil && len(data) > smallBytes && r.fits(len(data)) {
		r.got.data, r.got.owned = r.room[:copy(r.room, data)], false
	} else {
		r.got.fill(data, private)
	}
	r.signal.Fire()
}
