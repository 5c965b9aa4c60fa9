package actor

import (
	"context"
	"errors"
	"fmt"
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
	body, err := encode(nil, to, m.LocalOnly, msg)
	if err != nil {
		return refused[R]{err}
	}
	ask := &keyAsk[R]{keyCall{ctx: ctx, to: to, method: m.Name, body: body, header: keyHeader{key: to.key}}}
	if durabilityUsed.Load() {
		ask.header.once, _ = ctx.Value(onceKey{}).(string)
	}
	return ask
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
		k.header.age = max(time.Since(began), 1)
	}
}

func (k *keyCall) attempt() response {
	req := request{kind: kindAsk, method: k.method, key: &k.header, body: k.body}
	if k.to.set == nil {
		return roundTrip(k.ctx, k.to, req)
	}
	for {
		c, err := k.to.set.client(k.ctx)
		if err != nil {
			return response{outcome: outcome{notRun, err}}
		}
		to := k.to.on(c)
		if s := to.keyShard(); s != nil && !c.node.viaNATS && !c.Route(to.rank).Owes(k.to.key) {
			if r := k.askHere(s, req); r.status != notRun || !errors.Is(r.err, errMoved) {
				return r
			}
		}
		req.key = new(k.header) // a route may hold it beyond this attempt
		r := roundTrip(k.ctx, to, req)
		if size := c.Table().Size; r.status != notRun || !errors.Is(r.err, ErrNoPool) || size == 0 || size == c.size {
			return r
		}
	}
}

// askHere spares the route, for a shard in this process. No told message is on its way to the key.
func (k *keyCall) askHere(s *keyShard, req request) response {
	a, err := s.acquire(k.to.key)
	if err != nil {
		return response{outcome: outcome{notRun, err}}
	}
	answer := make(localCaller, 1)
	ask := &servedAsk{message: encoded{req.method, req.body}}
	ask.payload, ask.cell, ask.asker = ask, a.cell, k.ctx
	a.serveAsk(answer, ask, req)
	a.release()

	r := shard.Response{Status: shard.Unknown}
	select {
	case r = <-answer:
	case <-k.ctx.Done():
		r.Err = k.ctx.Err()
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

func (c localCaller) Respond(r shard.Response)  { c <- r }
func (c localCaller) Conclude(r shard.Response) { c <- r }
func (c localCaller) Track(func(bool))          {}
func (c localCaller) Local() bool               { return true }

// after cancels an ask with the error of r, and returns r unless there is an answer by then.
func (c localCaller) after(ask *servedAsk, r shard.Response) shard.Response {
	if ask.cancel(r.Err); len(c) > 0 {
		return <-c
	}
	return r
}
