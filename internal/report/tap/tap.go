// Package tap shows the calls of one System's ranks and actors to whoever listens. While nobody does,
// a call pays one load from a cache line that is never written.
package tap

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A Time counts from the start of the process, and never goes back. Zero stands for unknown.
type Time = time.Duration

var epoch = time.Now().Add(-1)

// Now reads the clock.
func Now() Time { return time.Since(epoch) }

// A Kind sorts events.
type Kind uint8

// The kinds. The numbers travel, so new ones go last.
const (
	Send       Kind = iota
	Recv            // or a probe
	Collective      // one rank's part in it
	Wait            // the part of a call for which a goroutine was parked
	Method          // an actor handles a message
	Restart

	Handled    // as Method, but it has Err, and a call lasts until it is answered
	DeadLetter // or a report of several
	Move       // a named pool's rank has come to this host
)

// UnknownMethod stands for a name from the network that is no method of the actor. OpenTelemetry's
// conventions have the word.
const UnknownMethod = "_OTHER"

// A Source is the job or pool that a rank belongs to, or the type of a lone actor.
type Source struct {
	Name string
	ID   uint64 // of a job's run, the same on all its nodes; 0 for actors
}

// An Event is something that a rank has done.
type Event struct {
	Kind       Kind
	Name       string // of the call or the method
	Source     Source
	Rank       int
	Start, End Time // Start is zero if nobody was listening then

	Comm             interface{ Name() string } // nil for an actor
	CommID           uint64
	Peer, Tag, Bytes int // as far as the call has them

	Err error
}

// A Listener is called on the goroutine that the event happened on, and must not block.
type Listener interface {
	Hear(Event)
}

// followers counts the tracers, and the taps that listen for Handled, of the whole process.
var followers struct {
	_ [64]byte
	n atomic.Int32
	_ [64]byte
}

// Following reports whether any Tap has a tracer or listens for Handled. It spares the path of a message
// the search for its own Tap.
func Following() bool { return followers.n.Load() != 0 }

// A Tap is ready to use, with no listeners.
type Tap struct {
	_         [64]byte
	kinds     atomic.Uint32 // a bit for each that somebody listens for
	listeners atomic.Pointer[[]*listening]
	tracer    atomic.Pointer[Tracer]
	_         [64]byte

	mu sync.Mutex
}

type listening struct {
	Listener
	kinds uint32
}

// On reports whether anybody listens for that kind of event.
func (t *Tap) On(kind Kind) bool { return t.kinds.Load()&(1<<kind) != 0 }

// Emit shows an event, which ends now, to those who listen for it.
func (t *Tap) Emit(e Event) {
	if all := t.listeners.Load(); all != nil {
		e.End = Now()
		for _, l := range *all {
			if l.kinds&(1<<e.Kind) != 0 {
				l.Hear(e)
			}
		}
	}
}

// Listen adds a listener for some kinds of event. It may still be called a little after stop.
func (t *Tap) Listen(l Listener, kinds ...Kind) (stop func()) {
	added := &listening{Listener: l}
	for _, kind := range kinds {
		added.kinds |= 1 << kind
	}
	t.update(func(all []*listening) []*listening { return append(all, added) })
	return func() {
		t.update(func(all []*listening) []*listening {
			return slices.DeleteFunc(all, func(other *listening) bool { return other == added })
		})
	}
}

func (t *Tap) update(change func([]*listening) []*listening) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var all []*listening
	if old := t.listeners.Load(); old != nil {
		all = slices.Clone(*old)
	}
	all = change(all)
	var kinds uint32
	for _, l := range all {
		kinds |= l.kinds
	}
	t.listeners.Store(&all)
	before := t.kinds.Swap(kinds)
	followers.n.Add(int32(kinds>>Handled&1) - int32(before>>Handled&1))
}

// A Call says whom an ask or a told message is for.
type Call struct {
	Group, Method string
	Rank          int
	Told          bool
}

// AllRanks is the Rank of a call to a whole pool.
const AllRanks = -1

// A Tracer follows messages from caller to method. The carrier is all that passes between its two halves,
// in one process as between two.
type Tracer interface {
	// Send is called before a call is sent, and end with its outcome.
	Send(ctx context.Context, call Call) (carrier string, end func(error))

	// Handle returns the context for the method. The carrier is empty if the caller has no Tracer.
	Handle(ctx context.Context, call Call, carrier string) (_ context.Context, end func(error))

	// Publish is Send for a topic's message, and returns its NATS headers.
	Publish(ctx context.Context, topic string) (header map[string][]string, end func(error))

	// Carrier reads the headers of a NATS message.
	Carrier(header map[string][]string) string
}

// Tracer returns the tracer, or nil.
func (t *Tap) Tracer() Tracer {
	if tracer := t.tracer.Load(); tracer != nil {
		return *tracer
	}
	return nil
}

// Trace installs a tracer, unless there is one.
func (t *Tap) Trace(tracer Tracer) (stop func(), ok bool) {
	if ok = t.tracer.CompareAndSwap(nil, &tracer); ok {
		followers.n.Add(1)
	}
	return func() {
		if t.tracer.CompareAndSwap(&tracer, nil) {
			followers.n.Add(-1)
		}
	}, ok
}
