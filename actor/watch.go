package actor

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/internal/actors/method"
)

// An Exit says that an actor has ended.
type Exit[A any] struct {
	Actor Ref[A]
	Err   error // what [Ref.Wait] returns
}

// Watch tells watcher, once, when target ends or target's node is lost; at once if target has ended
// already. A restart is not an end. An Exit gets into the watcher's mailbox even if that is full.
//
// The watch lasts until stop is called or the watcher ends, through the watcher's restarts. If it
// cannot be set up or delivered, that makes a [DeadLetter].
func Watch[W, A any](target Ref[A], watcher Ref[W], method func(W, context.Context, Exit[A]) error) (stop func()) {
	m, err := told(method)
	if err != nil {
		watcher.address().locate().deadLetter("", Exit[A]{Actor: target}, err)
		return func() {}
	}
	if to, ok := watcher.address().(nowhere); ok {
		to.locate().deadLetter(m.Name, Exit[A]{Actor: target}, to.err())
		return func() {}
	}
	w := &watch{}
	if _, key := watcher.at.(keyAddress); !key { // which has no end
		w.follow(watcher.address(), func(error) { w.stop() })
	}
	w.follow(target.address(), func(reason error) {
		if !w.fired.Swap(true) {
			w.release()
			notify(w, watcher.address(), m, Exit[A]{target, reason})
		}
	})
	return w.stop
}

func notify[W, A any](w *watch, watcher address, m *method.Typed[W, Exit[A], none], exit Exit[A]) {
	if c, ok := watcher.(*actorCell); ok {
		n := &notice{message: typed[W, Exit[A]]{m, exit}, source: w}
		n.unbounded = true
		if c.refusal() == nil {
			n.send(c)
		}
		return
	}
	body, err := encode(nil, watcher, m.LocalOnly, exit)
	if err == nil {
		_, err = watcher.begin(context.Background(), request{kind: kindNotice, method: m.Name, body: body}, func(response) {})
	}
	if err != nil {
		watcher.locate().deadLetter(m.Name, exit, err)
	}
}

// A watch follows two actors: the target, and the watcher so as to end with it.
type watch struct {
	fired, stopped atomic.Bool

	mu       sync.Mutex
	undo     []func()
	released bool
}

// follow arranges for ended to be called when the actor ends, on a goroutine that may run users' code.
func (w *watch) follow(actor address, ended func(reason error)) {
	if c, ok := actor.(*actorCell); ok {
		h := &hook{cell: c, when: actorEnded, call: ended}
		h.attach()
		w.onRelease(h.detach)
		return
	}
	abandon, err := actor.begin(context.Background(), request{kind: kindWait}, func(r response) {
		actor.locate().via.exits.add(func() { ended(r.err) })
	})
	if err != nil {
		ended(err)
		return
	}
	w.onRelease(func() { abandon(false) })
}

func (w *watch) onRelease(undo func()) {
	w.mu.Lock()
	released := w.released
	w.undo = append(w.undo, undo)
	w.mu.Unlock()
	if released {
		w.release()
	}
}

func (w *watch) release() {
	w.mu.Lock()
	undo := w.undo
	w.undo, w.released = nil, true
	w.mu.Unlock()
	callAll(undo)
}

func (w *watch) stop() {
	w.stopped.Store(true)
	w.fired.Store(true)
	w.release()
}

func (w *watch) leaves() bool { return !w.stopped.Load() }
