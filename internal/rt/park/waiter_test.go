package park

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

var errGaveUp = errors.New("gave up")

func TestNoSignalIsLost(t *testing.T) {
	const rounds = 2000
	for _, cores := range []int{1, 2} {
		var (
			w, peer = newWaiter(2, cores), newWaiter(2, cores)
			wg      sync.WaitGroup
		)
		for range 3 {
			var ping, pong Signal
			sent := 0
			wg.Go(func() {
				for range rounds {
					sent++
					ping.Fire()
					w.Await(&pong, 0)
				}
			})
			wg.Go(func() {
				for round := range rounds {
					if err := peer.Park(&ping, false, nil, func(*Parker) error { return nil }); err != nil || sent != round+1 {
						t.Errorf("round %d ended with %v after %d signals", round, err, sent)
					}
					peer.Wake()
					pong.Fire()
				}
			})
		}
		wg.Wait()
	}
}

func TestWakeReachesEveryParkedGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			w      = newWaiter(1, 2)
			failed atomic.Pointer[error]
			ended  = make(chan error)
		)
		failed.Store(new(error))
		for range 3 {
			go func() { ended <- w.Park(new(Signal), false, nil, func(*Parker) error { return *failed.Load() }) }()
		}
		synctest.Wait()
		_, before := w.Parked()
		w.Wake()
		synctest.Wait()
		if parked, moves := w.Parked(); parked != 3 || moves != before {
			t.Errorf("after a wake-up with no news: %d parked, and %d moves", parked, moves-before)
		}
		failed.Store(&errGaveUp)
		w.Wake()
		for range 3 {
			if err := <-ended; !errors.Is(err, errGaveUp) {
				t.Errorf("Park returned %v", err)
			}
		}
		if parked, moves := w.Parked(); parked != 0 || moves == before {
			t.Errorf("at the end: %d parked, and %d moves", parked, moves-before)
		}
	})
}

func TestASignalThatFiresDuringAFailingCheckWins(t *testing.T) {
	var s Signal
	if err := newWaiter(1, 2).Park(&s, false, nil, func(*Parker) error { s.Fire(); return errGaveUp }); err != nil || s.Take() {
		t.Errorf("Park returned %v, or left the signal", err)
	}
}

func TestAWaitIsTimedFromItsFirstStamp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWaiter(1, 2)
		for _, want := range []time.Duration{2 * time.Second, 0} { // the second wait has the same Parker
			done, waited := make(chan struct{}), make(chan time.Duration, 1)
			go w.Park(new(Signal), false, done, func(p *Parker) error { //nolint:errcheck // it is errGaveUp
				select {
				case <-done:
					waited <- w.Waited(p)
					return errGaveUp
				default:
					return nil
				}
			})
			time.Sleep(time.Second)
			for range want / time.Second {
				w.Stamp()
				time.Sleep(time.Second)
			}
			close(done)
			if got := <-waited; got != want {
				t.Errorf("waited %v, want %v", got, want)
			}
			synctest.Wait()
		}
	})
}
