package comm

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/report/tap"
	"github.com/troupe/troupe/internal/rt/callsite"
	"github.com/troupe/troupe/internal/rt/park"
)

// A localGroup is where the ranks of one process meet for each collective. The last to arrive leads the
// round: it has all their arguments, talks to the other processes for them, and writes their results.
// The others wait, and may take a share of its work.
type localGroup struct {
	group *group
	proc  int
	comms []Comm

	state         atomic.Uint64 // generation, closed, arrivals
	completed     atomic.Uint64 // rounds that succeeded
	inlineWaiters atomic.Int64  // ranks that wait in CollectInline
	inline        atomic.Pointer[inlineSlots]
	outcome       error // of the latest round; written before the generation advances

	splits   int // the leader's, like privates and round
	privates int
	round    *Round // made by the first
	work     work
	port     atomic.Pointer[Port]
	arrivals arrivals // of the latest round, if the job has a profile; written as outcome is

	mu      sync.Mutex
	inboxes map[int]*inbox // by process
	arrival park.Signal    // of a packet in any inbox
}

// The fields of localGroup.state. While the arrivals are complete there is a leader, and no rank may
// leave, since the leader can touch its buffers. Until then a rank leaves by closing the localGroup,
// which is for good: its communicator is revoked.
const (
	arrivalsMask    = 1<<21 - 1
	closedBit       = 1 << 21
	generationShift = 22
)

// A collState is what a rank brings to a round.
type collState struct {
	calls  atomic.Uint64 // twice the collectives that it has left, and one more while it is in one
	signal park.Signal
	awake  atomic.Bool // it spins while it waits
	data   []byte
	value  any
	small  [4]uint64
	call   Call
	stack  callsite.Stack
	spare  []byte

	claimed atomic.Uint64 // the latest task whose part for this position has been begun
}

// Scratch returns aligned memory in which the rank may keep the argument of a collective.
func (c *Comm) Scratch(size int) []byte {
	switch {
	case c == nil:
		return make([]byte, size)
	case size <= len(c.coll.small)*8:
		return codec.Bytes(c.coll.small[:])[:size]
	case size > len(c.coll.spare):
		c.coll.spare = make([]byte, size)
	}
	return c.coll.spare[:size]
}

// Collect makes a collective call. One of the process's ranks runs lead, and has the data and value of
// each through the Round. It runs only if those ranks agree on the call and none has a problem, and
// must open the round, which checks any other processes, unless the call is Planned. Collect returns
// when nothing can touch data or value any more. If it fails, the communicator is revoked.
func (c *Comm) Collect(ctx context.Context, call *Call, data []byte, value any, lead func(*Round) error) error {
	if err := c.enter(ctx, call); err != nil {
		return c.Fail(call.Kind, err)
	}
	if c.heard(tap.Collective) {
		defer c.recordCollective(call.Kind, tap.Now(), len(data))
	}
	s, lg, began := &c.coll, c.local, c.Begin()
	// Writing only what has changed leaves these cache lines with the leader.
	if call.Problem != nil || s.call.Type != call.Type || s.call.Op != call.Op || !s.call.agrees(call) {
		s.call = *call
		s.call.Problem = WithLine(call.Problem)
	}
	s.data, s.value = data, value
	callsite.Capture(&s.stack)

	state := lg.state.Add(1)
	if state&arrivalsMask == 1 && lg.inlineWaiters.Load() > 0 { // those who call CollectInline later see this arrival
		lg.fireOthers(c)
	}
	var err error
	switch {
	case state&closedBit != 0:
		if err = c.blocked(); err == nil {
			err = ErrRevoked
		}
	case int(state&arrivalsMask) == len(lg.comms):
		if began != 0 {
			lg.arrivals = arrivalOf(c.rank, began)
		}
		err = lg.lead(ctx, c, state, call.Planned, lead)
		c.self.waiter.LetSend()
	default:
		err = c.awaitLeader(ctx, state>>generationShift, int(state&arrivalsMask)-1)
	}
	if began != 0 {
		c.timeRound(began, call.Kind, len(data), err)
	}
	s.data, s.value = nil, nil
	s.calls.Add(1)
	if err != nil {
		return c.Fail(call.Kind, err)
	}
	return nil
}

func (c *Comm) enter(ctx context.Context, call *Call) error {
	if c == nil {
		return errNil
	}
	if err := c.Whole(); err != nil {
		return err
	}
	if c.freed.Load() {
		c.abandon()
		return ErrFreed
	}
	ended := ctx.Err() // first, so that if the job's failure has ended it, that is found
	if err := c.blocked(); err != nil {
		c.noteBlocked()
		if call.Problem != nil {
			return fault.Also(fmt.Errorf("rank %d: %w", c.rank, WithLine(call.Problem)), err)
		}
		return c.giveUp(call.Kind, err)
	}
	if ended != nil {
		return c.broke(fmt.Errorf("rank %d gave up before %s: %w", c.rank, call.Kind, ended))
	}
	if n := c.coll.calls.Load(); n%2 == 1 || !c.coll.calls.CompareAndSwap(n, n+1) {
		return c.broke(fmt.Errorf("rank %d: %w", c.rank, errOverlap))
	}
	return nil
}

