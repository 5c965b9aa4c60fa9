package window

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/internal/rt/park"
)

// A message between processes starts with a requestKind or an answerKind.
type (
	requestKind byte
	answerKind  byte
)

const (
	askLock requestKind = iota
	askFlush
	askUnlock
	askFetch
	askSwap
	askWithdraw // has no answer
)

const (
	answerDone   answerKind = iota + 0x80 // with the values read
	answerFailed                          // with an error
	answerWait                            // with who holds the lock; another answer follows
)

func (k requestKind) String() string {
	return [...]string{"lock", "flush", "unlock", "fetchandop", "compareandswap", "withdraw"}[k]
}

// A request asks the process of a rank to act on that rank's memory, outside a fence.
type request struct {
	kind           requestKind
	origin, target int
	call           uint64 // numbers it at the origin's process
	fences         uint64 // that the origin has been through
	code           int    // a Mode or an Op
	reads          []byte // a wish list, or an atomic's span
	writes         []byte // or an atomic's operands
}

// A call is a request that awaits its answer.
type call struct {
	answered park.Signal
	kind     answerKind
	data     []byte
	holders  atomic.Pointer[[]int] // of the lock that it waits for
}

// ask sends a request, and returns the values that it has read.
func (w *Window[T]) ask(ctx context.Context, q request) ([]byte, error) {
	s, k := w.proc, new(call)
	q.call = s.expect(k)
	defer s.takeCall(q.call)
	if began := w.c.Begin(); began != 0 {
		defer w.timeAccess(began, &q, k)
	}
	w.c.Follow(q.target)
	if err := w.send(q); err != nil {
		return nil, err
	}
	err := w.c.Await(ctx, &k.answered, comm.Waiting{
		Near:   s.segmentOf(q.target) != nil,
		From:   w.c.OriginOf(q.target),
		Doomed: func() error { return w.c.Doomed(q.target) },
		Describe: func() comm.Wait {
			wait := comm.Wait{Call: fmt.Sprintf("%v of rank %d", q.kind, q.target), Note: k.why()}
			// An owner answers whatever it is doing, so only holders keep a rank waiting.
			if holders := k.holders.Load(); holders != nil {
				wait.For = *holders
			}
			return wait
		},
	})
	switch {
	case errors.Is(err, comm.ErrFinished) && w.c.Err() == nil:
		return nil, fmt.Errorf("%w: a rank must call Close before it returns", err)
	case err != nil && k.why() != "":
		return nil, fmt.Errorf("gave up while %s: %w", k.why(), err)
	case err != nil:
		return nil, err
	case k.kind == answerFailed:
		in := wire.Read(k.data)
		return nil, cmp.Or(fault.Read(&in), comm.ErrGarbled)
	default:
		return k.data, nil
	}
}

// timeAccess tells the job's profile of a request that is over.
func (w *Window[T]) timeAccess(began time.Duration, q *request, k *call) {
	var holders []int
	if known := k.holders.Load(); known != nil {
		holders = *known
	}
	if len(q.writes) > 0 {
		w.c.Carry(w.c.Rank(), q.target, len(q.writes))
	}
	w.proc.callsMu.Lock() // the answer to a call that was given up may be arriving
	read := len(k.data)
	w.proc.callsMu.Unlock()
	if read > 0 {
		w.c.Carry(q.target, w.c.Rank(), read)
	}
	w.c.TimeAccess(began, q.target, holders)
}

// why says who holds the lock, such as "ranks 1-2 hold it".
func (k *call) why() string {
	switch holders := k.holders.Load(); {
	case holders == nil:
		return ""
	case len(*holders) == 1:
		return fault.Ranks(*holders) + " holds it"
	default:
		return fault.Ranks(*holders) + " hold it"
	}
}

func (s *procShare[T]) expect(k *call) uint64 {
	s.callsMu.Lock()
	defer s.callsMu.Unlock()
	s.lastCall++
	s.calls[s.lastCall] = k
	return s.lastCall
}

