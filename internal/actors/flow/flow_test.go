package flow

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
)

func TestASettledTellWakesFewOfManySenders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const senders = 100
		var (
			mu          sync.Mutex
			c           Credit
			looks, sent int
		)
		impatient, giveUp := context.WithCancel(t.Context())
		for i := range senders + 1 {
			go func() {
				mu.Lock()
				defer mu.Unlock()
				limit, ctx := Limit{Share: 1, HoldsUp: func() bool { return false }}, []context.Context{t.Context(), impatient}[i%2]
				if Borrow(ctx, &mu, limit, 0, func() (*Credit, error) { looks++; return &c, nil }) == nil {
					sent++
				}
			}()
			synctest.Wait()
		}
		giveUp()
		for want := 1; want <= senders/2+1; want++ {
			synctest.Wait()
			mu.Lock()
			if sent != want {
				t.Errorf("%d have sent, want %d", sent, want)
			}
			c.Settle(1, 0)
			mu.Unlock()
		}
		if !c.Idle() || looks > 5*senders {
			t.Errorf("idle: %t, after %d looks", c.Idle(), looks)
		}
	})
}