// blocked returns what keeps the localGroup's next or current round from succeeding.
func (c *Comm) blocked() error { return c.group.check().collective(c.local.completed.Load()) }

// broke revokes c because a collective has failed, and returns that call's error.
func (c *Comm) broke(cause error) error {
	c.Break(cause)
	return fault.Also(cause, ErrRevoked)
}

// giveUp ends a collective because a wait in it has failed, and returns that call's error.
func (c *Comm) giveUp(kind string, err error) error {
	switch {
	case err == context.DeadlineExceeded: //nolint:errorlint // only the context's own error, not a cause that wraps it
		return c.broke(fmt.Errorf("rank %d gave up in %s, %s: %w", c.rank, kind, c.awaited(), err))
	case err == context.Canceled: //nolint:errorlint // likewise
		return c.broke(fmt.Errorf("rank %d gave up in %s: %w", c.rank, kind, err))
	case c.group.job.failure.Load() != nil || errors.Is(err, ErrRevoked) || errors.Is(err, ErrFreed):
		return err
	default:
		return c.broke(err)
	}
}

// awaitLeader waits for the leader of a generation, and helps it when asked. So many ranks came earlier.
func (c *Comm) awaitLeader(ctx context.Context, generation uint64, earlier int) error {
	lg, s := c.local, &c.coll
	// While rounds have work to share, the last few ranks to arrive keep their cores awake for it.
	// Otherwise ranks that outnumber the cores are faster on few, where their cache lines stay.
	idle := 0
	if lg.work.lately.Load() {
		idle = earlier
	}
	led := func(state uint64) bool {
		return state>>generationShift != generation || int(state&(closedBit|arrivalsMask)) == len(lg.comms)
	}
	waiting := Waiting{
		Near: len(c.group.procs) == 1,
		Idle: idle,
		Doomed: func() error {
			// A leader looks out for all. It is asked for last, or the news could be of what ranks
			// have done since this very round.
			if err := c.doomedAt(lg.proc); err != nil && !led(lg.state.Load()) {
				return err
			}
			return nil
		},
		Describe: func() Wait { return c.awaiting(lg.proc) },
	}
	awake := waiting.Near && c.self.waiter.CanSpin(idle)
	if s.awake.Load() != awake {
		s.awake.Store(awake)
	}
	if waiting.Near && !awake {
		c.self.waiter.GiveWay()
	}
	var failure error
	for lg.state.Load()>>generationShift == generation {
		if failure != nil {
			c.self.waiter.Await(&s.signal, idle)
		} else if err := c.Await(ctx, &s.signal, waiting); err != nil {
			failure = c.giveUp(s.call.Kind, err)
			for state := lg.state.Load(); !led(state); state = lg.state.Load() {
				if lg.state.CompareAndSwap(state, state|closedBit) {
					return failure
				}
			}
		}
		lg.work.help(c)
	}
	if failure != nil {
		return failure
	}
	return lg.outcome
}

// doomedAt returns why waiting for a process in a collective is in vain. A rank leaves a round only
// after its process has sent all its packets, so one that has finished will never come.
func (c *Comm) doomedAt(proc int) error {
	if c.group.job.news.calm() {
		return nil
	}
	ranks := c.group.finished().byProc[proc] // first, so that a revocation that made them finish is found
	if err := c.blocked(); err != nil || ranks == nil {
		return err
	}
	return finishedError(ranks[0])
}

// lead runs a round and releases the other ranks, even if an Op panics or exits its goroutine.
func (lg *localGroup) lead(ctx context.Context, c *Comm, state uint64, planned bool, lead func(*Round) error) (err error) {
	if lg.round == nil {
		lg.round = new(Round)
	}
	r := lg.round
	r.begin(ctx, c)
	tasks := lg.work.number
	err = errGoexit
	defer func() {
		if v := recover(); v != nil {
			err = fault.Recovered(v)
		}
		next := (state>>generationShift + 1) << generationShift
		if err == nil {
			lg.completed.Add(1)
		} else {
			err, next = r.fail(err), next|closedBit
		}
		r.end()
		if shared := lg.work.number != tasks; lg.work.lately.Load() != shared {
			lg.work.lately.Store(shared)
		}
		if lg.outcome != err { //nolint:errorlint // spares a cache line the write of nil over nil
			lg.outcome = err
		}
		lg.state.Store(next)
		lg.fireOthers(c)
	}()
	switch {
	case r.verdict.sound():
		return lead(r)
	case planned:
		return r.judge()
	default:
		_, err = r.Open(nil, nil)
		return err
	}
}

func (lg *localGroup) fireOthers(c *Comm) {
	for i := range lg.comms {
		if other := &lg.comms[i]; other != c {
			other.coll.signal.Fire()
		}
	}
}

// Agreed makes a collective call that only checks that the ranks agree on it.
func (c *Comm) Agreed(ctx context.Context, call *Call) error {
	return c.Collect(ctx, call, nil, nil, func(r *Round) error {
		_, err := r.Open(nil, nil)
		return err
	})
}
