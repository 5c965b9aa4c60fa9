package collectives_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded"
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
