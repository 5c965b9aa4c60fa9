package actor

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/troupe/troupe/internal/actors/background"
	"github.com/troupe/troupe/internal/actors/durable"
	"github.com/troupe/troupe/internal/actors/entity"
	"github.com/troupe/troupe/internal/actors/method"
	"github.com/troupe/troupe/internal/actors/shard"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/natsbus"
)

// This file is the caller's side of calls to keys.

// handedOver returns the shard to which a message goes without being encoded, or nil. Only a set without a
// name has such, so that a named one behaves alike wherever its shards are.
func (k keyAddress) handedOver(ctx context.Context, localOnly error) (*keyShard, error) {
	c, ok := k.shard.(*actorCell)
	if !ok || c.node.viaNATS && localOnly == nil {
		return nil, nil
	}
	return c.keyShard(), c.node.flush(ctx)
}

func tellKey[A, M any](ctx context.Context, to keyAddress, m *method.Typed[A, M, none], msg M) (o outcome, told bool) {
	s, err := to.handedOver(ctx, m.LocalOnly)
	if s != nil && err == nil {
		var a *activation
		if a, err = s.acquire(to.key); err == nil {
			defer a.release()
			if carrierOf(ctx) != "" { // see firstOnly
				a.cell.mu.Lock()
				return outcome{notRun, startBatch(ctx, a.cell, m, msg)}, true
			}
			err = tellCell(ctx, a.cell, m, msg)
		}
	}
	return outcome{notRun, err}, s != nil
}

func askKey[A, M, R any](ctx context.Context, to keyAddress, m *method.Typed[A, M, R], msg M) pending[R] {
	s, err := to.handedOver(ctx, m.LocalOnly)
	if err != nil {
		return refused[R]{err}
	}
	if s != nil {
		a, err := s.acquire(to.key)
		if err != nil {
			return refused[R]{err}
		}
		defer a.release()
		return askCell(ctx, a.cell, m, msg, nil)
	}
	var id string
	if durabilityUsed.Load() {
		id, _ = ctx.Value(onceKey{}).(string)
	}
	if m.Assignable && id == "" && to.set != nil {
		if s := to.here(to.set.known()); s != nil && s.cell.typ == reflect.TypeFor[A]() {
			if reply, o := askUnencoded(ctx, s, to.key, m, msg); !o.moved() {
				return answered[R]{reply, o}
			}
		}
	}
	body, err := encode(nil, to, m.LocalOnly, msg)
	if err != nil {
		return refused[R]{err}
	}
	return &keyAsk[R]{keyCall{ctx: ctx, to: to, method: m.Name, body: body, header: keyHeader{key: to.key, once: id}}}
}

// here returns the key's shard if an ask may skip the route, which may be nil: the shard is in this
// process, and no told message is on its way to the key.
func (k keyAddress) here(c *poolClient) *keyShard {
	if c == nil || c.node.viaNATS {
		return nil
	}
	to := k.on(c)
	if s := to.keyShard(); s != nil && !c.Route(to.rank).Owes(k.key) {
		return s
	}
	return nil
}

// moved reports whether the call is to be taken to the shard's next host.
func (o outcome) moved() bool { return o.status == notRun && errors.Is(o.err, errMoved) }

// An answered is an ask that is over.
type answered[R any] struct {
	reply   R
	outcome outcome
}

func (a answered[R]) wait() (R, outcome) { return a.reply, a.outcome }

// askUnencoded is askHere for a message and a reply that encoding would not change.
func askUnencoded[A, M, R any](ctx context.Context, s *keyShard, key string, m *method.Typed[A, M, R], msg M) (reply R, o outcome) {
	a, err := s.acquire(key)
	if err != nil {
		return reply, outcome{notRun, err}
	}
	ask := &unencodedAsk[A, M, R]{method: m, message: msg, caller: s.newCaller()}
	ask.payload, ask.cell, ask.asker = ask, a.cell, ctx
	s.member.Accept()
	a.submit(&ask.call)
	a.release()
	if o = s.awaitAnswer(&ask.call, ask.caller).outcome; o.status == ran {
		reply = ask.reply
	}
	return reply, markIfLate(ctx, o)
}

type unencodedAsk[A, M, R any] struct {
	call
	method  *method.Typed[A, M, R]
	message M
	reply   R
	caller  localCaller
}

func (a *unencodedAsk[A, M, R]) methodName() string { return a.method.Name }

func (a *unencodedAsk[A, M, R]) invoke(ctx context.Context, inc *incarnation) {
	if reply, err := a.method.Call(ctx, inc.value.(A), a.message); a.returned(err) {
		a.reply = reply
		a.cell.key.reply(a.caller, response{outcome: outcome{ran, err}})
	}
}

