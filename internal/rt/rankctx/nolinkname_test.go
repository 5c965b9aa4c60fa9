//go:build nolinkname

package rankctx

import (
	"sync"
	"testing"
)

func TestGoroutinesThatEndInASeatAreForgotten(t *testing.T) {
	s := New("g", 0, 1)
	var workers sync.WaitGroup
	for range 100 {
		workers.Go(s.Take)
	}
	workers.Wait()
	if len(holders.seats) != 1 {
		t.Errorf("%d goroutines are listed for one seat", len(holders.seats))
	}
	if s.Close(); len(holders.seats)+len(holders.last) != 0 {
		t.Error("a closed seat is still listed")
	}
}
