package window_test

import (
	"errors"
	"testing"

	"github.com/troupe/troupe/collectives/window"
	"github.com/troupe/troupe/internal/testing/jobtest"
)

// benchmark times a step of two ranks, in one node and in two.
func benchmark(b *testing.B, step func(r rank[float64], buf []float64)) {
	for nodes, name := range []string{"memory", "nodes"} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			c := jobtest.NewCluster(b, nodes+1)
			must(errors.Join(c.RunPlaced(b.Context(), []int{0, nodes}, with(1000, func(r rank[float64]) {
				buf := make([]float64, 1000)
				if r.barrier(); r.id == 0 {
					b.ResetTimer()
				}
				for range b.N {
					step(r, buf)
				}
				if must(r.Close(r.ctx)); r.id == 0 {
					b.StopTimer()
				}
			}))...))
		})
	}
}

func BenchmarkGetFence(b *testing.B) {
	benchmark(b, func(r rank[float64], buf []float64) {
		next := r.next()
		for i := range buf {
			r.Get(buf[i:i+1], next, i*7%1000)
		}
		r.fence()
	})
}

func BenchmarkPutFence(b *testing.B) {
	benchmark(b, func(r rank[float64], buf []float64) {
		next := r.next()
		for i := range buf {
			r.Put(buf[i:i+1], next, i*7%1000)
		}
		r.fence()
	})
}

func BenchmarkFetchAndOp(b *testing.B) {
	benchmark(b, func(r rank[float64], _ []float64) {
		value(window.FetchAndOp(r.ctx, r.Window, 1, r.next(), 0, window.Sum))
	})
}

func BenchmarkLockPutUnlock(b *testing.B) {
	benchmark(b, func(r rank[float64], buf []float64) {
		must(r.Lock(r.ctx, r.next(), window.Exclusive))
		r.Put(buf[:1], r.next(), 0)
		must(r.Unlock(r.ctx, r.next()))
	})
}
