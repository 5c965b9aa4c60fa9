// Package actor runs plain Go values as actors. An actor has a rank and a mailbox, and handles its
// messages one at a time. Its messages are its exported methods, so the compiler checks every
// message and every reply:
//
//	type Counter struct{ n int }
//
//	func (c *Counter) Add(_ context.Context, by int) (int, error) { c.n += by; return c.n, nil }
//
//	ref, err := actor.Spawn(ctx, sys, func(context.Context) (*Counter, error) { return &Counter{}, nil })
//	n, err := actor.Ask(ctx, ref, (*Counter).Add, 5)
//
// A method is named by a method expression of the [Ref]'s type, which may be an interface (see [As]).
// Any other func gets [ErrNotMethod], wherever the actor runs. Generic code can name only an
// interface's methods.
//
// One goroutine's messages to one actor are handled in the order sent, and at most once. Inside a
// process a message is handed over, not copied; between processes it is msgpack with field names.
//
// An actor that is an [io.Closer] is closed at the end of each life: when it stops, and before it
// restarts. An idle actor has no goroutine.
//
// [SpawnPool] starts many actors of one type, and [SpawnKeyed] one for each key. With [Name] they spread
// over all the processes that spawn them, and with [Durable] a key's state outlasts every process.
//
// # Contexts
//
// The context of create, and of a told method, ends with the actor's life. That of an asked method
// has the asker's deadline and cancellation but none of its values, and also ends once the call is
// answered. Give background work the context of create.
package actor
