package window_test

import (
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/troupe/troupe/collectives/window"
	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/natsbus"
)

// A windowLog keeps the lines that speak of a window.
type windowLog struct {
	mu    sync.Mutex
	lines []string
}

func (l *windowLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if strings.Contains(string(line), "to a window") {
		l.lines = append(l.lines, string(line))
	}
	return len(line), nil
}

func TestWritesThatAreNeverCompletedAreLogged(t *testing.T) {
	t.Parallel()
	one := []int{1}
	cases := map[string]struct {
		body func(r rank[int])
		want []string // in the only line; nil for no line
	}{
		"fenced": {body: func(r rank[int]) { r.Put(one, r.next(), 0); r.fence() }},
		"closed": {body: func(r rank[int]) { r.Put(one, r.next(), 0); must(r.Close(r.ctx)) }},
		"flushed": {body: func(r rank[int]) {
			r.Put(one, r.next(), 0)
			must(r.Flush(r.ctx, r.next()))
			r.barrier()
		}},
		"forgotten": {func(r rank[int]) {
			r.Put(one, 0, 0)
			if r.fence(); r.id > 0 {
				r.Put([]int{1, 2}, 0, 0)
				window.Accumulate(r.Window, one, 1, 0, window.Sum)
			}
		}, []string{"level=WARN", "call Fence", "comm=world/window1", `ranks="ranks 1`, "count=4"}},
		"another rank flushed": {func(r rank[int]) {
			if r.id == 2 {
				r.Put(one, 0, 0)
				r.Put(one, 1, 0)
				must(r.Flush(r.ctx, 0))
			}
			r.barrier()
		}, []string{`ranks="rank 2"`, "count=1"}},
		"bad": {func(r rank[int]) {
			if r.id == 0 {
				r.Put(one, 1, 9)
			}
		}, []string{`ranks="rank 0"`, "put of index 9 of rank 1 (unfenced_test.go:"}},
	}
	for layout, nodeOf := range layouts {
		t.Run(layout, func(t *testing.T) {
			var log windowLog
			c := jobtest.NewCluster(t, nodeOf[2]+1, jobtest.InLayout(layout), func(cfg *natsbus.Config) {
				cfg.Logger = slog.New(slog.NewTextHandler(&log, nil))
			})
			for name, test := range cases {
				if err := errors.Join(c.RunPlaced(t.Context(), nodeOf, with(2, test.body))...); err != nil {
					t.Fatalf("%s: %v", name, err)
				}
				lines := log.lines
				if log.lines = nil; len(lines) != min(len(test.want), 1) {
					t.Fatalf("%s: the log has %q", name, lines)
				}
				for _, want := range test.want {
					if !strings.Contains(lines[0], want) {
						t.Errorf("%s: the log has %q, without %q", name, lines[0], want)
					}
				}
			}
		})
	}
}
