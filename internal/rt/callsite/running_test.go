package callsite_test

import (
	"context"
	"runtime/pprof"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/troupe/troupe/internal/rt/callsite"
)

func waitHere(done chan struct{})  { <-done }
func waitThere(done chan struct{}) { <-done }

func TestARankOfTwoJobsOfOneNameGetsNoLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		done := make(chan struct{})
		defer close(done)
		start := func(rank string, body func(chan struct{})) {
			go pprof.Do(t.Context(), pprof.Labels("group", "job", "rank", rank), func(context.Context) { body(done) })
		}
		start("0", waitHere)
		start("0", waitThere)
		start("1", waitHere)
		synctest.Wait()
		if lines := callsite.OfRanks("callsite_test.wait")["job"]; lines[0] != "" || !strings.HasPrefix(lines[1], "running_test.go:") {
			t.Errorf("got %v", lines)
		}
	})
}
