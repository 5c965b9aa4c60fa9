package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/natsbus"
)

// A Relay is the actor of the cases below.
type Relay struct {
	sys   *actor.System
	next  actor.Ref[*Relay]
	exits *sync.WaitGroup
}

// Pass asks the next actor, so many times over.
func (r *Relay) Pass(ctx context.Context, hops int) error {
	if hops == 0 {
		return nil
	}
	return actor.Do(ctx, r.next, (*Relay).Pass, hops-1)
}

// Beget spawns a child.
func (r *Relay) Beget(ctx context.Context, _ int) (actor.Ref[*Relay], error) { return r.spawn(ctx) }

// Exited counts an exit.
func (r *Relay) Exited(context.Context, actor.Exit[*Relay]) error {
	r.exits.Done()
	return nil
}

// spawn starts a copy of r.
func (r *Relay) spawn(ctx context.Context, opts ...actor.Option) (actor.Ref[*Relay], error) {
	own := *r
	return actor.Spawn(ctx, r.sys, func(context.Context) (*Relay, error) { return &own, nil }, opts...)
}

func timeActors(cfg natsbus.Config, run func(context.Context, *Relay) (time.Duration, error)) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	node, err := embedded.Start(ctx, embedded.Config{Bus: cfg})
	if err != nil {
		return 0, err
	}
	took, err := run(ctx, &Relay{sys: node.System(), exits: new(sync.WaitGroup)})
	return took, errors.Join(err, node.Close(ctx))
}

func askChain(n int) (time.Duration, error) {
	return timeActors(natsbus.Config{}, func(ctx context.Context, r *Relay) (_ time.Duration, err error) {
		if err := repeat(n, func() error { r.next, err = r.spawn(ctx); return err }); err != nil {
			return 0, err
		}
		return perStep(n, func() error { return r.Pass(ctx, n) })
	})
}

func crowdedTells(viaNATS bool) func(int) (time.Duration, error) {
	return func(n int) (time.Duration, error) {
		return timeActors(natsbus.Config{ViaNATS: viaNATS}, func(ctx context.Context, r *Relay) (time.Duration, error) {
			ref, err := r.spawn(ctx, actor.Mailbox(16, actor.Block))
			if err != nil {
				return 0, err
			}
			return perStep(n, func() error {
				return inParallel(n, func(int) error { return actor.Tell(ctx, ref, (*Relay).Pass, 0) })()
			})
		})
	}
}

func watches(n int) (time.Duration, error) {
	return timeActors(natsbus.Config{}, func(ctx context.Context, r *Relay) (time.Duration, error) {
		target, targetErr := r.spawn(ctx)
		watcher, watcherErr := r.spawn(ctx, actor.Mailbox(16, actor.DropOldest))
		if err := errors.Join(targetErr, watcherErr); err != nil {
			return 0, err
		}
		r.exits.Add(n)
		return perStep(n, func() error {
			for range n {
				actor.Watch(target, watcher, (*Relay).Exited)
			}
			if err := target.Stop(ctx); err != nil {
				return err
			}
			r.exits.Wait()
			return nil
		})
	})
}

func descendants(n int) (time.Duration, error) {
	return timeActors(natsbus.Config{}, func(ctx context.Context, r *Relay) (time.Duration, error) {
		first, err := r.spawn(ctx)
		if err != nil {
			return 0, err
		}
		return perStep(n, func() (err error) {
			last := first
			if err := repeat(n, func() error { last, err = actor.Ask(ctx, last, (*Relay).Beget, 0); return err }); err != nil {
				return err
			}
			return errors.Join(first.Stop(ctx), first.Wait(ctx))
		})
	})
}
