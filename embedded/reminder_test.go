package embedded_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded"
)

type alarm struct{ Rung time.Time }

func (*alarm) Set(ctx context.Context, at time.Time) error {
	return actor.Remind(ctx, "ring", at, (*alarm).Ring, 0)
}

func (a *alarm) Ring(context.Context, int) error { a.Rung = time.Now(); return nil }

func (a *alarm) When(context.Context, int) (time.Time, error) { return a.Rung, nil }

func TestAReminderIsAtMostTwoMicrosecondsLateOnAFakeClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		set, err := actor.SpawnKeyed(ctx, start(t, embedded.Config{StoreDir: t.TempDir()}).System(), 1,
			func(context.Context, string) (*alarm, error) { return new(alarm), nil }, actor.Name("alarms"), actor.Durable())
		check(t, err)
		for _, odd := range []time.Duration{0, 1, 500, 999} {
			at := time.Now().Add(time.Second + odd)
			check(t, actor.Do(ctx, set.Key("ann"), (*alarm).Set, at))
			time.Sleep(time.Until(at) + time.Millisecond)
			synctest.Wait()
			rung, err := actor.Ask(ctx, set.Key("ann"), (*alarm).When, 0)
			if late := rung.Sub(at); err != nil || late < 0 || late > 2*time.Microsecond {
				t.Errorf("the reminder for %v came %v later: %v", at, late, err)
			}
		}
	})
}
