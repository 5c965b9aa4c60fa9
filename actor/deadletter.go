package actor

import (
	"log/slog"
	"slices"
	"sync"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/report/tap"
)

// A DeadLetter is a told message that was dropped, or whose method failed. A message for which
// [Tell] returned an error is not one.
type DeadLetter struct {
	Group, Method string
	Rank          int
	Key           string // of a keyed actor, whose shard Rank is

	// Message is the method's argument. One from another process that cannot be decoded is a []byte.
	// So is one that never reached a named pool's rank.
	// It is nil in a report of messages that were on their way to a lost node.
	Message any
	Err     error
}

type deadLetters struct {
	mu       sync.Mutex
	handlers []*func(DeadLetter) // replaced, never changed
}

// OnDeadLetter calls f for each of the system's dead letters, until stop is called. While there is
// no such f they are logged. f may be called from several goroutines at once, and holds up the
// message's actor or sender while it runs. Those from other processes are reported one at a time.
func (s *System) OnDeadLetter(f func(DeadLetter)) (stop func()) {
	if f == nil {
		return func() {}
	}
	d := &s.node().deadLetters
	d.mu.Lock()
	defer d.mu.Unlock()
	d.handlers = append(slices.Clone(d.handlers), &f)
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.handlers = slices.DeleteFunc(slices.Clone(d.handlers), func(h *func(DeadLetter)) bool { return h == &f })
	}
}

// deadLetter reports a dead letter to the system through which l is reached.
func (l location) deadLetter(method string, msg any, err error) {
	dead := DeadLetter{Group: l.group, Rank: l.rank, Key: l.key, Method: method, Message: msg, Err: err}
	if l.via == nil { // a zero Ref has no system
		logDeadLetter(slog.Default(), dead)
		return
	}
	l.via.host.Tap().Emit(tap.Event{Kind: tap.DeadLetter, Source: tap.Source{Name: l.group}, Rank: l.rank})
	d := &l.via.deadLetters
	d.mu.Lock()
	handlers := d.handlers
	d.mu.Unlock()
	if len(handlers) == 0 {
		logDeadLetter(l.via.log, dead)
	}
	for _, f := range handlers {
		l.via.callHandler(*f, dead)
	}
}

// reportLater has a task announce what became of messages for the actor, which will not end before.
func (c *actorCell) reportLater(announce func()) {
	if announce == nil {
		return
	}
	c.unreported.Add(1)
	c.node.tasks.add(func() {
		announce()
		c.unreported.Add(-1)
	})
}

// callHandler keeps a handler's panic from passing for an actor's.
func (n *node) callHandler(f func(DeadLetter), dead DeadLetter) {
	defer func() {
		if v := recover(); v != nil {
			p := fault.Recovered(v)
			n.log.Error("a dead letter handler panicked", "error", p, "stack", p.Stack)
		}
	}()
	f(dead)
}

// logDeadLetter leaves the message out, since it may be large or secret.
func logDeadLetter(log *slog.Logger, d DeadLetter) {
	if d.Key != "" {
		log = log.With("key", d.Key)
	}
	log.Warn("dead letter", "group", d.Group, "rank", d.Rank, "method", d.Method, "error", d.Err)
}
