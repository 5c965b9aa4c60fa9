package actor

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/actors/durable"
	"github.com/troupe/troupe/internal/actors/entity"
	"github.com/troupe/troupe/internal/actors/gateway"
	"github.com/troupe/troupe/internal/actors/method"
	"github.com/troupe/troupe/internal/actors/shard"
	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/printable"
	"github.com/troupe/troupe/internal/encoding/record"
	"github.com/troupe/troupe/internal/report/tap"
)

// This file is the host's side of requests for keys. No response says that its actor is closed, since the
// sender would take that for the shard.

// shardFor returns the shard that a request is addressed to.
func (n *node) shardFor(id uint64) (*keyShard, error) {
	var c *actorCell
	if id&shard.IDBit == 0 {
		if c = n.exports.find(id); c == nil {
			return nil, ErrStopped
		}
	} else if found, ok := n.named.cells.Load(id); ok {
		c = found.(*actorCell)
	} else {
		return nil, errMoved
	}
	if c.keyed == nil {
		return nil, fmt.Errorf("%s was spawned as a pool on %v, and has no keys: give the set another name", printable.Text(c.group), n.bus.Self())
	}
	if s := c.keyShard(); s != nil {
		return s, nil
	}
	return nil, errMoved
}

func (p *peer) serveKey(req request) {
	from := ticket{p, req.number}
	s, err := p.node.shardFor(req.actor)
	var a *activation
	switch {
	case err != nil:
	case (req.kind == kindKeys || req.kind == kindActive) && s.closed.Load():
		err = stoppedBy(s.cell.reason())
	case req.kind == kindKeys:
		go func() { from.Respond(shard.Response{Body: s.page(req.key.key)}) }()
		return
	case req.kind == kindActive:
		a := s.find(req.key.key)
		from.Respond(yesIf(a != nil && a.active()))
		return
	case req.kind == kindDurable:
		from.Respond(yesIf(s.host.entities != nil))
		return
	default:
		if a, err = s.acquire(req.key.key); err == nil {
			defer a.release()
			err = a.serve(from, req)
		}
	}
	if err != nil {
		from.answer(outcome{notRun, err})
	}
}

// yesIf returns a response whose body is empty for no.
func yesIf(yes bool) shard.Response {
	if yes {
		return shard.Response{Body: []byte{1}}
	}
	return shard.Response{}
}

// serve answers the request, or has it answered, unless it fails.
func (a *activation) serve(from ticket, req request) error {
	c := a.cell
	switch req.kind {
	case kindJSON, kindMsgpack:
		if c.limited && !slices.Contains(c.exposed, req.method) {
			return fmt.Errorf("%w: %v exposes no method %.80q", ErrNotMethod, c.typ, req.method)
		}
		if err := a.public.Take(len(req.body)); err != nil {
			return err
		}
		fallthrough
	case kindAsk:
		a.serveAsk(from, newServedAsk(c, req), req)
	case kindOffer, kindNotice:
		a.serveTold(from, req)
	case kindAfter, kindEvery:
		if err := c.refusal(); err != nil {
			return err
		}
		from.peer.serveTimer(c, req)
	case kindPosts, kindQuery:
		return a.servePosts(from, req)
	default:
		return errors.New("that is not a request for a key")
	}
	return nil
}

func (a *activation) serveAsk(from shard.Caller, ask *servedAsk, req request) {
	if m := a.shard.member; m != nil {
		m.Accept()
	}
	if req.kind != kindAsk {
		ask.format, from = formats[req.kind], publicCaller{from, &a.public, len(req.body)}
	}
	ask.sink = func(r response) { a.reply(from, r) }
	if _, local := from.(localCaller); !local {
		from.Track(ask.abandon)
	}
	if req.key.once != "" {
		if a.entity == nil {
			ask.fail(fault.Also(errOnceNotDurable, gateway.ErrBadBody))
			return
		}
		ask.payload = &onceAsk{ask, req.key.once, req.key.first}
	}
	a.submit(&ask.call)
}

