package actor

import (
	"context"
	"reflect"
	"sync"

	"github.com/troupe/troupe/internal/actors/method"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/report/tap"
)

// An encoded is a message as it came over a link.
type encoded struct {
	method string
	body   []byte
}

func (e encoded) decode(actor reflect.Type) (m *method.Named, msg reflect.Value, err error) {
	if m, err = method.Lookup(actor, e.method); err != nil {
		return nil, msg, err
	}
	msg = m.NewMessage()
	return m, msg, m.Decode(e.body, msg)
}

func (e encoded) deliver(inc *incarnation) { new(dispatcher).deliver(inc, e, "") }

// A tracedMessage is an encoded one with its sender's carrier.
type tracedMessage struct {
	encoded
	trace string
}

func (t tracedMessage) deliver(inc *incarnation) { new(dispatcher).deliver(inc, t.encoded, t.trace) }

func (e encoded) deadLetter(c *actorCell, err error) {
	var value any = e.body
	if _, msg, err := e.decode(c.typ); err == nil {
		value = msg.Interface()
	}
	c.locate().deadLetter(e.method, value, err)
}

// A dispatcher delivers told messages for one method to one incarnation, and looks the method up once.
type dispatcher struct {
	incarnation *incarnation
	method      *method.Named
	message     reflect.Value // reused, as the method gets a copy
	ctx         context.Context
}

func (d *dispatcher) deliver(inc *incarnation, e encoded, trace string) {
	var err error
	if d.incarnation == inc {
		err = d.method.Decode(e.body, d.message)
	} else if d.method, d.message, err = e.decode(reflect.TypeOf(inc.value)); d.method != nil {
		d.incarnation = inc
	} else {
		d.incarnation = nil
	}
	if err != nil {
		inc.cell.locate().deadLetter(e.method, e.body, err)
		return
	}
	d.ctx = inc.enter()
	defer inc.leave()
	if tap.Following() {
		err = inc.followTold(d.ctx, e.method, trace, func(ctx context.Context) error {
			_, err := d.method.Call(&ctx, inc.value, d.message)
			return err
		})
	} else {
		_, err = d.method.Call(&d.ctx, inc.value, d.message)
	}
	if err != nil {
		inc.cell.locate().deadLetter(e.method, d.message.Interface(), err)
	}
}

// An inboundBatch is a payload of tells from one peer for one method.
type inboundBatch struct {
	mailboxEntry
	from       *peer
	actor      uint64
	method     string
	trace      string // of the first message
	bodies     [][]byte
	owed       bool // the peer is yet to get its credit back
	dispatcher dispatcher
}

var spareBatches = sync.Pool{New: func() any { return new(inboundBatch) }}

// creditSteps is into how many batches a mailbox is cut at least. A batch's credit goes back when it is
// started, so a sender is ahead of its share by one part at most.
const creditSteps = 16

func (p *peer) serveTell(actor uint64, name, trace, body []byte) {
	c := p.node.exports.find(actor)
	if c == nil {
		method := string(name)
		p.node.tasks.add(func() {
			location{via: p.node}.deadLetter(method, body, ErrStopped)
			p.credit(actor, 1, ErrStopped)
		})
		return
	}

	c.mu.Lock()
	var dropped func()
	var err error
	if r, ok := c.box.openOnCredit(c.size).(*inboundBatch); ok && r.from == p && r.method == string(name) && !c.closed &&
		len(r.bodies) < min(c.size/creditSteps, maxBatch) && r.claimed.Load() == 0 && len(trace) == 0 {
		r.bodies = append(r.bodies, body)
		c.box.extend()
	} else {
		r := spareBatches.Get().(*inboundBatch)
		r.payload, r.from, r.actor, r.method, r.owed = r, p, actor, string(name), c.whenFull == Block
		r.bodies, r.trace = append(r.bodies, body), string(trace)
		if dropped, err = c.accept(&r.mailboxEntry); err != nil {
			dropped = r.abort(c, 0, err)
		}
	}
	c.unlockAndWake()

	switch {
	case dropped != nil: // the credit waits for the dead letter, which bounds the tasks
		c.reportLater(func() {
			dropped()
			p.credit(actor, 1, err)
		})
	case c.whenFull != Block:
		p.credit(actor, 1, nil)
	}
}

func (p *peer) credit(actor uint64, count int, refusal error) {
	b := wire.AppendUint(append(make([]byte, 0, headerRoom), byte(kindCredit)), actor)
	p.post(fault.Append(wire.AppendInt(b, count), refusal))
}

func (r *inboundBatch) repay() {
	if r.owed {
		r.owed = false
		r.from.credit(r.actor, len(r.bodies), nil)
	}
}

func (r *inboundBatch) deliver(inc *incarnation, i int) {
	r.repay()
	r.dispatcher.deliver(inc, encoded{r.method, r.bodies[i]}, firstOnly(r.trace, i))
}

func (r *inboundBatch) abort(c *actorCell, i int, err error) func() {
	message := encoded{r.method, r.bodies[i]}
	return func() { message.deadLetter(c, err) }
}

func (r *inboundBatch) release() {
	r.repay()
	clear(r.bodies)
	*r = inboundBatch{bodies: r.bodies[:0]}
	spareBatches.Put(r)
}