func (s *procShare[T]) takeCall(number uint64) {
	s.callsMu.Lock()
	defer s.callsMu.Unlock()
	delete(s.calls, number)
}

func (w *Window[T]) send(q request) error {
	s := w.proc
	q.origin = w.c.Rank()
	proc := int(s.places[q.target].proc)
	if proc == s.index {
		s.serve(&q)
		return nil
	}
	var room [64]byte
	head := wire.AppendInt(wire.AppendInt(append(room[:0], byte(q.kind)), q.origin), q.target)
	head = wire.AppendUint(wire.AppendUint(head, q.call), s.fences.Load())
	head = wire.AppendLength(wire.AppendInt(head, q.code), q.reads)
	if q.kind == askWithdraw {
		return s.port.Reply(proc, head)
	}
	return s.port.Request(proc, head, q.reads, q.writes)
}

// Receive takes a request or an answer from another process, as a [comm.Service].
func (s *procShare[T]) Receive(_ int, data []byte) error {
	r := wire.Read(data)
	kind := r.Byte()
	if kind >= byte(answerDone) {
		if number := r.Uint(); r.Err() == nil {
			s.hear(number, answerKind(kind), r.Rest())
		}
		return r.Err()
	}
	q := request{
		kind: requestKind(kind), origin: r.Below(len(s.places)), target: r.Below(len(s.places)),
		call: r.Uint(), fences: r.Uint(), code: r.Int(), reads: r.Bytes(), writes: r.Rest(),
	}
	if r.Err() != nil || q.kind > askWithdraw {
		return wire.ErrMalformed
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if q.fences > s.fences.Load() {
		s.early = append(s.early, q)
	} else {
		s.serve(&q)
	}
	return nil
}

// advance ends a fence, and serves the requests that were made after it. No rank can be further ahead.
func (s *procShare[T]) advance() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fences.Add(1)
	for i := range s.early {
		s.serve(&s.early[i])
	}
	s.early = nil
}

// serve carries out a request. It never waits for a rank.
func (s *procShare[T]) serve(q *request) {
	seg := s.enter(q.target)
	if seg == nil {
		return
	}
	defer seg.mu.Unlock()
	var (
		values []byte
		err    error
	)
	switch q.kind {
	case askLock:
		s.serveLock(seg, waiter{q.origin, Mode(q.code), q.call})
		return
	case askWithdraw:
		s.unlock(seg, q.origin)
		return
	case askFlush, askUnlock:
		if values, err = s.read(nil, q.reads, q.target); err == nil {
			err = s.apply(q.writes, q.target)
		}
		if q.kind == askUnlock {
			s.unlock(seg, q.origin)
		}
	case askFetch, askSwap:
		values, err = s.serveAtomic(seg, q)
	}
	if err != nil {
		s.answer(q.origin, q.call, answerFailed, fault.Append(nil, err))
	} else {
		s.answer(q.origin, q.call, answerDone, values)
	}
}

func (s *procShare[T]) answer(origin int, number uint64, kind answerKind, data []byte) {
	proc := int(s.places[origin].proc)
	if proc == s.index {
		s.hear(number, kind, data)
		return
	}
	var room [16]byte
	_ = s.port.Reply(proc, wire.AppendUint(append(room[:0], byte(kind)), number), data) // fails only when the job does
}

// hear passes an answer to its call, unless that has been given up.
func (s *procShare[T]) hear(number uint64, kind answerKind, data []byte) {
	s.callsMu.Lock()
	defer s.callsMu.Unlock()
	switch k := s.calls[number]; {
	case k == nil:
	case kind == answerWait:
		in := wire.Read(data)
		k.holders.Store(new(in.Ints(len(s.places))))
	default:
		delete(s.calls, number)
		k.kind, k.data = kind, data
		k.answered.Fire()
	}
}
