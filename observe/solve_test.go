//go:build unix

package observe_test

import (
	"context"
	"errors"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/topology"
)

// solve is a stencil code on an 8 by 8 grid, whose last sweep has a wrong tag in it.
func solve(ctx context.Context, world *topology.Comm) error {
	rank := world.Rank()
	half, err := world.Split(ctx, rank/32, rank)
	if err != nil {
		return err
	}
	defer half.Free()
	if rank < 32 {
		defer half.Dup().Free()
	}
	for sweep := range 20 {
		for _, step := range []int{1, 63, 8, 56} {
			tag, halo := 7, make([]float64, 512+64*((rank*7+step)%16))
			if sweep == 19 && rank == 20 && step == 1 {
				tag = 8
			}
			err = topology.Send(ctx, world, (rank+step)%64, tag, halo)
			if _, _, recvErr := topology.Recv[[]float64](ctx, world, (rank+64-step)%64, 7); err != nil || recvErr != nil {
				return errors.Join(err, recvErr)
			}
		}
		if _, err := collectives.AllReduce(ctx, world, 1.0, collectives.Sum); err != nil {
			return err
		}
	}
	return nil
}
