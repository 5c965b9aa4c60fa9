package actor

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/troupe/troupe/internal/encoding/printable"
	"github.com/troupe/troupe/natsbus"
)

// A Ref addresses an actor in any process. Refs of one actor are equal, and a Ref can travel in a
// message, to an actor or to a job's rank. The zero Ref addresses nothing, and calls on it fail.
type Ref[A any] struct{ at address }

// An address is a way to an actor. An *actorCell is the actor itself, and callers hand it typed messages
// unless its system is ViaNATS; all else goes through these methods, encoded. Its dynamic values
// must be comparable.
type address interface {
	// locate says where the actor is, as last known.
	locate() location

	// tell sends a message. If it fails, the outcome says whether the message may be sent again.
	tell(ctx context.Context, method string, body []byte) outcome

	// begin sends a request, unless it fails. Then done is called once, and must not block, or else
	// the request is abandoned.
	begin(ctx context.Context, req request, done func(response)) (abandon func(expired bool), err error)
}

// An identity tells an actor from all others in the namespace.
type identity struct {
	node uint64 // the ID of its process
	id   uint64
}

// A location is the address of an actor on a given node.
type location struct {
	via   *node // the system of this process that sends to it
	node  natsbus.Node
	id    uint64
	group string
	rank  int
	key   string // of a keyed actor, whose shard the rank is

	// The mailbox, which decides how much a sender may have on its way.
	size     int
	whenFull Overflow
}

func (l location) locate() location   { return l }
func (l location) identity() identity { return identity{l.node.ID, l.id} }

func (l location) String() string {
	switch {
	case l.via == nil:
		return "no actor"
	case l.node == l.via.bus.Self() || l.node.ID == 0:
		return l.name()
	}
	return l.name() + " on " + l.node.String()
}

func (l location) name() string {
	if l.key != "" {
		return fmt.Sprintf("%s[%q]", printable.Text(l.group), l.key)
	}
	return fmt.Sprintf("%s[%d]", printable.Text(l.group), l.rank)
}

// nowhere is the address of no actor.
type nowhere struct {
	rank, size int // of a rank that a pool does not have; zero for the zero Ref
}

// badKey is the size of a nowhere whose rank is the length of a key.
const badKey = -1

func (n nowhere) locate() location { return location{rank: n.rank} }

func (n nowhere) err() error {
	if n.size == badKey {
		return fmt.Errorf("the key has %d bytes: give 1 to %d", n.rank, longestKey)
	}
	if n.size == 0 {
		return errors.New("the Ref is zero: get one from Spawn, a Pool, or Self inside an actor")
	}
	return fmt.Errorf("the pool has ranks 0 to %d, and no rank %d", n.size-1, n.rank)
}

func (n nowhere) tell(context.Context, string, []byte) outcome { return outcome{notRun, n.err()} }

func (n nowhere) begin(context.Context, request, func(response)) (func(bool), error) {
	return nil, n.err()
}

func (r Ref[A]) address() address {
	if r.at == nil {
		return nowhere{}
	}
	return r.at
}

// Self returns the actor that ctx belongs to, or the zero Ref. A is the actor's type or an interface
// that it satisfies; with any other, calls fail with [ErrNotMethod].
func Self[A any](ctx context.Context) Ref[A] {
	if c := cellOf(ctx); c != nil {
		return Ref[A]{c.address()}
	}
	return Ref[A]{}
}

// As views an actor through an interface that its type satisfies.
func As[I, A any](r Ref[A]) (Ref[I], error) {
	if err := satisfies[I, A](); err != nil {
		return Ref[I]{}, err
	}
	return Ref[I](r), nil
}

func satisfies[I, A any]() error {
	switch view, typ := reflect.TypeFor[I](), reflect.TypeFor[A](); {
	case view == typ:
		return nil
	case view.Kind() != reflect.Interface:
		return fmt.Errorf("view %v as %v: that is not an interface", typ, view)
	case !typ.Implements(view):
		return fmt.Errorf("view %v as %v: %w: the type does not satisfy the interface", typ, view, ErrNotMethod)
	}
	return nil
}

// Rank returns the actor's rank in its pool or, for a lone actor, in its system.
func (r Ref[A]) Rank() int { return r.address().locate().rank }

// Node names the process that runs the actor, as last known.
func (r Ref[A]) Node() string { return r.address().locate().node.Name }

// String names the actor as errors do: its group, its rank and, if it is another, its node.
func (r Ref[A]) String() string { return r.address().locate().String() }

// Stop closes the actor's mailbox. The actor handles what is in it, stops its children, and ends.
// Stop does not wait for that, so any code may call it, the actor's own included; [Ref.Wait] does.
// Stopping an actor again is harmless.
func (r Ref[A]) Stop(ctx context.Context) error {
	if c, ok := r.at.(*actorCell); ok {
		if err := c.node.flush(ctx); err != nil {
			return outcome{notRun, err}.explain("stop", "", c)
		}
		c.stop()
		return nil
	}
	return roundTrip(ctx, r.address(), request{kind: kindStop}).explain("stop", "", r.address())
}

// Wait returns once the actor is closed and its rank is free. The result is why it ended: nil after
// Stop, unless its Close failed. Wait also fails when ctx ends or the actor's node is lost.
//
// An actor ends after its descendants, so their methods get [ErrAskCycle], as its own do.
func (r Ref[A]) Wait(ctx context.Context) error {
	to := r.address()
	if err := checkCycle(ctx, to); err != nil {
		return outcome{notRun, err}.explain("wait for", "", to)
	}
	if c, ok := to.(*actorCell); ok {
		err := checkLineage(ctx, c)
		if err == nil {
			err = await(ctx, c.ended())
		}
		if err != nil {
			return outcome{notRun, err}.explain("wait for", "", to)
		}
		return c.reason()
	}
	o := roundTrip(ctx, to, request{kind: kindWait}).outcome
	if o.status != ran {
		o.status = notRun // waiting has no effect to be unsure of
	}
	return o.explain("wait for", "", to)
}
