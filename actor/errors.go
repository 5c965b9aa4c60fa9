package actor

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/troupe/troupe/internal/actors/flow"
	"github.com/troupe/troupe/internal/actors/method"
	"github.com/troupe/troupe/internal/actors/shard"
	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/fault"
)

// Errors are returned wrapped; test for them with [errors.Is].
var (
	// ErrOutcomeUnknown is in the chain of a failed call that may have run, in whole or in part, or
	// may yet. A call that troupe fails without it did not run, and is safe to repeat.
	ErrOutcomeUnknown = fault.OutcomeUnknown.New("the call may have run")

	// ErrAskCycle means that a call would wait for an actor that waits for the call. Troupe sees a
	// cycle within one chain of contexts; any other ends by its deadlines.
	ErrAskCycle = fault.AskCycle.New("actors ask each other in a cycle")

	// ErrStopped means that the actor takes no more messages. If it failed, the cause is in the chain.
	ErrStopped = shard.ErrStopped

	// ErrFull means that a full mailbox turned a message away, or dropped it for a newer one.
	ErrFull = flow.ErrFull

	// ErrNoPool means that there is no such pool.
	ErrNoPool = shard.ErrNoPool

	// ErrNotMethod means that a func is not the method expression of an exported method of the actor.
	ErrNotMethod = method.ErrNotMethod
)

// A PanicError reports that the code of an actor or of a job's rank panicked, or that an actor's
// called [runtime.Goexit]. A *PanicError is an error.
//
//	type PanicError struct {
//		Value string // the panic's argument, as fmt prints it
//		Stack string // of the goroutine that panicked
//		Line  string // of the program, such as "solve.go:41"
//	}
type PanicError = fault.PanicError

// RegisterError lets [errors.As] find an E in an error from another process. Both sides call it, with
// the same name, usually in an init function. The first E in an error's chain travels as a message would.
//
// It panics if E is an interface or could not be a message, or if E or the name is registered with another.
func RegisterError[E error](name string) {
	typ := reflect.TypeFor[E]()
	err := codec.Check(typ)
	switch {
	case name == "":
		err = errors.New("the name is empty")
	case typ.Kind() == reflect.Interface:
		err = errors.New("that is an interface: register the types that satisfy it")
	case err == nil:
		err = fault.Register(fault.Registration{
			Name: name, Type: typ,
			Encode: func(e error) ([]byte, error) { return codec.Append(nil, e.(E)) }, //nolint:errorlint // It has that type.
			Decode: func(data []byte) (error, error) {
				var e E
				err := codec.Unmarshal(data, &e)
				return e, err
			},
		})
	}
	if err != nil {
		panic(fmt.Sprintf("actor: register the error %v as %q: %v", typ, name, err))
	}
}

var (
	errShutdown = shard.ErrShutdown
	errMoved    = shard.ErrMoved // the rank refuses a message, which its sender takes to the next host
)

// stoppedBy returns the error for a message to an actor that ends for the reason, which may be nil.
func stoppedBy(reason error) error {
	switch {
	case reason == nil:
		return ErrStopped
	case errors.Is(reason, ErrStopped):
		return reason
	}
	return fmt.Errorf("%w: %w", ErrStopped, reason)
}

// A runStatus says what became of a call. Its errors cannot, since a method may return any of them.
type runStatus uint8

const (
	ran     = runStatus(shard.Ran)     // the reply and the error are the method's
	notRun  = runStatus(shard.NotRun)  // and so it may be sent again
	unknown = runStatus(shard.Unknown) // the actor failed, or the caller gave up
	lost    = runStatus(shard.Lost)    // unknown too, because the link to the actor's node ended

	runStatuses = lost + 1
)

// An outcome is the end of a call, less its reply.
type outcome struct {
	status runStatus
	err    error
}

// explain returns the caller's error. A method's own is left as it is, so that it can be compared.
func (o outcome) explain(verb, name string, to address) error {
	return o.explainWith(location.String, verb, name, to)
}

func (o outcome) explainWith(word func(location) string, verb, name string, to address) error {
	if o.err == nil || o.status == ran {
		return o.err
	}
	call := word(to.locate())
	if name != "" {
		call = name + " of " + call
	}
	if o.status == notRun {
		return fmt.Errorf("%s %s: %w", verb, call, o.err)
	}
	return fmt.Errorf("%s %s: %w (%w)", verb, call, o.err, ErrOutcomeUnknown)
}

// fullUntil returns the error of a sender whose context ended while it waited for room.
func fullUntil(ctx context.Context) error { return fmt.Errorf("%w: %w", ErrFull, ctx.Err()) }
