package comm

import (
	"context"
	"math/bits"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/mpi/kernel"
	"github.com/troupe/troupe/internal/report/tap"
)

// A Folder is a reduction's Op on encoded vectors. It may overwrite and return acc.
type Folder interface {
	Fold(acc, in []byte) ([]byte, error)
}

// An inlineSlot is a rank's whole part in a tiny collective, on one cache line.
type inlineSlot struct {
	stamp atomic.Uint64 // the rank's count of calls, written last
	key   uint64
	data  [InlineBytes / 8]uint64
}

const (
	// InlineBytes is the most data that CollectInline takes.
	InlineBytes = 48
	// fewInline is the most ranks that each read all slots, which takes one transfer between cores.
	// Of more, the last to come reads for all.
	fewInline = 4
)

func (k *inlineSlot) bytes(n int) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(&k.data)), n) }

// inlineSlots holds the slots of a localGroup.
type inlineSlots struct {
	slots  []inlineSlot // two for each position, used in turn, since a rank can be one call ahead
	stacks []inlineSlot // room to fold in, for each rank that may do so at once
	result *inlineSlot
	height int
}

func (d *inlineSlots) slot(rank int, stamp uint64) *inlineSlot {
	return &d.slots[2*rank+int(stamp>>1&1)]
}

func (lg *localGroup) newInlineSlots() *inlineSlots {
	size, folders := len(lg.comms), 1
	if size <= fewInline {
		folders = size
	}
	height := bits.Len(uint(size))
	all := make([]inlineSlot, 2*size+folders*height+1)
	lg.inline.CompareAndSwap(nil, &inlineSlots{slots: all[:2*size], stacks: all[2*size:], result: &all[len(all)-1], height: height})
	return lg.inline.Load()
}

// CollectInline is a short cut for the commonest collectives, a barrier and an AllReduce of a few bytes,
// where all ranks share a process. The ranks publish copies of their data, so none touches another's
// buffer and none need lead. key stands for the call: see InlineKey. op is nil if there is no data.
//
// If CollectInline reports false, data is unchanged, and the caller must make the call with Collect. It does
// so whenever the call is refused or the ranks disagree, and leaves the explaining to that.
func (c *Comm) CollectInline(ctx context.Context, kind string, key uint64, data []byte, op Folder) (bool, error) {
	if c == nil || len(c.group.procs) > 1 || c.Whole() != nil || c.freed.Load() || c.blocked() != nil || ctx.Err() != nil {
		return false, nil
	}
	lg, calls := c.local, c.coll.calls.Load()
	if calls%2 == 1 || !c.coll.calls.CompareAndSwap(calls, calls+1) {
		return false, nil
	}
	if c.heard(tap.Collective) {
		defer c.recordCollective(kind, tap.Now(), len(data))
	}
	d := lg.inline.Load()
	if d == nil {
		d = lg.newInlineSlots()
	}
	t := inlineCall{c, d, kind, calls + 1, c.Begin()}
	own := t.slot(c.rank)
	own.key = key
	copy(own.bytes(InlineBytes), data)

	var (
		result *inlineSlot
		err    error
	)
	if len(lg.comms) <= fewInline && t.began == 0 { // a profile must know who comes last
		own.stamp.Store(t.stamp)
		result, err = t.amongFew(ctx, len(data), op)
	} else {
		result, err = t.amongMany(ctx, len(data), op)
	}
	if result == nil && err == nil {
		c.coll.calls.Store(calls)
		return false, nil
	}
	if t.began != 0 {
		c.timeRound(t.began, kind, len(data), err)
	}
	if err != nil {
		err = c.Fail(kind, c.giveUp(kind, err))
	} else {
		copy(data, result.bytes(InlineBytes))
	}
	c.coll.calls.Store(calls + 2)
	return true, err
}

