package actor

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/actors/background"
	"github.com/troupe/troupe/internal/encoding/wire"
)

// A keyShard is the keys of one shard, while that is on this host.
type keyShard struct {
	host   *keyHost
	member *poolMember // nil without a Name
	cell   *actorCell

	closed  atomic.Bool  // written under mu
	holding atomic.Bool  // see quiesce
	running atomic.Int32 // methods, in a named set; negative once no more may start
	spare   spareWorkers
	callers sync.Pool // of empty localCallers
	failing keyFailures

	mu     sync.Mutex // taken before the tree's, and a cell's
	keys   map[string]*activation
	packed []byte // the states that move with it: a key and its bytes, in turn
}

// A shardValue is the actor that a shard's cell runs. It has no methods to call.
type shardValue struct{ cell *actorCell }

func newShardValue(ctx context.Context) (shardValue, error) { return shardValue{cellOf(ctx)}, nil }

// MarshalBinary gives the next host the states of keys that are not durable.
func (v shardValue) MarshalBinary() (packed []byte, _ error) {
	s := v.cell.keyShard()
	s.mu.Lock()
	defer s.mu.Unlock()
	packed, s.packed = s.packed, nil
	return packed, nil
}

// keyShard returns nil unless c is a set's shard, in its latest stay on this host.
func (c *actorCell) keyShard() *keyShard {
	if c.keyed != nil {
		if s := c.keyed.shards[c.rank].Load(); s != nil && s.cell == c {
			return s
		}
	}
	return nil
}

// open gives a shard's cell its keys, with the states that the last host has packed.
func (h *keyHost) open(c *actorCell, packed []byte) {
	s := &keyShard{host: h, member: h.member, cell: c, keys: map[string]*activation{}}
	for in := wire.Read(packed); in.Len() > 0 && h.entities == nil; {
		key, state := in.Text(), in.Bytes()
		if a, err := s.acquire(key); err == nil {
			a.arrive(state)
			a.release()
		}
	}
	h.shards[c.rank].Store(s)
	(&hook{cell: c, when: incarnationEnding, call: s.end}).attach()
	if h.entities != nil {
		h.entities.Adopt(int(c.rank))
	}
}

// acquire returns a key's activation, which stays until it is released. It does not block.
func (s *keyShard) acquire(key string) (*activation, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.keys[key]
	if a == nil && !s.closed.Load() {
		if a = s.activate(key); a != nil {
			s.keys[a.key] = a
		}
	}
	if a == nil { // the shard's cell is closed by now
		return nil, stoppedBy(s.cell.reason())
	}
	a.users.Add(1)
	return a, nil
}

func (s *keyShard) find(key string) *activation {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.keys[key]
}

func (s *keyShard) all() []*activation {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.keys))
}

// page returns whether there are more, and then the active keys that follow one, in order.
func (s *keyShard) page(after string) []byte {
	const most = 10_000
	var keys []string
	for _, a := range s.all() {
		if a.key > after && a.active() {
			keys = append(keys, a.key)
		}
	}
	slices.Sort(keys)
	b := wire.AppendBool(nil, len(keys) > most)
	for _, key := range keys[:min(len(keys), most)] {
		b = wire.AppendString(b, key)
	}
	return b
}

// resume has the keys that wait for the lease look again.
func (s *keyShard) resume() {
	for _, a := range s.all() {
		a.Wake()
	}
}

// end runs on the shard's worker. Without a cause, the keys end as they would if they were stopped.
func (s *keyShard) end(cause error) {
	s.spare.dismiss(true)

	// What has not started goes to the next host, if there is one.
	handing := cause == nil && s.member != nil && errors.Is(s.cell.reason(), errMoved) && s.member.client.Table().Staying() > 0
	if handing {
		s.quiesce()
	}
	s.mu.Lock()
	s.closed.Store(true)
	all := slices.Collect(maps.Values(s.keys))
	s.keys = nil
	s.mu.Unlock()
	if cause == nil {
		s.stopKeys(all, handing)
	}
	for _, a := range all {
		a.retire(stoppedBy(s.cell.reason()))
	}
}