func (a *unencodedAsk[A, M, R]) respond(reply any, o outcome) {
	a.reply, o = deferredReply(a.method, reply, o)
	a.cell.key.reply(a.caller, response{outcome: o})
}

// A keyAsk is the asker's end of an encoded ask to a key. It is sent when it is waited for.
type keyAsk[R any] struct{ keyCall }

func (a *keyAsk[R]) wait() (R, outcome) { return replyOf[R](a.ctx, a.to, a.run()) }

type keyCall struct {
	ctx    context.Context
	to     keyAddress
	method string
	body   []byte
	header keyHeader
}

// run repeats a call that has an id for as long as its outcome is unknown.
func (k *keyCall) run() response {
	if k.header.once == "" {
		return k.attempt()
	}
	var doubt error // of an attempt that may have run
	_, bounded := k.ctx.Deadline()
	for began, attempts := time.Now(), 0; ; attempts++ {
		r := k.attempt()
		switch {
		case r.status == lost, r.status == unknown && errors.Is(r.err, entity.ErrUnsaved):
			doubt = r.err
		case r.status != notRun || doubt == nil:
			return r
		case !bounded || !errors.Is(r.err, ErrNoPool): // until its deadline, hosts may come back
			return response{outcome: outcome{unknown, fmt.Errorf("%w; and when it was repeated: %w", doubt, r.err)}}
		}
		if !background.Pause(k.ctx, min(durable.Backoff(attempts)/4, 250*time.Millisecond)) {
			return response{outcome: outcome{unknown, fmt.Errorf("%w: %w", k.ctx.Err(), doubt)}}
		}
		k.header.first = began
	}
}

func (k *keyCall) attempt() response {
	req := request{kind: kindAsk, method: k.method, key: &k.header, body: k.body}
	if k.to.set == nil {
		return roundTrip(k.ctx, k.to, req)
	}
	for again := true; ; again = false {
		c, err := k.to.set.client(k.ctx)
		if err != nil {
			return response{outcome: outcome{notRun, err}}
		}
		if s := k.to.here(c); s != nil {
			if r := k.askHere(s, req); !r.moved() {
				return r
			}
		}
		req.key = new(k.header) // a route may hold it beyond this attempt
		r := roundTrip(k.ctx, k.to.on(c), req)
		if r.status != notRun || !errors.Is(r.err, ErrNoPool) {
			return r
		}
		// The set may have been replaced by now.
		if size := c.Table().Size; !again && (size == 0 || size == c.size) {
			return r
		}
	}
}

// askHere spares the route, for a shard that is [keyAddress.here].
func (k *keyCall) askHere(s *keyShard, req request) response {
	a, err := s.acquire(k.to.key)
	if err != nil {
		return response{outcome: outcome{notRun, err}}
	}
	answer := s.newCaller()
	ask := &servedAsk{message: encoded{req.method, req.body}}
	ask.payload, ask.cell, ask.asker = ask, a.cell, k.ctx
	a.serveAsk(answer, ask, req)
	a.release()
	return s.awaitAnswer(&ask.call, answer)
}

// awaitAnswer cancels the ask if its context or the host's ends first.
func (s *keyShard) awaitAnswer(ask *call, answer localCaller) response {
	r := shard.Response{Status: shard.Unknown}
	select {
	case r = <-answer:
		s.callers.Put(answer) // an ask is answered once
	case <-ask.asker.Done():
		r.Err = ask.asker.Err()
		r = answer.after(ask, r)
	case <-s.member.Context().Done():
		r.Err = errMoved
		r = answer.after(ask, r)
	}
	if r.Status == shard.Unknown && errors.Is(r.Err, errMoved) { // its host dropped the shard in mid-call
		r.Status, r.Err = shard.Lost, fault.Also(r.Err, natsbus.ErrNodeLost)
	}
	return responseOf(r)
}

// A localCaller is a shard.Caller that waits in this process.
type localCaller chan shard.Response

func (s *keyShard) newCaller() localCaller {
	if c, ok := s.callers.Get().(localCaller); ok {
		return c
	}
	return make(localCaller, 1)
}

func (c localCaller) Respond(r shard.Response)  { c <- r }
func (c localCaller) Conclude(r shard.Response) { c <- r }
func (c localCaller) Track(func(bool))          {}
func (c localCaller) Local() bool               { return true }

// after cancels an ask with the error of r, and returns r unless there is an answer by then.
func (c localCaller) after(ask *call, r shard.Response) shard.Response {
	if ask.cancel(r.Err); len(c) > 0 {
		return <-c
	}
	return r
}
