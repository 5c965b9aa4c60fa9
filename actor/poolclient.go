package actor

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/internal/actors/flow"
	"github.com/troupe/troupe/internal/actors/shard"
	"github.com/troupe/troupe/natsbus"
)

// A poolClient is this process's way to a named pool: a shard.Client that sends actors' packets.
type poolClient struct {
	*shard.Client
	node *node
	name string
	size int
	pool func() *pool

	joining sync.Mutex                 // held while member is replaced
	member  atomic.Pointer[poolMember] // the latest, which may have ended
}

func newPoolClient(n *node, name string, size int) (_ *poolClient, err error) {
	c := &poolClient{node: n, name: name, size: size}
	c.pool = sync.OnceValue(func() *pool {
		p := &pool{node: n, name: name, size: size, client: c, ranks: make([]address, size), spawned: alreadyDone}
		for rank := range p.ranks {
			p.ranks[rank] = namedRank{c, rank}
		}
		return p
	})
	cfg := n.bus.Config()
	c.Client, err = shard.NewClient(shard.Config{
		Name: name, Size: size, Bus: n.bus, Self: n.bus.Self(), DeadAfter: cfg.DeadAfter, ViaNATS: cfg.ViaNATS,
		Log: n.log, LinkTo: c.linkTo, DeadLetter: c.deadLetter,
	})
	return c, err
}

func (c *poolClient) linkTo(to natsbus.Node) shard.Link {
	n := c.node
	if to == n.bus.Self() && !n.viaNATS {
		return poolLink{n.loopback}
	}
	return poolLink{n.peerOn(n.bus.Link(to))}
}

func (c *poolClient) deadLetter(rank int, req shard.Request, r shard.Response) {
	err := r.Err
	if r.Status != shard.NotRun {
		err = fmt.Errorf("%w (%w)", err, ErrOutcomeUnknown)
	}
	c.node.tasks.add(func() {
		to := namedRank{c, rank}.locate()
		to.key = req.Account
		to.deadLetter(req.Header.(*poolRequest).method, req.Body, err)
	})
}

// stop ends this process's part in the pool.
func (c *poolClient) stop(ctx context.Context) error {
	m, p := c.member.Load(), c.pool()
	if m == nil {
		return c.Flush(ctx)
	}
	inside := p.contains(cellOf(ctx)) || p.contains(caller(ctx))
	m.grace.fit(ctx)
	m.Leave()
	for _, r := range m.Ranks() {
		inside = inside || isWaiting(ctx, r.(*assignment).cell.identity())
	}
	if inside {
		return nil
	}
	if err := await(ctx, m.Ended()); err != nil {
		return fmt.Errorf("the handover goes on: %w", err)
	}
	return m.Wait(ctx)
}

// wait returns why this process's part in the pool ended, at once if it has none.
func (c *poolClient) wait(ctx context.Context) error {
	if m := c.member.Load(); m != nil {
		return m.Wait(ctx)
	}
	return nil
}

// A namedRank is the address of a named pool's rank, wherever that is.
type namedRank struct {
	client *poolClient
	rank   int
}

func (a namedRank) locate() location {
	c, t := a.client, a.client.Table()
	l := location{via: c.node, group: c.name, rank: a.rank, size: defaults.size}
	span := t.At(a.rank)
	if h, ok := t.Host(span.Owner); ok {
		l.node, l.id = natsbus.Node{Name: h.Node, ID: h.NodeID}, shard.RankID(t.ID, a.rank, span.Epoch)
		l.size, l.whenFull = h.Mailbox, Overflow(h.Overflow)
	}
	return l
}

// cell returns the rank's actor if it is in this process, and otherwise nil.
func (a namedRank) cell() *actorCell {
	if m := a.client.member.Load(); m != nil {
		if r := m.Rank(a.rank); r != nil {
			return r.(*assignment).cell
		}
	}
	return nil
}

func (a namedRank) begin(ctx context.Context, req request, done func(response)) (func(bool), error) {
	call, err := a.enqueue(ctx, req, done)
	if err != nil {
		return nil, err
	}
	return call.Abandon, nil
}

func (a namedRank) enqueue(ctx context.Context, req request, done func(response)) (shard.Call, error) {
	if err := a.client.node.bus.CheckSize(int64(len(req.body))); err != nil {
		return shard.Call{}, err
	}
	r := &poolRequest{request: req}
	if req.kind == kindAsk || req.kind == kindTogether {
		r.chain, r.trace = chainOf(ctx), carrierOf(ctx)
		r.deadline, _ = ctx.Deadline()
	}
	return a.client.Route(a.rank).Send(r.forShard(), func(r shard.Response) { done(responseOf(r)) }), nil
}

// tell holds a message for a rank that is between hosts, and does not wait for it. A rank that is
// moving waits for nothing at all: two that told each other as they emptied their mailboxes would
// wait for ever.
func (a namedRank) tell(ctx context.Context, method string, body []byte) outcome {
	if err := a.client.Route(a.rank).Confirm(ctx); err != nil {
		return outcome{notRun, err}
	}
	return a.offer(ctx, request{kind: kindOffer, method: method, trace: carrierOf(ctx), body: body}, a.locate())
}

// offer is tell for the actor at a location, which is the rank or one of its keys.
func (a namedRank) offer(ctx context.Context, req request, to location) outcome {
	if err := a.client.node.bus.CheckSize(int64(len(req.body))); err != nil {
		return outcome{notRun, err}
	}
	r := &poolRequest{request: req}
	r.body = slices.Clone(req.body)
	limit := flow.Limit{Share: shareOf(&to), HoldsUp: func() bool { return holdsUp(ctx, to.identity()) }, Excused: vacating(ctx)}
	verdict := to.whenFull == Reject // only the mailbox can say whether it is full
	return responseOf(a.client.Route(a.rank).Tell(ctx, r.forShard(), limit, verdict)).outcome
}