// An inlineCall is one rank's call of CollectInline. Its steps return neither a result nor an error if the call
// must go to Collect.
type inlineCall struct {
	c      *Comm
	inline *inlineSlots
	kind   string
	stamp  uint64
	began  time.Duration // as Comm.Begin says
}

func (t *inlineCall) slot(rank int) *inlineSlot { return t.inline.slot(rank, t.stamp) }

func (t *inlineCall) allPublished() bool {
	for rank := range t.c.local.comms {
		if t.slot(rank).stamp.Load() != t.stamp {
			return false
		}
	}
	return true
}

func (t *inlineCall) amongFew(ctx context.Context, length int, op Folder) (*inlineSlot, error) {
	c, lg := t.c, t.c.local
	if t.allPublished() {
		if lg.inlineWaiters.Load() > 0 {
			lg.fireOthers(c)
		}
	} else if !c.self.waiter.Spin(0, t.allPublished) {
		lg.inlineWaiters.Add(1)
		done, err := t.await(ctx, false, t.allPublished)
		if lg.inlineWaiters.Add(-1); !done {
			return nil, err
		}
	}
	kernel.Claim(unsafe.Pointer(t.inline.slot(c.rank, t.stamp+2))) // for the next call; nobody reads it any more
	return t.fold(t.inline.stacks[c.rank*t.inline.height:], length, op)
}

func (t *inlineCall) amongMany(ctx context.Context, length int, op Folder) (*inlineSlot, error) {
	lg, result := t.c.local, t.inline.result
	if int(lg.inlineWaiters.Add(1)) < len(lg.comms) {
		t.c.self.waiter.GiveWay()
		if done, err := t.await(ctx, true, func() bool { return result.stamp.Load() == t.stamp }); !done {
			return nil, err
		}
		return result, nil
	}
	defer lg.fireOthers(t.c)
	sum, err := t.fold(t.inline.stacks, length, op)
	if sum == nil {
		return nil, err
	}
	if t.began != 0 {
		lg.arrivals = arrivalOf(t.c.rank, t.began)
	}
	result.data = sum.data
	lg.inlineWaiters.Store(0)
	result.stamp.Store(t.stamp)
	return result, nil
}

// await returns when done, or when some rank has taken its call to Collect, which wakes the ranks
// that are counted in inlineWaiters.
func (t *inlineCall) await(ctx context.Context, near bool, done func() bool) (bool, error) {
	c := t.c
	for {
		diverged := c.local.state.Load()&arrivalsMask != 0
		if finished := done(); finished || diverged {
			return finished, nil
		}
		err := c.Await(ctx, &c.coll.signal, Waiting{
			Near:     near,
			Doomed:   func() error { return c.doomedAt(0) },
			Describe: func() Wait { return Wait{Call: t.kind, Collective: true} },
		})
		if err != nil && !done() {
			return false, err
		}
	}
}

// fold follows the reduction tree. It returns no slot if the keys disagree. An op that fails must not
// get a second try in Collect: other ranks may have succeeded, and would meet it with their next call.
func (t *inlineCall) fold(stack []inlineSlot, length int, op Folder) (sum *inlineSlot, err error) {
	defer func() {
		if v := recover(); v != nil {
			err = fault.Recovered(v)
		}
	}()
	size, key, height := len(t.c.local.comms), t.slot(0).key, 0
	for rank := range size {
		next := t.slot(rank)
		if next.key != key {
			if !keysAgree(key, next.key) {
				return nil, nil
			}
			key |= next.key
		}
		if op == nil {
			continue
		}
		stack[height].data = next.data
		height++
		// Each trailing one bit of a rank completes a subtree, and the last rank completes all.
		for joins := rank; height > 1 && (joins&1 == 1 || rank == size-1); joins >>= 1 {
			height--
			if _, err := op.Fold(stack[height-1].bytes(length), stack[height].bytes(length)); err != nil {
				return nil, err
			}
		}
	}
	return &stack[0], nil
}
