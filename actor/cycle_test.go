package actor_test

import (
	"context"
	"runtime/pprof"
	"testing"
	"time"

	"github.com/troupe/troupe/actor"
)

// withDeadline lets a call that would hang fail its test.
func withDeadline(ctx context.Context, f func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return f(ctx)
}

// onClose is an actor that runs a func when it is closed.
type onClose func() error

func (f onClose) Close() error { return f() }

func TestWaitForAnAncestorIsACycle(t *testing.T) {
	inBubble(t, func(s *stage) {
		root, _ := s.spawnUnder(s.host)
		parent, _ := s.spawnUnder(root)
		child, _ := s.spawnUnder(parent)
		s.fails(actor.Do(s.ctx, child, (*probe).Run, func(ctx context.Context) error {
			s.ok(root.Stop(ctx))
			return withDeadline(ctx, root.Wait)
		}), actor.ErrAskCycle)
		s.ok(root.Wait(s.ctx))
	})
}

func TestGoroutineOfAChildMayWaitForItsParent(t *testing.T) {
	inBubble(t, func(s *stage) {
		parent, _ := s.spawnUnder(s.host)
		child, _ := s.spawnUnder(parent)
		result := make(chan error, 1)
		s.ok(actor.Do(s.ctx, child, (*probe).Run, func(ctx context.Context) error {
			go func() { result <- parent.Wait(context.WithoutCancel(ctx)) }()
			return nil
		}))
		pass(time.Second)
		s.ok(parent.Stop(s.ctx))
		s.ok(<-result)
	})
}

func TestCloseCannotAskTheParentThatWaitsForIt(t *testing.T) {
	inBubble(t, func(s *stage) {
		parent, _ := s.spawnUnder(s.host)
		result := make(chan error, 1)
		spawnChild := func() actor.Ref[onClose] {
			child, err := actor.Spawn(s.ctx, parent, func(context.Context) (onClose, error) {
				return func() error {
					result <- withDeadline(context.Background(), func(ctx context.Context) error {
						return actor.Do(ctx, parent, (*probe).Note, 1)
					})
					return nil
				}, nil
			})
			s.ok(err)
			return child
		}

		s.ok(spawnChild().Stop(s.ctx))
		s.ok(<-result)

		spawnChild()
		s.crash(parent)
		s.fails(<-result, actor.ErrAskCycle)
		s.count(parent)

		spawnChild()
		s.finish(parent)
		s.fails(<-result, actor.ErrStopped)
	})
}

func TestShutdownFromAnActorIsACycle(t *testing.T) {
	inBubble(t, func(s *stage) {
		ref, _ := s.spawnUnder(s.host)
		s.fails(actor.Do(s.ctx, ref, (*probe).Run, func(ctx context.Context) error {
			return withDeadline(ctx, s.host.Shutdown)
		}), actor.ErrAskCycle, "goroutine")
		s.fails(actor.Do(s.ctx, ref, (*probe).Run, func(ctx context.Context) error {
			pprof.Do(context.Background(), pprof.Labels(), func(context.Context) {}) // erases the labels
			return withDeadline(ctx, s.host.Shutdown)
		}), actor.ErrAskCycle, "goroutine")

		result := make(chan error, 1)
		s.ok(actor.Do(s.ctx, ref, (*probe).Run, func(ctx context.Context) error {
			go func() { result <- s.host.Shutdown(context.WithoutCancel(ctx)) }()
			return nil
		}))
		s.ok(<-result)
	})
}
