package shard_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/actors/shard"
	"github.com/troupe/troupe/natsbus"
)

// This file is the simulation's arbiter, announcements and links.

type record struct {
	value    []byte
	revision uint64
}

var errNoAnswer = errors.New("the arbiter does not answer")

// consult has the arbiter run op, under the world's lock. The request and its answer may each be late
// or lost, and a request takes effect even if its caller has given up.
func (n *node) consult(ctx context.Context, op func() (record, error)) (record, error) {
	if n.crashed.Load() {
		return record{}, natsbus.ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return record{}, err
	}
	var r record
	var err error
	answered := make(chan struct{})
	go func() {
		arrived := n.travel()
		if outage := time.Until(time.Unix(0, n.outageEnd.Load())); outage > 0 {
			time.Sleep(outage + n.upTo(200*time.Millisecond))
		}
		if arrived {
			n.mu.Lock()
			r, err = op()
			n.mu.Unlock()
		}
		if !arrived || !n.travel() {
			n.excused.Store(true)
			time.Sleep(deadAfter)
			r, err = record{}, errNoAnswer
		}
		close(answered)
	}()
	select {
	case <-answered:
		return r, err
	case <-ctx.Done():
		return record{}, ctx.Err()
	}
}

// travel takes the time of one way between the node and the arbiter, and reports whether it got there.
func (n *node) travel() bool {
	time.Sleep(n.delay())
	n.awaitRunning()
	return !n.fault(n.lostOutcomes)
}

func (n *node) Load(ctx context.Context, key string) ([]byte, uint64, error) {
	if n.failingLoad.Add(-1) == 0 || time.Now().UnixNano() < n.outageEnd.Load() {
		return nil, 0, errNoAnswer
	}
	r, err := n.consult(ctx, func() (record, error) { return n.records[key], nil })
	return r.value, r.revision, err
}

func (n *node) CompareAndSwap(ctx context.Context, key string, revision uint64, value []byte) (uint64, error) {
	r, err := n.consult(ctx, func() (record, error) {
		if n.records[key].revision != revision {
			return record{}, natsbus.ErrConflict
		}
		n.revision++
		n.records[key] = record{value, n.revision}
		n.wrote(n, key, value)
		return n.records[key], nil
	})
	return r.revision, err
}

func (n *node) CompareAndForget(ctx context.Context, key string, revision uint64) error {
	_, err := n.consult(ctx, func() (record, error) {
		if n.records[key].revision <= revision {
			delete(n.records, key)
		}
		return record{}, nil
	})
	return err
}

func (n *node) Forget(ctx context.Context, key string) error {
	_, err := n.consult(ctx, func() (record, error) {
		delete(n.records, key)
		n.forgotten[key] = true
		return record{}, nil
	})
	return err
}

func (n *node) Keys(ctx context.Context, prefix string) ([]string, error) {
	var keys []string
	_, err := n.consult(ctx, func() (record, error) {
		for key := range n.records {
			if strings.HasPrefix(key, prefix) {
				keys = append(keys, key)
			}
		}
		return record{}, nil
	})
	if err != nil {
		return nil, err
	}
	return keys, nil
}

type subscription struct {
	node *node
	hear func(natsbus.Node, []byte)
}

func (n *node) Subscribe(_ string, hear func(natsbus.Node, []byte)) (func(), error) {
	if n.crashed.Load() {
		return nil, natsbus.ErrClosed
	}
	s := &subscription{n, hear}
	n.subscriptions.Store(s, nil)
	return func() { n.subscriptions.Delete(s) }, nil
}

func (n *node) Announce(_ string, data []byte) error {
	for key := range n.subscriptions.Range {
		if s := key.(*subscription); !n.crashed.Load() && (n.surelyHeard || !n.fault(0.1)) {
			time.AfterFunc(n.delay(), func() {
				n.awaitRunning()
				s.node.awaitRunning()
				s.hear(n.self, data)
			})
		}
	}
	return nil
}

