package actor

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/actors/entity"
	"github.com/troupe/troupe/internal/encoding/record"
)

// Durable stores the state of a named [Keyed] set's actors in JetStream.
//
// The state is what MarshalBinary returns or, without that method, the actor's fields as a message
// would carry them; a type that would not load equal is refused at the start. After create, the stored
// state is put into the new value, whose skipped fields are left alone. Stored fields that this
// release does not know are kept. After each method, error or not, a changed state is stored before
// the reply leaves. A panic discards its method's changes since the last [Save]. State that cannot
// be decoded fails the call and is left as it is.
//
// A key's state, posts and reminders may take three quarters of the NATS server's max_payload, which is
// about 768 KiB by default. A method that would exceed that fails, and its changes are discarded.
func Durable() Option { return func(s *settings) { s.durable = true } }

// Save stores a durable actor's state and posts now, as before an effect outside troupe. From then on
// the message counts as handled: if the method is cut short, it is not run again.
func Save(ctx context.Context) error {
	return inTurn(ctx, "save", func(a *activation) error {
		return a.entity.Save(ctx, a.cell.incarnation.value)
	})
}

// Erase removes a durable actor's state and reminders when its method returns. Its posts are still
// delivered. The next message finds a value fresh from create.
func Erase(ctx context.Context) error {
	return inTurn(ctx, "erase", func(a *activation) error { return a.entity.Erase() })
}

// Post stores msg together with the state of the durable actor whose method calls it, and then delivers
// it to another durable actor. Whatever crashes, the method's changes and its posts are stored
// together or not at all, and each stored post is handled once, in order from its sender. The
// receiving method's error counts as handled, makes a dead letter, and undoes nothing. After a panic
// there, or a state that is too large, the post stays stored, is reported, and is tried again with back-off.
func Post[A, M any](ctx context.Context, to Ref[A], method func(A, context.Context, M) error, msg M) error {
	return inTurn(ctx, "post", func(a *activation) error {
		key, ok := to.at.(keyAddress)
		if bad, isBad := to.address().(nowhere); isBad {
			return bad.err()
		}
		if !ok || key.set == nil {
			return fmt.Errorf("%v: %w", to, errNotDurable)
		}
		if key.set.node.bus.Config().Namespace != a.cell.node.bus.Config().Namespace {
			return fmt.Errorf("%v is in another namespace", to)
		}
		if err := key.checkDurable(ctx); err != nil {
			return fmt.Errorf("%v: %w", to, err)
		}
		p, err := newPost(a, method, msg)
		if err != nil {
			return err
		}
		// A post names only its method, so it would run a namesake of that, or be tried again for ever.
		if h := a.shard.host; key.set == h.set && !h.has(reflect.TypeFor[A](), p.Method, reflect.TypeFor[M]()) {
			return fmt.Errorf("%w: %v is a %v, and the Ref is for a %s: KeyedOf gives an actor's own set, so keep any other in a field that create sets",
				ErrNotMethod, to, h.typ, typeName[A]())
		}
		return a.entity.Post(entity.Address{Set: key.set.name, Key: key.key}, p)
	})
}

// Remind stores, with the state of the durable actor whose method calls it, a message to itself for the time at.
// It wakes an actor that is not active, on whichever host then has it, and takes effect once. It
// replaces a reminder of the same name.
func Remind[A, M any](ctx context.Context, name string, at time.Time, method func(A, context.Context, M) error, msg M) error {
	return inTurn(ctx, "remind", func(a *activation) error {
		if _, err := valueOf[A](a.cell.incarnation); err != nil {
			return err
		}
		p, err := newPost(a, method, msg)
		if err != nil {
			return err
		}
		return a.entity.Remind(record.Reminder{Name: name, At: record.TimeOf(at), Post: p})
	})
}

// CancelReminder removes the reminder of that name, if there is one.
func CancelReminder(ctx context.Context, name string) error {
	return inTurn(ctx, "cancel a reminder", func(a *activation) error { return a.entity.Remind(record.Reminder{Name: name}) })
}

func newPost[A, M any](a *activation, f func(A, context.Context, M) error, msg M) (record.Post, error) {
	m, err := told(f)
	if err != nil {
		return record.Post{}, err
	}
	return a.entity.NewPost(m.Name, reflect.ValueOf(&msg).Elem())
}

var errNotDurable = errors.New("the actor is not durable: it must be a key of a set that was spawned with Name and Durable")

// inTurn calls f if ctx is that of a durable actor's method, which is still running.
func inTurn(ctx context.Context, verb string, f func(*activation) error) error {
	err := entity.ErrNoTurn
	if c := cellOf(ctx); c != nil && (c.key == nil || c.key.entity == nil) {
		err = errNotDurable
	} else if c != nil && methodRuns(ctx) {
		err = f(c.key)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", verb, err)
	}
	return nil
}

func methodRuns(ctx context.Context) bool {
	switch f := ctx.Value(chainKey{}).(type) {
	case *call:
		return f.running.Load()
	case *tellContext:
		return f.running()
	}
	return false
}

// Once gives an Ask or Do on a durable actor an id. If the actor has handled that id already, the
// call returns the stored reply or error and runs nothing. So it is safe to repeat, and troupe
// repeats it after a lost host, within the context's deadline. If the first call stored its changes
// but no reply, through Save or Defer, a repeat gets ErrOutcomeUnknown. An id that is reused with
// another method or message, or given to an actor that is not durable, is an error.
//
// An actor remembers its latest 1,000 ids, each for an hour. It keeps about 150 KiB of their replies.
func Once(ctx context.Context, id string) context.Context {
	useDurability()
	return context.WithValue(ctx, onceKey{}, id)
}

type onceKey struct{}

// durabilityUsed spares the calls of other programs a look at their contexts.
var durabilityUsed atomic.Bool

func useDurability() {
	if !durabilityUsed.Load() {
		durabilityUsed.Store(true)
	}
}

// mayLeave holds a durable actor's outgoing message back until its earlier methods are stored.
func mayLeave(ctx context.Context) error {
	if c := cellOf(ctx); c != nil && c.key != nil && c.key.entity != nil {
		if err := c.key.entity.AwaitSaved(ctx); err != nil {
			return fmt.Errorf("wait for %v to be stored: %w", c.locate(), err)
		}
	}
	return nil
}

// maySend is mayLeave for a message to an actor. It refuses an id that would have no effect.
func maySend(ctx context.Context, to address, asked bool) error {
	if id, once := ctx.Value(onceKey{}).(string); once {
		key, _ := to.(keyAddress)
		switch bad, isBad := to.(nowhere); {
		case isBad:
			return bad.err()
		case !asked:
			return errors.New("Once is for Ask and Do: give Tell a context without an id")
		case key.set == nil:
			return errOnceNotDurable
		case id == "":
			return errors.New("the id that was given to Once is empty")
		}
	}
	return mayLeave(ctx)
}

var errOnceNotDurable = fmt.Errorf("the call has an id, but %w", errNotDurable)