// A publicCaller gives a plain client's quota back with the answer.
type publicCaller struct {
	shard.Caller
	quota *gateway.Quota
	size  int
}

func (c publicCaller) Conclude(r shard.Response) {
	c.quota.Return(c.size)
	c.Caller.Conclude(r)
}

// submit takes an ask. While the shard is holding, one that its own method waits for starts all the same.
func (a *activation) submit(ask *call) {
	a.cell.reportLater(ask.submit())
	if a.shard.holding.Load() && a.shard.waitsHere(ask.asker) {
		a.allow(true)
	}
}

// reply answers an ask, once what its method has seen is stored.
func (a *activation) reply(to shard.Caller, r response) {
	if a.entity == nil || r.status != ran {
		a.conclude(to, r)
		return
	}
	a.entity.Gate(func(err error) {
		if err != nil {
			a.conclude(to, response{outcome: outcome{unknown, err}})
		} else {
			a.conclude(to, r)
		}
	})
}

func (a *activation) conclude(to shard.Caller, r response) {
	if r.closed = false; a.shard.member != nil {
		a.shard.member.Reply(to, r.forShard())
	} else {
		to.Conclude(r.forShard())
	}
}

// A onceAsk is an ask that has an id.
type onceAsk struct {
	*servedAsk
	id    string
	first time.Time // see keyHeader
}

func (a *onceAsk) invoke(ctx context.Context, inc *incarnation) {
	reserveStack()
	var result entity.Result
	var finish func(entity.Result)
	m, msg, err := a.decode(reflect.TypeOf(inc.value))
	if err == nil {
		a.method = m
		result, finish, err = a.cell.key.entity.Recall(a.id, a.first, m.Name, msg, m.Reply)
	}
	o := outcome{ran, result.Err}
	switch {
	case errors.Is(err, entity.ErrNoResult):
		o = outcome{unknown, err}
	case errors.Is(err, durable.ErrReused):
		o = outcome{notRun, fault.Also(err, gateway.ErrBadBody)}
	case err != nil:
		o = outcome{notRun, err}
	case finish != nil:
		result.Reply, result.Err = m.Call(&ctx, inc.value, msg)
		result.CutShort = ctx.Err() != nil && errors.Is(result.Err, ctx.Err())
		if o.err = result.Err; a.deferred.Load() == nil {
			finish(result)
		}
	}
	if a.returned(o.err) {
		a.answer(result.Reply, o)
	}
}

// serveTold answers for a message when it starts, if its sender could take it to another host and is to be
// held back. Any other is answered for once the mailbox has it.
func (a *activation) serveTold(from ticket, req request) {
	s, c := a.shard, a.cell
	t := newToldMessage(req)
	t.from = from
	if m := s.member; m != nil && c.whenFull != Block {
		m.Owe(1) // or it might leave before it has answered, and the sender repeat a message that ran
		defer m.Owe(-1)
	}
	c.mu.Lock()
	dropped, err := c.accept(&t.mailboxEntry)
	now := err != nil || t.place == admitted && (s.member == nil || c.whenFull != Block && !s.holding.Load())
	if now {
		t.from = ticket{}
	}
	a.wakeAndUnlock()
	if c.reportLater(dropped); now {
		from.answer(refusalOf(err))
	}
}

func (a *activation) servePosts(from ticket, req request) error {
	if a.entity == nil {
		return errNotDurable
	}
	if err := a.cell.refusal(); err != nil {
		return err
	}
	m := a.shard.member
	m.Accept()
	from.Track(func(bool) {})
	respond := func(body []byte, err error) { m.Reply(from, shard.Response{Err: err, Body: body}) }
	if req.kind == kindQuery {
		a.entity.Answer(req.body, respond)
	} else if d, err := a.entity.Receive(req.body, respond); err != nil {
		respond(nil, err)
	} else {
		a.queue(&arrivedPost{cell: a.cell, delivery: d, method: d.Method()})
	}
	return nil
}

