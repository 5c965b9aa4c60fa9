package actor

import (
	"math"
	"time"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/wire"
)

// inbox is the bus mailbox of all a node's actors. With one for all, messages to different actors
// share NATS frames.
const inbox = "@actor"

// A packetKind is the first byte of a packet, the unit that actors' nodes send each other.
type packetKind uint8

const (
	// Requests. Each but a tell has a number, and gets one response unless it is cancelled.
	kindTell   packetKind = iota + 1 // sent on credit
	kindOffer                        // a tell that is answered once the mailbox has taken or refused it
	kindNotice                       // an offer that a full mailbox takes too
	kindAsk
	kindAfter // answered when the timer is done
	kindEvery
	kindStop
	kindWait // answered when the actor has ended
	kindPing // for no actor

	kindCancel   // a request's number, and whether its deadline has passed
	kindResponse // a request's number, then a response
	kindCredit   // an actor, how many tells to it are settled, and why it refused them, if it did

	// More requests, for a named pool's rank.
	kindJSON     // an ask from a plain NATS client
	kindMsgpack  // likewise
	kindTogether // for rank 0, whose host asks all ranks

	// For a named pool's host.
	kindAttend // answered when it leaves: see package shard
	kindShed   // move ranks to other hosts
	kindStates // the states of ranks that are coming
	kindPart   // its ranks' share of a kindTogether
	kindRevoke // end such a share early

	kindTracedTell // a kindTell with a trace

	// Only with forKey.
	kindPosts   // a batch from a durable actor
	kindQuery   // whether the key's record is rid of its posts to another
	kindActive  // whether the key has a value
	kindDurable // whether its set is
	kindKeys    // the shard's active keys that follow it

	// forKey is added to the kind of a request for a key of a set's shard. Its header ends with a keyHeader.
	forKey packetKind = 0x80
)

// A keyHeader is what a request for a key has besides.
type keyHeader struct {
	key   string
	once  string    // an ask's id, if it has one
	first time.Time // when its first attempt began, if troupe is repeating it
}

func (h *keyHeader) append(b []byte) []byte {
	b = wire.AppendBool(wire.AppendString(wire.AppendString(b, h.key), h.once), !h.first.IsZero())
	if !h.first.IsZero() {
		b = wire.AppendUint(wire.AppendID(b, uint64(h.first.UnixMicro())), uint64(max(time.Since(h.first), 0)))
	}
	return b
}

// readKeyHeader takes the earlier of two accounts of the first attempt. The sender's clock may be ahead,
// and the attempt's age leaves out for how long the link held this one up.
func readKeyHeader(in *wire.Reader) *keyHeader {
	h := &keyHeader{key: in.Text(), once: in.Text()}
	if in.Bool() {
		h.first = time.UnixMicro(int64(in.ID()))
		if byAge := time.Now().Add(-time.Duration(min(in.Uint(), math.MaxInt64))); byAge.Before(h.first) {
			h.first = byAge
		}
	}
	return h
}

// A request is what one node asks of an actor on another.
type request struct {
	kind   packetKind
	number uint64
	actor  uint64
	method string
	period time.Duration // a timer's; or the time left to an ask, 0 if it has no deadline
	chain  []hop         // the actors that wait for an ask
	trace  string        // links the spans of the sender and the method
	key    *keyHeader
	body   []byte
}

// appendTell appends what goes before a told message.
func appendTell(b []byte, actor uint64, method, trace string) []byte {
	if trace == "" {
		return wire.AppendString(wire.AppendUint(append(b, byte(kindTell)), actor), method)
	}
	return wire.AppendString(wire.AppendString(wire.AppendUint(append(b, byte(kindTracedTell)), actor), method), trace)
}

// appendHeader appends all but the body of any request but a tell.
func (r *request) appendHeader(b []byte) []byte {
	start := len(b)
	b = wire.AppendString(wire.AppendUint(append(b, byte(r.kind)), r.actor), r.method)
	b = wire.AppendUint(wire.AppendUint(b, r.number), uint64(max(r.period, 0)))
	b = wire.AppendInt(b, len(r.chain))
	for _, h := range r.chain {
		b = wire.AppendUint(wire.AppendID(b, h.node), h.id)
		b = wire.AppendInt(wire.AppendString(b, h.group), h.rank)
	}
	if b = wire.AppendString(b, r.trace); r.key != nil {
		b[start] |= byte(forKey)
		b = r.key.append(b)
	}
	return b
}

// readRequest reads any request but a tell.
func readRequest(kind packetKind, in *wire.Reader) request {
	r := request{kind: kind &^ forKey, actor: in.Uint(), method: in.Text(), number: in.Uint()}
	r.period = time.Duration(min(in.Uint(), math.MaxInt64))
	for n := in.Count(); n > 0 && in.Err() == nil; n-- {
		r.chain = append(r.chain, hop{identity{in.ID(), in.Uint()}, in.Text(), in.Int()})
	}
	if r.trace = in.Text(); kind&forKey != 0 {
		r.key = readKeyHeader(in)
	}
	r.body = in.Rest()
	return r
}

// A response ends a request. One whose status is notRun may be sent again, there or elsewhere.
type response struct {
	outcome
	closed bool   // the actor takes no more messages
	body   []byte // an ask's reply
}

func (r *response) appendHeader(b []byte, number uint64) []byte {
	b = append(wire.AppendUint(append(b, byte(kindResponse)), number), byte(r.status))
	return fault.Append(wire.AppendBool(b, r.closed), r.err)
}

func readResponse(in *wire.Reader) response {
	r := response{outcome: outcome{status: runStatus(in.Below(int(runStatuses)))}, closed: in.Bool()}
	if r.err, r.body = fault.Read(in), in.Rest(); r.status != ran && r.err == nil {
		in.Reject()
	}
	return r
}
