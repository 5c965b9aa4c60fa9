package collectives_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

func BenchmarkAllReduce(b *testing.B) {
	for _, size := range []int{2, 8, 64} {
		b.Run(fmt.Sprint("ranks=", size), func(b *testing.B) {
			b.ReportAllocs()
			err := embedded.Run(b.Context(), size, func(ctx context.Context, world *topology.Comm) error {
				err := collectives.Barrier(ctx, world)
				if world.Rank() == 0 {
					b.ResetTimer()
					defer b.StopTimer()
				}
				for i := 0; i < b.N && err == nil; i++ {
					_, err = collectives.AllReduce(ctx, world, 1.0, collectives.Sum)
				}
				return err
			})
			if err != nil {
				b.Fatal(err)
			}
		})
	}
}

// BenchmarkExchange has two ranks swap 4 MiB each. Two nodes use a direct link.
func BenchmarkExchange(b *testing.B) {
	const n = 4 << 20 / 8
	for _, call := range []string{"SendRecv", "AllToAllInto"} {
		for nodes := 1; nodes <= 2; nodes++ {
			b.Run(fmt.Sprint(call, "/nodes=", nodes), func(b *testing.B) {
				b.ReportAllocs()
				jobtest.MustRun(b, []int{0, nodes - 1}, func(ctx context.Context, c *topology.Comm) (err error) {
					out, in, other, counts := make([]float64, n), make([]float64, n), 1-c.Rank(), make([]int, 2)
					counts[other] = n
					const warmUp = 50
					for i := -warmUp; i < b.N && err == nil; i++ {
						if i == 0 && c.Rank() == 0 {
							b.ResetTimer()
						}
						if call == "SendRecv" {
							err = topology.SendRecv(ctx, c, other, out, other, in, 0)
						} else {
							err = collectives.AllToAllInto(ctx, c, &in, out, counts, nil)
						}
					}
					if c.Rank() == 0 {
						b.StopTimer()
					}
					return err
				}, func(cfg *natsbus.Config) { cfg.Direct = true })
			})
		}
	}
}
