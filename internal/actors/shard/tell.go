package shard

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/troupe/troupe/internal/actors/flow"
)

// Confirm makes sure, before a Tell, that a pool which seems absent is.
func (to Route) Confirm(ctx context.Context) error {
	if c := to.client; c.absent(c.Table()) {
		return c.Recheck(ctx)
	}
	return nil
}

// Tell holds a message until a host has answered for it. It waits for credit, and with needVerdict until
// the mailbox has taken or refused the message, but for neither once the sender is excused.
func (to Route) Tell(ctx context.Context, req Request, limit flow.Limit, needVerdict bool) Response {
	e := &entry{Message: routedRequest{Request: req}}
	var verdict chan Response
	if needVerdict {
		verdict = make(chan Response, 1)
		e.Message.done = func(r Response) { verdict <- r }
	}
	c, t := to.client, to.client.Table()
	id := RankID(t.ID, to.rank, t.At(to.rank).Epoch)
	c.mu.Lock()
	defer c.mu.Unlock()
	var r *route
	if req.Account != "" {
		r, _ = to.open() // the second credit reports an obstacle
		if err := r.borrowFromAccount(ctx, &req, limit); err != nil {
			return refusal(err)
		}
		limit.Share = max(min(limit.Share, math.MaxInt/accountsShare)*accountsShare, 1<<16)
	}
	err := flow.Borrow(ctx, &c.mu, limit, req.held(), func() (_ *flow.Credit, err error) {
		if r, err = to.open(); err == nil && r.endedID == id {
			err = r.ended
		}
		return &r.credit, err
	})
	if err != nil {
		r.settleAccount(req.Account, 1, len(req.Body))
		return refusal(err)
	}
	e.Message.serial = c.tells.add()
	r.outbox.Push(e)
	if r.sendWaiting(); needVerdict {
		return r.awaitVerdict(ctx, e, verdict, limit.Excused)
	}
	return Response{}
}

// accountsShare is how many full accounts a route's own credit has room for.
const accountsShare = 8

// held is what a tell takes of the bytes of its route's credit.
func (req *Request) held() int {
	if req.Account != "" {
		return len(req.Body) / accountsShare
	}
	return len(req.Body)
}

func (r *route) borrowFromAccount(ctx context.Context, req *Request, limit flow.Limit) error {
	err := flow.Borrow(ctx, &r.client.mu, limit, len(req.Body), func() (*flow.Credit, error) {
		if r.accounts == nil {
			r.accounts = map[string]*flow.Credit{}
		}
		if r.accounts[req.Account] == nil {
			r.accounts[req.Account] = new(flow.Credit)
		}
		return r.accounts[req.Account], nil
	})
	if err != nil {
		r.settleAccount(req.Account, 0, 0)
	}
	return err
}

func (r *route) settleAccount(name string, tells, held int) {
	if account := r.accounts[name]; account != nil {
		if account.Settle(tells, held); account.Idle() {
			delete(r.accounts, name)
		}
	}
}

// Owes reports whether a tell for the account is on its way.
func (to Route) Owes(account string) bool {
	to.client.mu.Lock()
	defer to.client.mu.Unlock()
	r := to.client.routes[to.rank]
	return r != nil && r.accounts[account] != nil
}

// awaitVerdict waits for a mailbox to take or refuse a message. It lets go of the lock meanwhile.
func (r *route) awaitVerdict(ctx context.Context, e *entry, verdict chan Response, excused <-chan struct{}) Response {
	r.client.mu.Unlock()
	select {
	case answer := <-verdict:
		verdict <- answer
	case <-excused:
	case <-ctx.Done():
	}
	r.client.mu.Lock()
	if ctx.Err() != nil && e.Waiting() {
		r.settle(e, refusal(fmt.Errorf("%w: %w", errBetweenHosts, ctx.Err())))
	}
	switch {
	case len(verdict) > 0:
		return <-verdict
	case ctx.Err() != nil:
		return Response{Status: Unknown, Err: ctx.Err()}
	}
	e.Message.done = nil
	return Response{}
}

// A tellCounter counts the told messages on a client's routes, for those who wait for the ones told so far.
type tellCounter struct {
	last      uint64
	unsettled int
	barriers  []*barrier
}

type barrier struct {
	last      uint64
	unsettled int
	passed    chan struct{}
}

func (t *tellCounter) add() (serial uint64) {
	t.last++
	t.unsettled++
	return t.last
}

func (t *tellCounter) settle(serial uint64) {
	t.unsettled--
	for _, b := range t.barriers {
		if serial <= b.last {
			if b.unsettled--; b.unsettled == 0 {
				close(b.passed)
			}
		}
	}
}

// addBarrier returns nil if there is nothing to wait for.
func (t *tellCounter) addBarrier() *barrier {
	if t.unsettled == 0 {
		return nil
	}
	b := &barrier{t.last, t.unsettled, make(chan struct{})}
	t.barriers = append(t.barriers, b)
	return b
}

func (t *tellCounter) removeBarrier(b *barrier) {
	t.barriers = slices.DeleteFunc(t.barriers, func(other *barrier) bool { return other == b })
}
