package actor

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/actors/method"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/safejson"
	"github.com/troupe/troupe/internal/report/tap"
)

// A Topic carries messages to whoever has subscribed, in any process, at most once each. They are
// JSON on the subject <namespace>.topic.<name>, so any NATS client can send and read them.
type Topic[M any] struct {
	node    *node
	name    string
	subject string
	err     error // of the name
}

// NewTopic returns the topic of that name, without any I/O. If the name is empty or too long, calls
// on the topic fail.
func NewTopic[M any](sys *System, name string) Topic[M] {
	t := Topic[M]{node: sys.node(), name: name}
	if t.node != nil {
		t.subject, t.err = t.node.topics.Subject(name)
	}
	return t
}

func (t Topic[M]) check() error {
	if t.node == nil {
		return errors.New("it has no System: get the Topic from NewTopic, with a System from Start")
	}
	return t.err
}

// Publish does not wait for subscribers. One goroutine's messages arrive in order. A message must fit
// the NATS server's max_payload. It is refused if it holds a string that is not UTF-8, or a struct with
// only unexported fields, such as most errors.
func Publish[M any](ctx context.Context, t Topic[M], msg M) error {
	if err := t.publish(ctx, msg); err != nil {
		return fmt.Errorf("publish to topic %.80q: %w", t.name, err)
	}
	return nil
}

func (t Topic[M]) publish(ctx context.Context, msg M) (err error) {
	if err := t.check(); err != nil {
		return err
	}
	if err := mayLeave(ctx); err != nil {
		return err
	}
	m := &nats.Msg{Subject: t.subject}
	if m.Data, err = safejson.AppendIntact(nil, reflect.ValueOf(&msg).Elem(), t.node.bus.Config().MaxMessage); err != nil {
		return err
	}
	if tracer := t.node.tracer(); tracer != nil {
		var end func(error)
		m.Header, end = tracer.Publish(ctx, t.name)
		defer func() { end(err) }()
	}
	return t.node.topics.Publish(ctx, m)
}

// Subscribe tells the actor each message that is published after it has returned, until stop is called
// or the actor ends. A message that finds the mailbox full, or does not fit M, is a dead letter. ctx
// bounds the start only. In a NATS cluster the other servers learn of a subscription a moment later.
//
// An actor that subscribes itself in create gets a subscription that ends with a restart too, since
// create then runs again. Any that a named pool's rank makes for itself ends when the rank moves.
func Subscribe[A, M any](ctx context.Context, t Topic[M], to Ref[A], method func(A, context.Context, M) error) (stop func(), err error) {
	m, err := told(method)
	if err == nil {
		stop, err = (&subscriber[A, M]{topic: t, to: to.address(), method: m}).start(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("subscribe %v to topic %.80q: %w", to, t.name, err)
	}
	return stop, nil
}

// A subscriber tells one actor the messages of a topic. It is a topic.Receiver.
type subscriber[A, M any] struct {
	topic  Topic[M]
	to     address
	method *method.Typed[A, M, none]
}

func (s *subscriber[A, M]) start(ctx context.Context) (stop func(), err error) {
	switch to := s.to.(type) {
	case nowhere:
		err = to.err()
	case *actorCell:
		err = to.refusal()
	default:
		err = s.method.LocalOnly
	}
	if err = errors.Join(err, s.topic.check()); err != nil {
		return nil, err
	}
	unsubscribe, err := s.topic.node.topics.Subscribe(ctx, s.topic.subject, s)
	if err != nil {
		return nil, err
	}
	w := &watch{}
	w.onRelease(unsubscribe)
	ended := func(error) { w.stop() }
	own := caller(ctx)
	switch c, local := s.to.(*actorCell); {
	case own == nil || own.address() != s.to:
		if local {
			w.follow(c, ended)
		} else if _, key := s.to.(keyAddress); !key { // which has no end
			s.followRemote(w)
		}
	case own.isCreating():
		h := &hook{cell: own, when: incarnationEnding, call: ended}
		h.attach()
		w.onRelease(h.detach)
	default:
		w.follow(own, ended)
	}
	return w.stop, nil
}

// followRemote stops w when the actor ends. A named pool's rank outlives the loss of its host. Any other
// reason for which the actor cannot be followed ends the subscription with a dead letter.
func (s *subscriber[A, M]) followRemote(w *watch) {
	n := s.to.locate().via
	ended := func(o outcome) {
		if _, named := s.to.(namedRank); named && o.status == lost {
			s.followRemote(w)
			return
		}
		if o.status != ran && !w.stopped.Load() && !n.closing.Load() {
			n.tasks.add(func() { s.deadLetter(nil, fmt.Errorf("the subscription has ended: %w", o.err)) })
		}
		w.stop()
	}
	abandon, err := s.to.begin(context.Background(), request{kind: kindWait}, func(r response) {
		n.exits.add(func() { ended(r.outcome) })
	})
	if err != nil {
		ended(outcome{notRun, err})
		return
	}
	w.onRelease(func() { abandon(false) })
}

func (c *actorCell) isCreating() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.incarnation.creation.Load() != nil
}

func (s *subscriber[A, M]) Receive(ctx context.Context, m *nats.Msg) {
	var msg M
	if len(m.Data) > 0 {
		if err := safejson.Unmarshal(m.Data, reflect.ValueOf(&msg).Elem()); err != nil {
			s.deadLetter(m.Data, fmt.Errorf("the message does not fit %s: %w", typeName[M](), err))
			return
		}
	}
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	telling := context.WithValue(ctx, whenFullKey{}, giveUp)
	if tap.Following() {
		var carrier string
		if tracer := s.topic.node.tracer(); tracer != nil {
			carrier = tracer.Carrier(m.Header)
		}
		telling = context.WithValue(telling, carrierKey{}, carrier)
	}
	switch o := tell(telling, s.to, s.method, msg); {
	case o.err == nil:
	case errors.Is(context.Cause(ctx), ErrFull):
		s.deadLetter(msg, ErrFull)
	case ctx.Err() == nil: // otherwise the subscription has ended
		s.deadLetter(msg, o.explain("tell", s.method.Name, s.to))
	}
}

func (s *subscriber[A, M]) Missed(messages int) {
	s.deadLetter(nil, fmt.Errorf("%w: the subscription fell behind, and missed %s", ErrFull, fault.Count(messages, "message")))
}

func (s *subscriber[A, M]) deadLetter(msg any, err error) {
	s.to.locate().deadLetter(s.method.Name, msg, fmt.Errorf("topic %.80q: %w", s.topic.name, err))
}
