package topology_test

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

func TestOnOneCoreAPeerDoesNotWaitForTheLateRanksNextPause(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	node, err := embedded.Start(t.Context(), embedded.Config{Bus: natsbus.Config{ViaNATS: true}})
	if err != nil {
		t.Fatal(err)
	}
	defer node.Close(t.Context())

	for name, exchange := range map[string]func(context.Context, *topology.Comm) error{
		"messages": func(ctx context.Context, c *topology.Comm) error {
			sendErr := topology.Send(ctx, c, 1-c.Rank(), 0, 0)
			_, _, err := topology.Recv[int](ctx, c, 1-c.Rank(), 0)
			return errors.Join(sendErr, err)
		},
		"a collective": func(ctx context.Context, c *topology.Comm) error {
			half, err := c.Split(ctx, c.Rank(), 0)
			half.Free()
			return err
		},
	} {
		const rounds = 40
		var done [2]atomic.Int64
		prompt := 0
		err := topology.Run(t.Context(), node.System(), 2, func(ctx context.Context, world *topology.Comm) error {
			late := world.Rank() == 0
			for range rounds {
				if late {
					time.Sleep(time.Millisecond)
				}
				if err := exchange(ctx, world); err != nil {
					return err
				}
				if n := done[world.Rank()].Add(1); late && done[1].Load() >= n {
					prompt++
				}
			}
			return nil
		})
		// For fairness, the scheduler now and then resumes a goroutine that has yielded before the others.
		if err != nil || prompt < rounds/2 {
			t.Errorf("%s: the early rank went on at once in %d of %d rounds: %v", name, prompt, rounds, err)
		}
	}
}