// A pipe delivers in order, each packet after its own delay, and only while both nodes run.
type pipe struct {
	from, to *node
	mu       sync.Mutex
	last     chan struct{} // closed once the latest packet is delivered
}

func (p *pipe) send(deliver func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	before, delivered := p.last, make(chan struct{})
	p.last = delivered
	time.AfterFunc(p.from.delay(), func() {
		if before != nil {
			<-before
		}
		p.from.awaitRunning()
		p.to.awaitRunning()
		deliver()
		close(delivered)
	})
}

// A link is a shard.Link. Once it is cut it carries nothing, and some time later both ends learn so.
type link struct {
	out, back pipe

	mu        sync.Mutex
	cut, lost bool
	last      uint64
	asked     map[uint64]func(uint64, shard.Response)
	tracked   map[uint64]func(bool)
}

var lostLink = shard.Response{Status: shard.Lost, Err: natsbus.ErrNodeLost}

func (n *node) linkTo(other natsbus.Node) shard.Link {
	n.mu.Lock()
	defer n.mu.Unlock()
	to := n.nodes[other.ID]
	if l := n.links[[2]*node{n, to}]; l != nil {
		return l
	}
	l := &link{
		out: pipe{from: n, to: to}, back: pipe{from: to, to: n},
		asked: map[uint64]func(uint64, shard.Response){}, tracked: map[uint64]func(bool){},
	}
	n.links[[2]*node{n, to}] = l
	if n.crashed.Load() || to.crashed.Load() {
		go l.fail()
	}
	return l
}

func (l *link) fail() {
	l.mu.Lock()
	again := l.cut
	l.cut = true
	l.mu.Unlock()
	if again {
		return
	}
	from := l.out.from
	time.AfterFunc(from.upTo(deadAfter), func() {
		from.mu.Lock()
		delete(from.links, [2]*node{from, l.out.to})
		from.mu.Unlock()
		l.mu.Lock()
		asked, tracked := l.asked, l.tracked
		l.lost, l.asked, l.tracked = true, nil, nil
		l.mu.Unlock()
		for number, done := range asked {
			done(number, lostLink)
		}
		for _, cancel := range tracked {
			cancel(false)
		}
	})
}

func (l *link) carry(p *pipe, deliver func()) {
	p.send(func() {
		l.mu.Lock()
		cut := l.cut
		l.mu.Unlock()
		if !cut {
			deliver()
		}
	})
}

// take removes an entry from one of a link's maps.
func take[V any](l *link, from *map[uint64]V, number uint64) V {
	l.mu.Lock()
	defer l.mu.Unlock()
	v := (*from)[number]
	delete(*from, number)
	return v
}

func (l *link) Start(req shard.Request, done func(uint64, shard.Response)) uint64 {
	l.mu.Lock()
	l.last++
	from, lost := caller{l, l.last}, l.lost
	if !lost {
		l.asked[from.number] = done
	}
	l.mu.Unlock()
	if lost {
		go done(from.number, lostLink)
	} else {
		l.carry(&l.out, func() { l.out.to.serve(from, req) })
	}
	return from.number
}

func (l *link) Abandon(number uint64, expired bool) {
	if take(l, &l.asked, number) != nil {
		l.carry(&l.out, func() {
			if cancel := take(l, &l.tracked, number); cancel != nil {
				cancel(expired)
			}
		})
	}
}

// A caller is a shard.Caller.
type caller struct {
	link   *link
	number uint64
}

func (c caller) Local() bool { return c.link.out.from == c.link.out.to }

func (c caller) Respond(r shard.Response) {
	c.link.carry(&c.link.back, func() {
		if done := take(c.link, &c.link.asked, c.number); done != nil {
			done(c.number, r)
		}
	})
}

func (c caller) Track(cancel func(bool)) {
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	if !c.link.lost {
		c.link.tracked[c.number] = cancel
	}
}

func (c caller) Conclude(r shard.Response) {
	if take(c.link, &c.link.tracked, c.number) != nil {
		c.Respond(r)
	}
}