// A storedMessage is a post or a reminder. It stays stored unless its turn is committed.
type storedMessage interface {
	payload
	entry() *mailboxEntry

	// ended is called after its turn, unless that panicked, with the error of the commit.
	ended(err error)
}

// queue puts a stored message in the mailbox, however full that is.
func (a *activation) queue(m storedMessage) {
	e := m.entry()
	e.payload, e.unbounded = m, true
	if _, err := a.cell.post(e); err != nil {
		m.abort(a.cell, 0, err)()
	}
}

func (e *mailboxEntry) entry() *mailboxEntry { return e }

// runStored calls the method of a post or a reminder, unless it fails.
func runStored(inc *incarnation, p record.Post) error {
	m, err := method.Lookup(reflect.TypeOf(inc.value), p.Method)
	var msg reflect.Value
	if err == nil {
		msg = m.NewMessage()
		if err = codec.UnmarshalStored(p.Message, msg); err != nil {
			err = fmt.Errorf("the message does not fit %v: %w", m.Message, err)
		}
	}
	if err != nil {
		inc.cell.key.entity.Decline()
		return err
	}
	run := func(ctx context.Context) error {
		_, err := m.Call(&ctx, inc.value, msg)
		return err
	}
	told := inc.enter()
	defer inc.leave()
	if tap.Following() {
		err = inc.followTold(told, m.Name, "", run)
	} else {
		err = run(told)
	}
	if c := inc.cell; err != nil {
		c.key.entity.Gate(func(unsaved error) {
			if unsaved == nil { // or else it is handled again
				c.reportLater(func() { c.locate().deadLetter(m.Name, msg.Interface(), err) })
			}
		})
	}
	return nil
}

// routine reports whether a stored message failed only since its key moves, or has been dropped and says so.
func routine(err error) bool { return errors.Is(err, ErrStopped) || errors.Is(err, entity.ErrUnsaved) }

// An arrivedPost is the next post of a batch.
type arrivedPost struct {
	mailboxEntry
	cell     *actorCell
	delivery *entity.Delivery
	method   string
	taken    bool
	err      error
}

func (p *arrivedPost) deliver(inc *incarnation, _ int) {
	var post record.Post
	if post, p.taken = p.delivery.Take(); p.taken {
		p.err = runStored(inc, post)
	}
}

func (p *arrivedPost) ended(err error) {
	if err = errors.Join(p.err, err); err == nil && p.taken && p.delivery.Handled() {
		p.cell.key.queue(&arrivedPost{cell: p.cell, delivery: p.delivery, method: p.delivery.Method()})
		return
	}
	p.delivery.Finish(err, routine(err))
}

func (p *arrivedPost) abort(_ *actorCell, _ int, err error) func() {
	return func() { p.delivery.Finish(err, routine(err)) }
}

func (p *arrivedPost) release()           {}
func (p *arrivedPost) methodName() string { return p.method }

// Fire implements entity.Actor.
func (a *activation) Fire(r record.Reminder) { a.queue(&firedReminder{entity: a.entity, reminder: r}) }

type firedReminder struct {
	mailboxEntry
	entity   *entity.Entity
	reminder record.Reminder
	err      error
}

func (r *firedReminder) deliver(inc *incarnation, _ int) {
	if r.entity.TakeReminder(&r.reminder) {
		r.err = runStored(inc, r.reminder.Post)
	}
}

func (r *firedReminder) ended(err error) {
	if err = errors.Join(r.err, err); err != nil {
		r.abort(nil, 0, err)()
	}
}

func (r *firedReminder) abort(_ *actorCell, _ int, err error) func() {
	return func() { r.entity.ReminderFailed(&r.reminder, err, routine(err)) }
}

func (r *firedReminder) release()           {}
func (r *firedReminder) methodName() string { return r.reminder.Method }
