package shard_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/actors/background"
	"github.com/troupe/troupe/internal/actors/shard"
	"github.com/troupe/troupe/natsbus"
)

// This file stands in for package actor.

// A node is a simulated process: a shard.Bus, and a shard.Runtime if it is a host.
type node struct {
	*world
	self   natsbus.Node
	client *shard.Client
	member *shard.Member
	ranks  sync.Map // *rank by ID

	identity     string
	cannotOpen   bool
	badRelease   bool // most of its creates fail
	createFailed atomic.Bool
	started      atomic.Bool
	leaving      bool
	crashed      atomic.Bool
	excused      atomic.Bool // from tidying the arbiter, by a crash or a lost outcome
	pausedUntil  atomic.Int64
	failingLoad  atomic.Int64 // counts down to a Load that fails
}

// awaitRunning holds up a paused node's I/O and methods. Its clock goes on.
func (n *node) awaitRunning() {
	for time.Now().UnixNano() < n.pausedUntil.Load() {
		time.Sleep(time.Until(time.Unix(0, n.pausedUntil.Load())))
	}
}

func (n *node) hosting() bool {
	return n.started.Load() && !n.leaving && !n.badRelease && n.member.Context().Err() == nil
}

func (n *node) Open(ctx context.Context) error {
	if background.Pause(ctx, n.upTo(time.Second)) && n.cannotOpen {
		return errors.New("no permission to subscribe")
	}
	return ctx.Err()
}

func (n *node) Drain(context.Context) error     { return nil }
func (n *node) AwaitIdle(context.Context) error { return nil }
func (n *node) Joined(uint64)                   {}
func (n *node) Close()                          {}
func (n *node) Release()                        {}

func (n *node) Spawn(a shard.Assignment) (shard.Rank, error) {
	r := &rank{node: n, Assignment: a, wake: background.NewWakeup(), created: make(chan struct{}), ended: make(chan struct{})}
	n.spawned(r)
	n.ranks.Store(a.ID, r)
	go r.run()
	return r, nil
}

// A message is sent in one of the three ways in which a host can answer.
type message struct {
	sender uint64
	serial int
	way    int
}

const (
	asked   = iota // answered when it has run
	told           // answered as it starts
	offered        // answered once it is in the mailbox
	ways
)

var moved = shard.Response{Status: shard.NotRun, Err: shard.ErrMoved}

func (n *node) serve(from caller, req shard.Request) {
	found, here := n.ranks.Load(req.To)
	switch {
	case req.Kind == shard.Ping:
		from.Respond(shard.Response{})
	case req.To == n.member.ID():
		n.member.Serve(from, req.Kind, req.Body)
	case here:
		found.(*rank).serve(from, req.Header.(message))
	default:
		from.Respond(moved)
	}
}

// A rank is a shard.Rank whose state grows by a byte with each message.
type rank struct {
	shard.Assignment
	node    *node
	wake    background.Wakeup
	created chan struct{} // closed when it has been, or never will be
	ended   chan struct{}

	mu             sync.Mutex
	mailbox        []delivery
	closed, killed bool
	running        bool // it has been created
}

type delivery struct {
	message
	served int // the way in which it is answered
	answer func(shard.Response)
}

func (r *rank) serve(from caller, m message) {
	member, way := r.node.member, m.way
	r.mu.Lock()
	if way == offered && r.Startup != nil && !r.running {
		way = told
	}
	r.mu.Unlock()
	switch way {
	case asked:
		member.Accept()
		from.Track(func(bool) {})
		r.post(delivery{m, way, func(answer shard.Response) { member.Reply(from, answer) }})
	case told:
		r.post(delivery{m, way, from.Respond})
	case offered:
		member.Offer(from, func(verdict func(shard.Response)) {
			if !r.put(delivery{m, way, func(shard.Response) {}}) {
				verdict(moved)
				return
			}
			time.AfterFunc(r.node.upTo(time.Second), func() { verdict(shard.Response{}) })
		})
	}
}

func (r *rank) post(d delivery) {
	if !r.put(d) {
		d.answer(moved)
	}
}

var errCreate = errors.New("wrong password")

// create takes a while, and may fail. A rank that gives up ends as if it were killed.
func (r *rank) create() {
	defer close(r.created)
	for n := r.node; ; {
		time.Sleep(n.upTo(50 * time.Millisecond))
		r.mu.Lock()
		switch {
		case r.Startup != nil && n.badRelease && n.intN(4) > 0:
			n.createFailed.Store(true)
			r.Startup.Fail(errCreate)
			fallthrough
		case r.Startup != nil && r.Startup.Context.Err() != nil:
			r.closed, r.killed = true, true
		case r.Startup != nil || !n.fault(0.2):
			r.running = true
		case r.closed && !slices.ContainsFunc(r.mailbox, func(d delivery) bool { return d.served == offered }):
			r.killed = true
		}
		over := r.running || r.killed
		r.mu.Unlock()
		if over {
			return
		}
	}
}

func (r *rank) AwaitCreation(ctx context.Context) error {
	if err := background.Await(ctx, r.created); err != nil {
		return err
	}
	return context.Cause(r.Startup.Context)
}

func (r *rank) put(d delivery) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed {
		r.mailbox = append(r.mailbox, d)
		r.wake.Raise()
	}
	return !r.closed
}

func (r *rank) run() {
	defer close(r.ended)
	for r.create(); ; {
		r.node.awaitRunning()
		r.mu.Lock()
		switch mailbox := r.mailbox; {
		case r.killed || r.closed && len(mailbox) == 0:
			if r.killed && r.running {
				r.State = nil
			}
			r.mu.Unlock()
			for _, d := range mailbox {
				d.answer(moved)
			}
			return
		case len(mailbox) > 0 && r.node.member.MayAct():
			r.mailbox = mailbox[1:]
			r.mu.Unlock()
			r.handle(mailbox[0])
		default:
			r.mu.Unlock()
			<-r.wake
		}
	}
}

func (r *rank) handle(d delivery) {
	r.node.starts(r, d.message)
	if d.served == told {
		d.answer(shard.Response{})
	}
	time.Sleep(r.node.upTo(20 * time.Millisecond))
	r.State = append(slices.Clip(r.State), byte(d.serial))
	if d.served == asked {
		d.answer(shard.Response{})
	}
}

func (r *rank) end(kill bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed, r.killed = true, r.killed || kill
	r.wake.Raise()
}

func (r *rank) Closed() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.closed
}

func (r *rank) OnEnd(f func()) {
	go func() {
		<-r.ended
		f()
	}()
}

func (r *rank) Resume()                { r.wake.Raise() }
func (r *rank) Vacate()                { r.end(false) }
func (r *rank) Kill(error)             { r.end(true) }
func (r *rank) Ended() <-chan struct{} { return r.ended }
func (r *rank) TakeState() []byte      { return r.State }

func (r *rank) Forget() {
	r.node.check(r.hasEnded(), "rank %d is forgotten before it has ended", r.Rank)
	r.node.ranks.Delete(r.ID)
}

func (r *rank) hasEnded() bool {
	select {
	case <-r.ended:
		return true
	default:
		return false
	}
}
