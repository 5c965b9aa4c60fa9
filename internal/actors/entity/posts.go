package entity

import (
	"github.com/troupe/troupe/internal/actors/durable"
	"github.com/troupe/troupe/internal/encoding/record"
	"github.com/troupe/troupe/internal/encoding/wire"
)

// This file has the packets between entities.

// A Kind says what a packet is.
type Kind uint8

// The kinds.
const (
	Posts Kind = iota // a batch, answered by a receipt
	Query             // about a mark, answered by a clock
)

// reportAfter is after how many failures in a row a sender says that its posts wait. By then it is not a move.
const reportAfter = 8

func appendTime(b []byte, t record.Time) []byte { return wire.AppendID(b, uint64(t)) }
func readTime(in *wire.Reader) record.Time      { return record.Time(in.ID()) }

func (v *env) packet(t record.Time) []byte {
	return appendTime(wire.AppendString(wire.AppendString(make([]byte, 0, 128), v.host.set), v.key), t)
}

// send passes on the answer, unless the machine has been dormant since.
func (v *env) send(to Address, kind Kind, body []byte, answered func(in *wire.Reader, err error)) {
	e, generation := (*Entity)(v), v.generation
	e.later(func() {
		e.host.runtime.Send(to, kind, body, func(body []byte, err error) {
			e.mu.Lock()
			defer e.unlockUnderLock()
			if in := wire.Read(body); e.generation == generation {
				answered(&in, err)
			}
		})
	})
}

func (v *env) Deliver(to Address, b durable.Batch) {
	body := v.packet(b.Clock)
	for _, p := range b.Posts {
		body = wire.AppendBytes(wire.AppendString(appendTime(body, p.Number), p.Method), p.Message)
	}
	v.send(to, Posts, body, func(in *wire.Reader, err error) {
		receipt := durable.Receipt{Handled: readTime(in), Floor: readTime(in)}
		if v.machine.Delivered(to, receipt, err != nil || receipt.Handled == 0) >= reportAfter {
			(*Entity)(v).later(func() {
				v.host.warn("posts wait, and will be tried again", "key", v.key, "to", to.String(), "error", err)
			})
		}
	})
}

func (v *env) Query(to Address, number record.Time) {
	v.send(to, Query, v.packet(number), func(in *wire.Reader, _ error) { v.machine.Queried(to, number, readTime(in)) })
}

// Answer takes a packet of the kind Query. It calls respond once, which must not block.
func (e *Entity) Answer(body []byte, respond func([]byte, error)) {
	in := wire.Read(body)
	from, number := Address{Set: in.Text(), Key: in.Text()}, readTime(&in)
	e.mu.Lock()
	defer e.unlock()
	switch {
	case in.Err() != nil:
		e.later(func() { respond(nil, in.Err()) })
	case e.closed != nil || e.left != nil:
		e.later(func() { respond(nil, errLeaving) })
	default:
		e.machine.Query(from, number, func(clock record.Time, err error) { respond(appendTime(nil, clock), err) })
	}
}

// A Delivery is a batch of posts at its receiver. Each post has a turn of its own.
type Delivery struct {
	entity  *Entity
	from    Address
	batch   durable.Batch // what is left of it
	receipt durable.Receipt
	respond func([]byte, error)

	begun      bool
	generation uint32 // in which it began
}

// Receive takes a packet of the kind Posts. [Delivery.Finish] calls respond, which must not block.
func (e *Entity) Receive(body []byte, respond func([]byte, error)) (*Delivery, error) {
	in := wire.Read(body)
	d := &Delivery{entity: e, from: Address{Set: in.Text(), Key: in.Text()}, respond: respond}
	for d.batch.Clock = readTime(&in); in.Len() > 0; {
		d.batch.Posts = append(d.batch.Posts, record.Post{Number: readTime(&in), Method: in.Text(), Message: in.Bytes()})
	}
	if len(d.batch.Posts) == 0 {
		in.Reject()
	}
	return d, in.Err()
}

// Method returns that of the next post.
func (d *Delivery) Method() string { return d.batch.Posts[0].Method }

// Take makes the turn that of the next post which has not been handled, if there is one.
func (d *Delivery) Take() (_ record.Post, ok bool) {
	e := d.entity
	e.mu.Lock()
	defer e.mu.Unlock()
	if !d.begun {
		d.begun, d.generation = true, e.madeIn
	}
	for d.generation == e.generation { // or else those before it may have been dropped
		p := d.batch.Posts[0]
		standing, floor := e.machine.Admit(d.from, d.batch.Clock, p.Number)
		if standing == durable.Fresh {
			e.change.Mark = record.Mark{From: d.from, Number: p.Number}
			return p, true
		}
		if d.receipt.Floor = floor; standing == durable.Doubtful || !d.Handled() {
			break
		}
	}
	return record.Post{}, false
}

// Handled says that the turn of the next post was committed, and reports whether there are more.
func (d *Delivery) Handled() (more bool) {
	if d.receipt.Handled = d.batch.Posts[0].Number; len(d.batch.Posts) == 1 {
		return false
	}
	d.batch.Posts = d.batch.Posts[1:]
	return true
}

// Finish responds once what was handled is stored. With a cause the next post has failed, and unless quiet
// Finish says so.
func (d *Delivery) Finish(cause error, quiet bool) {
	e := d.entity
	if cause != nil && !quiet {
		e.host.warn("a post was not handled, and will be tried again", "key", e.key, "from", d.from.String(), "method", d.Method(), "error", cause)
	}
	if !d.begun {
		d.respond(nil, cause)
		return
	}
	e.mu.Lock()
	defer e.unlock()
	e.hold(d.generation, func(err error) {
		if err != nil {
			d.respond(nil, err)
		} else {
			d.respond(appendTime(appendTime(nil, d.receipt.Handled), d.receipt.Floor), cause)
		}
	})
}
