package actor

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/troupe/troupe/internal/actors/method"
	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/report/tap"
	"github.com/troupe/troupe/natsbus"
)

// Tell queues a message and does not wait for it to be handled. If the method fails, the message
// becomes a [DeadLetter].
//
// Tell waits only while the mailbox is full, and then not where that could never end: an actor's
// messages to itself, or to one that is waiting for it, queue beyond the limit.
//
// To another process, Tell returns once the message is on its way, and waits while this process has
// a mailbox's worth on its way. Only a mailbox that rejects costs it a round trip. A message that
// finds the actor stopped is a dead letter there, and later ones fail here.
func Tell[A, M any](ctx context.Context, to Ref[A], method func(A, context.Context, M) error, msg M) error {
	m, err := told(method)
	if err != nil {
		return outcome{notRun, err}.explain("tell", "", to.address())
	}
	if o := tell(ctx, to.address(), m, msg); o.err != nil {
		return o.explain("tell", m.Name, to.address())
	}
	return nil
}

// Prepare speeds up the tells that come to a method from other processes. Call it once, in the process that
// hosts the actors. It is optional: without it, a method that its own process has never sent to may be
// called by reflection. It fails only if method is not an exported method of A.
func Prepare[A, M any](method func(A, context.Context, M) error) error {
	if _, err := told(method); err != nil {
		return fmt.Errorf("prepare: %w", err)
	}
	return nil
}

type none = method.None

// told and askable stand in for package method where a parameter hides it.

func told[A, M any](f func(A, context.Context, M) error) (*method.Typed[A, M, none], error) {
	return method.OfDo(f)
}

func askable[A, M, R any](f func(A, context.Context, M) (R, error)) (*method.Typed[A, M, R], error) {
	return method.OfAsk(f)
}

func tell[A, M any](ctx context.Context, to address, m *method.Typed[A, M, none], msg M) outcome {
	if err := ctx.Err(); err != nil {
		return outcome{notRun, err}
	}
	if durabilityUsed.Load() {
		if err := maySend(ctx, to, false); err != nil {
			return outcome{notRun, err}
		}
	}
	if tap.Following() {
		if tracer := tracerFor(to); tracer != nil {
			return tellTraced(ctx, tracer, to, m, msg)
		}
	}
	if c, local := to.(*actorCell); local && !c.node.viaNATS {
		return outcome{notRun, tellCell(ctx, c, m, msg)}
	}
	return tellEncoded(ctx, to, m, msg)
}

func tellEncoded[A, M any](ctx context.Context, to address, m *method.Typed[A, M, none], msg M) outcome {
	if key, ok := to.(keyAddress); ok {
		if o, told := tellKey(ctx, key, m, msg); told {
			return o
		}
	}
	buffer := buffers.Get().(*[]byte)
	defer recycle(buffer)
	var err error
	if *buffer, err = encode(*buffer, to, m.LocalOnly, msg); err == nil {
		return to.tell(ctx, m.Name, *buffer)
	}
	if c, local := to.(*actorCell); local && !errors.Is(err, natsbus.ErrTooLarge) {
		if err = c.node.flush(ctx); err == nil {
			err = tellCell(ctx, c, m, msg)
		}
	}
	return outcome{notRun, err}
}

// encode fails for a call that cannot cross processes. To an actor of this process, such a call is
// handed over even under ViaNATS, once earlier ones have come back from NATS.
func encode[M any](b []byte, to address, localOnly error, msg M) ([]byte, error) {
	if localOnly != nil {
		return b, localOnly
	}
	return codec.AppendWithin(b, msg, maxMessage(to))
}

func maxMessage(to address) int64 {
	if n := nodeOf(to); n != nil {
		return n.maxMessage
	}
	return codec.NoLimit
}

// nodeOf is to.locate().via, without the cost of a location.
func nodeOf(to address) *node {
	switch to := to.(type) {
	case location:
		return to.via
	case namedRank:
		return to.client.node
	case keyAddress:
		if to.set != nil {
			return to.set.node
		}
		return nodeOf(to.shard)
	default:
		return to.locate().via
	}
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

func recycle(buffer *[]byte) {
	const largestKept = 64 << 10
	if cap(*buffer) <= largestKept {
		*buffer = (*buffer)[:0]
		buffers.Put(buffer)
	}
}

// maxBatch bounds a batch, and so the memory that a spare one holds.
const maxBatch = 512

// A tellBatch is a payload of told messages for one method.
type tellBatch[A, M any] struct {
	mailboxEntry
	method   *method.Typed[A, M, none]
	messages []M
	trace    string // of the first message
}

func tellCell[A, M any](ctx context.Context, c *actorCell, m *method.Typed[A, M, none], msg M) error {
	c.mu.Lock()
	if r, ok := c.box.open(c.size).(*tellBatch[A, M]); ok && r.method == m && len(r.messages) < maxBatch && !c.closed {
		r.messages = append(r.messages, msg)
		c.box.extend()
		c.mu.Unlock() // a mailbox that is not empty has a worker
		return nil
	}
	return startBatch(ctx, c, m, msg)
}

// startBatch is called with the lock held, and releases it.
func startBatch[A, M any](ctx context.Context, c *actorCell, m *method.Typed[A, M, none], msg M) error {
	r, ok := m.Spare.Get().(*tellBatch[A, M])
	if !ok {
		r = &tellBatch[A, M]{method: m}
	}
	r.payload, r.messages, r.trace = r, append(r.messages, msg), carrierOf(ctx)
	dropped, err := c.accept(&r.mailboxEntry)
	if err != nil {
		r.release()
		c.mu.Unlock()
		return err
	}
	if r.place == parked && !holdsUp(ctx, c.identity()) {
		return c.awaitRoom(ctx, &r.mailboxEntry)
	}
	c.unlockAndWake()
	if dropped != nil {
		dropped()
	}
	return nil
}

// awaitRoom waits for a parked entry to be admitted. It releases the lock.
func (c *actorCell) awaitRoom(ctx context.Context, e *mailboxEntry) error {
	verdict := make(chan error, 1)
	e.sender = verdict
	c.unlockAndWake()
	select {
	case err := <-verdict:
		return err
	case <-ctx.Done():
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(verdict) > 0 { // and e may be another's by now
		return <-verdict
	}
	c.box.remove(e)
	return fullUntil(ctx)
}

func (r *tellBatch[A, M]) deliver(inc *incarnation, i int) {
	deliverTold(inc, r.method, r.messages[i], firstOnly(r.trace, i))
}

func deliverTold[A, M any](inc *incarnation, m *method.Typed[A, M, none], msg M, trace string) {
	actor, err := valueOf[A](inc)
	if err == nil {
		told := inc.enter()
		defer inc.leave()
		if tap.Following() {
			err = inc.followTold(told, m.Name, trace, func(ctx context.Context) error { return m.Do(actor, ctx, msg) })
		} else {
			err = m.Do(actor, told, msg)
		}
	}
	if err != nil {
		inc.cell.locate().deadLetter(m.Name, msg, err)
	}
}

func (r *tellBatch[A, M]) abort(c *actorCell, i int, err error) func() {
	name, msg := r.method.Name, r.messages[i]
	return func() { c.locate().deadLetter(name, msg, err) }
}

func (r *tellBatch[A, M]) release() {
	clear(r.messages)
	*r = tellBatch[A, M]{method: r.method, messages: r.messages[:0]}
	r.method.Spare.Put(r)
}
