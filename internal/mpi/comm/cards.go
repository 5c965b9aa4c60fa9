package comm

import (
	"context"
	"math/bits"
	"sync/atomic"
	"unsafe"

	"github.com/troupe/troupe/internal/encoding/fault"

	"github.com/troupe/troupe/internal/report/tap"
)

// A Folder is a reduction's Op on encoded vectors. It may overwrite and return acc.
type Folder interface {
	Fold(acc, in []byte) ([]byte, error)
}

// A card is a rank's whole part in a tiny collective, on one cache line.
type card struct {
	stamp atomic.Uint64 // the rank's count of calls, written last
	key   uint64
	data  [CardBytes / 8]uint64
}

const (
	// CardBytes is the most data that Tally takes.
	CardBytes = 48
	// fewCards is the most ranks that each read all cards, which takes one transfer between cores.
	// Of more, the last to come reads for all.
	fewCards = 4
)

func (k *card) bytes(n int) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(&k.data)), n) }

// A deck holds the cards of a station.
type deck struct {
	cards  []card // two for each seat, used in turn, since a rank can be one call ahead
	stacks []card // room to fold in, for each rank that may do so at once
	result *card
	height int
}

func (st *station) newDeck() *deck {
	seats, folders := len(st.comms), 1
	if seats <= fewCards {
		folders = seats
	}
	height := bits.Len(uint(seats))
	all := make([]card, 2*seats+folders*height+1)
	st.deck.CompareAndSwap(nil, &deck{cards: all[:2*seats], stacks: all[2*seats:], result: &all[len(all)-1], height: height})
	return st.deck.Load()
}

// Tally is a short cut for the commonest collectives, a barrier and an AllReduce of a few bytes,
// where all ranks share a site. The ranks publish copies of their data, so none touches another's
// buffer and none need lead. Equal keys stand for equal calls. op is nil if there is no data.
//
// If Tally reports false, data is unchanged, and the caller must make the call with Collect. It does
// so whenever the call is refused or the ranks disagree, and leaves the explaining to that.
func (c *Comm) Tally(ctx context.Context, kind string, key uint64, data []byte, op Folder) (bool, error) {
	if c == nil || len(c.group.sites) > 1 || c.Whole() != nil || c.freed.Load() || c.blocked() != nil || ctx.Err() != nil {
		return false, nil
	}
	st, calls := c.station, c.slot.calls.Load()
	if calls%2 == 1 || !c.slot.calls.CompareAndSwap(calls, calls+1) {
		return false, nil
	}
	if c.heard(tap.Collective) {
		defer c.recordCollective(kind, tap.Now(), len(data))
	}
	d := st.deck.Load()
	if d == nil {
		d = st.newDeck()
	}
	t := tally{c, d, kind, calls + 1}
	own := t.card(c.rank)
	own.key = key
	copy(own.bytes(CardBytes), data)

	var (
		result *card
		err    error
	)
	if len(st.comms) <= fewCards {
		own.stamp.Store(t.stamp)
		result, err = t.amongFew(ctx, len(data), op)
	} else {
		result, err = t.amongMany(ctx, len(data), op)
	}
	if result == nil && err == nil {
		c.slot.calls.Store(calls)
		return false, nil
	}
	if err != nil {
		err = c.Fail(kind, c.giveUp(kind, err))
	} else {
		copy(data, result.bytes(CardBytes))
	}
	c.slot.calls.Store(calls + 2)
	return true, err
}

// A tally is one rank's call of Tally. Its steps return neither a result nor an error if the call
// must go to Collect.
type tally struct {
	c     *Comm
	deck  *deck
	kind  string
	stamp uint64
}

func (t *tally) card(rank int) *card { return &t.deck.cards[2*rank+int(t.stamp>>1&1)] }

func (t *tally) allPublished() bool {
	for rank := range t.c.station.comms {
		if t.card(rank).stamp.Load() != t.stamp {
			return false
		}
	}
	return true
}

func (t *tally) amongFew(ctx context.Context, length int, op Folder) (*card, error) {
	c, st := t.c, t.c.station
	if t.allPublished() {
		if st.tallying.Load() > 0 {
			st.fireOthers(c)
		}
	} else if !c.self.spin(0, t.allPublished) {
		st.tallying.Add(1)
		done, err := t.await(ctx, false, t.allPublished)
		if st.tallying.Add(-1); !done {
			return nil, err
		}
	}
	return t.fold(t.deck.stacks[c.rank*t.deck.height:], length, op)
}

func (t *tally) amongMany(ctx context.Context, length int, op Folder) (*card, error) {
	st, result := t.c.station, t.deck.result
	if int(st.tallying.Add(1)) < len(st.comms) {
		t.c.giveWay()
		if done, err := t.await(ctx, true, func() bool { return result.stamp.Load() == t.stamp }); !done {
			return nil, err
		}
		return result, nil
	}
	defer st.fireOthers(t.c)
	sum, err := t.fold(t.deck.stacks, length, op)
	if sum == nil {
		return nil, err
	}
	result.data = sum.data
	st.tallying.Store(0)
	result.stamp.Store(t.stamp)
	return result, nil
}

// await returns when done, or when some rank has taken its call to Collect, which wakes the ranks
// that are counted in tallying.
func (t *tally) await(ctx context.Context, near bool, done func() bool) (bool, error) {
	c := t.c
	for {
		diverged := c.station.state.Load()&arrivalsMask != 0
		if finished := done(); finished || diverged {
			return finished, nil
		}
		err := c.Await(ctx, &c.slot.signal, Waiting{
			Near:     near,
			Doomed:   func() error { return c.doomedAt(0) },
			Describe: func() Wait { return Wait{Call: t.kind, Collective: true} },
		})
		if err != nil && !done() {
			return false, err
		}
	}
}

// fold follows the reduction tree. It returns no card if the keys differ. An op that fails must not
// get a second try in Collect: other ranks may have succeeded, and would meet it with their next call.
func (t *tally) fold(stack []card, length int, op Folder) (sum *card, err error) {
	defer func() {
		if v := recover(); v != nil {
			err = fault.Recovered(v)
		}
	}()
	seats, key, height := len(t.c.station.comms), t.card(0).key, 0
	for rank := range seats {
		next := t.card(rank)
		if next.key != key {
			return nil, nil
		}
		if op == nil {
			continue
		}
		stack[height].data = next.data
		height++
		// Each trailing one bit of a rank completes a subtree, and the last rank completes all.
		for joins := rank; height > 1 && (joins&1 == 1 || rank == seats-1); joins >>= 1 {
			height--
			if _, err := op.Fold(stack[height-1].bytes(length), stack[height].bytes(length)); err != nil {
				return nil, err
			}
		}
	}
	return &stack[0], nil
}