func (s *keyShard) stopKeys(all []*activation, handing bool) {
	living, reason := s.cell.incarnation, s.cell.reason() // its life ends if it is killed
	for _, a := range all {
		a.stop(reason, handing)
	}
	var leaving []<-chan struct{}
	for _, a := range all {
		if await(living, a.cell.ended()) == nil && a.entity != nil {
			leaving = append(leaving, a.entity.Leave())
		}
	}
	for _, left := range leaving {
		_ = await(living, left) // what is not saved by then fails
	}
	if len(leaving) > 0 {
		tidying, cancel := context.WithTimeout(living, time.Second)
		defer cancel()
		s.host.entities.AwaitTidy(tidying)
	}
}

// quiesce returns at a moment when no method runs, after which none starts.
//
// A shard cannot just close and let its keys empty their mailboxes: one that then asked another would wait
// for the move, and the move for it. So the keys go on taking messages, but start only those that a running
// method may be waiting for. Those of this shard's own methods start at once. Other actors' start in waves,
// ever further apart, or a steady stream of them would keep the shard here.
func (s *keyShard) quiesce() {
	const poll = 500 * time.Microsecond
	s.holding.Store(true)
	for wave := 1; ; wave++ {
		owing := false
		for _, a := range s.all() {
			owing = a.allow(wave > 1) || owing
		}
		for next := time.Now().Add(time.Duration(wave) * 10 * poll); time.Now().Before(next); {
			if !owing && s.running.CompareAndSwap(0, math.MinInt32/2) || !background.Pause(s.cell.incarnation, poll) {
				return
			}
		}
	}
}

// allow lets the key start its messages up to the last that cannot go to the next host, and reports
// whether there is one. With waitedFor, that goes for those which an actor waits for too.
func (a *activation) allow(waitedFor bool) (owing bool) {
	c := a.cell
	c.mu.Lock()
	place := 0
	for e := c.box.head; e != nil; e = e.next {
		if e == c.box.current {
			continue
		}
		place++
		if !resendable(e) {
			a.allowed, owing = place, true
		} else if ask, ok := e.payload.(waiter); ok && waitedFor && ask.waiter().Value(chainKey{}) != nil {
			a.allowed = place
		}
	}
	a.wakeAndUnlock()
	return owing
}

// resendable reports whether a message may be taken out of the mailbox of a key that moves. The caller
// holds the lock.
func resendable(e *mailboxEntry) bool {
	told, ok := e.payload.(*toldMessage)
	return !ok || told.from.peer != nil
}

// A waiter is an ask.
type waiter interface{ waiter() context.Context }

func (k *call) waiter() context.Context { return k.asker }

// waitsHere reports whether a method of the shard waits for a call that is made with ctx.
func (s *keyShard) waitsHere(ctx context.Context) (found bool) {
	waiting(ctx, func(h hop) bool {
		found = h.group == s.cell.group && h.rank == int(s.cell.rank)
		return !found
	})
	return found
}

// stop closes the key's mailbox. With handing, it gives back to their senders the messages that have not started.
func (a *activation) stop(reason error, handing bool) {
	c := a.cell
	var refused []func()
	c.mu.Lock()
	if r := c.ensureCold(); !c.closed {
		r.reason = reason
	}
	c.closeMailbox()
	for e := c.box.head; e != nil && handing; {
		next := e.next
		if e != c.box.current && !e.exhausted() && resendable(e) {
			if _, timer := e.payload.(*notice); !timer { // a move ends timers
				refused = append(refused, e.payload.abort(c, 0, errMoved))
			}
			c.box.remove(e)
		}
		e = next
	}
	c.unlockAndWake()
	callAll(refused)
}
