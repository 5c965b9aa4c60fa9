package actor_test

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded"
)

func BenchmarkAsk(b *testing.B) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
	defer cancel()
	node, err := embedded.Start(ctx, embedded.Config{})
	if err != nil {
		b.Fatal(err)
	}
	defer node.Close(ctx)
	spawn := func() (ask func()) {
		ref, err := actor.Spawn(ctx, node.System(), func(context.Context) (*tally, error) { return &tally{}, nil })
		if err != nil {
			b.Error(err)
		}
		return func() {
			if _, err := actor.Ask(ctx, ref, (*tally).Total, 0); err != nil {
				b.Error(err)
			}
		}
	}
	many := func(next func() (ask func())) func(*testing.B) {
		return func(b *testing.B) {
			b.SetParallelism(4)
			b.RunParallel(func(pb *testing.PB) {
				for ask := next(); pb.Next(); {
					ask()
				}
			})
		}
	}
	shared := spawn()
	b.Run("one caller", func(b *testing.B) {
		for b.Loop() {
			shared()
		}
	})
	b.Run("busy cores", func(b *testing.B) {
		var done atomic.Bool
		defer done.Store(true)
		for range runtime.GOMAXPROCS(0) {
			go func() {
				for !done.Load() {
					continue
				}
			}()
		}
		for b.Loop() {
			shared()
		}
	})
	b.Run("callers of one actor", many(func() func() { return shared }))
	b.Run("callers of their own", many(spawn))
}
