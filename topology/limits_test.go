package topology_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

func TestASenderBorrowsRoomAndOthersKeepTheirShares(t *testing.T) {
	const size, fits = 8, 16 // so a share is two messages
	message := make([]byte, 8<<10-128)
	onEachStage(t, func(_ *testing.T, s stage) {
		s.mustRun(size, func(ctx context.Context, c *topology.Comm) (err error) {
			send := func(n int) {
				for range n {
					err = errors.Join(err, topology.Send(ctx, c, 0, 0, message))
				}
			}
			wait := func() {
				err = errors.Join(err, wantFailure(topology.Send(testkit.Briefly(ctx, 20*time.Millisecond), c, 0, 0, message), context.DeadlineExceeded,
					"rank 0's mailbox is full", "16 KiB of 128 KiB", "natsbus.Config.MailboxBytes", "TROUPE_MAILBOX_BYTES"))
			}
			recv := func(from, n int) {
				for range n {
					err = errors.Join(err, recvErr[[]byte](ctx, c, from, 0))
				}
			}
			const borrower = size - 1
			if c.Rank() == borrower {
				send(fits)
				wait()
			}
			if err = errors.Join(err, collectives.Barrier(ctx, c)); c.Rank() != borrower {
				send(2)
				wait()
			}
			switch err = errors.Join(err, collectives.Barrier(ctx, c)); c.Rank() {
			case 1: // this waits for room that others leave
				send(3)
				err = errors.Join(err, topology.Send(ctx, c, 0, 1, true))
			case 0:
				recv(borrower, fits)
				recv(0, 2)
				err = errors.Join(err, recvErr[bool](ctx, c, 1, 1))
				recv(topology.AnySource, 2*(size-2)+3)
			}
			return err
		})
	}, func(cfg *natsbus.Config) { cfg.MailboxBytes = 128 << 10 })
}

func TestTheLongestNamesAllowDeepSplits(t *testing.T) {
	name := strings.Repeat("é", 128)
	onEachStage(t, func(_ *testing.T, s stage) {
		s.mustRun(3, func(ctx context.Context, c *topology.Comm) (err error) {
			for depth := 0; depth < 60 && err == nil; depth++ {
				c, err = c.Split(ctx, 0, 0)
			}
			return err
		}, topology.Across(name, s.Nodes))
	}, func(cfg *natsbus.Config) { cfg.Namespace, cfg.Node = name, name })
}

// Rank 0 sends on each of a long chain of Dups before the others have made any, nor perhaps its root.
func TestMessagesFindTheirPlaceInALongChainOfDups(t *testing.T) {
	const depth = 100
	troupetest.Run(t, 4, func(ctx context.Context, world *topology.Comm) error {
		root, err := world.Split(ctx, 0, 0)
		if err != nil {
			return err
		}
		chain := []*topology.Comm{root}
		if world.Rank() > 0 {
			err = recvErr[bool](ctx, world, 0, 0)
		}
		for i := range depth {
			chain = append(chain, chain[i].Dup())
		}
		for i := depth; i >= 0 && err == nil; i-- {
			if world.Rank() == 0 {
				for to := 1; to < world.Size(); to++ {
					err = errors.Join(err, topology.Send(ctx, chain[i], to, 0, i))
				}
			} else if got, _, err := topology.Recv[int](ctx, chain[i], 0, 0); err != nil || got != i {
				return fmt.Errorf("at depth %d got %d: %w", i, got, err)
			}
		}
		for to := 1; to < world.Size() && world.Rank() == 0; to++ {
			err = errors.Join(err, topology.Send(ctx, world, to, 0, true))
		}
		if err = errors.Join(err, collectives.Barrier(ctx, chain[depth]), collectives.Barrier(ctx, world)); world.Rank() == 0 {
			chain[depth/2].Revoke()
		}
		return errors.Join(err, wantFailure(recvErr[int](ctx, chain[depth], 0, 0), topology.ErrRevoked), collectives.Barrier(ctx, chain[depth/2-1]))
	})
}
