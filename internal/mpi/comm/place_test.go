package comm_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/topology"
)

// pass sends rank 0's data to all in one round, and reports whether it was read straight into buf.
func pass(ctx context.Context, c *topology.Comm, buf []byte) (placed bool, err error) {
	err = (*comm.Comm)(c).Collect(ctx, &comm.Call{Kind: "pass", Length: len(buf)}, nil, nil, func(r *comm.Round) error {
		if c.Rank() == 0 {
			_, err := r.Open([]comm.Item{{To: comm.Everyone, Data: buf}}, nil)
			return err
		}
		items, err := r.OpenInto(nil, buf)
		if err == nil {
			placed = &items[0].Data[0] == &buf[0]
			copy(buf, items[0].Data)
		}
		return err
	})
	return placed, err
}

// Rank 0 may be a round ahead, and its next packet then fits the same room.
func TestARoundPlacesOnlyItsOwnPacket(t *testing.T) {
	for _, nodeOf := range [][]int{{0, 1}, {0, 1, 2, 3, 4, 5}} {
		jobtest.MustRun(t, nodeOf, func(ctx context.Context, c *topology.Comm) error {
			buf, placed := make([]byte, 160<<10), 0
			for round, all := 0, 0; all < 10; {
				if round > 5000 {
					return fmt.Errorf("only %d packets were placed in %d rounds", all, round)
				}
				for range 8 {
					round++
					want := bytes.Repeat([]byte{byte(round)}, len(buf))
					if c.Rank() == 0 {
						copy(buf, want)
					}
					direct, err := pass(ctx, c, buf)
					if err != nil {
						return err
					}
					if !bytes.Equal(buf, want) {
						return fmt.Errorf("round %d has brought other bytes", round)
					}
					if direct {
						placed++
					}
				}
				var err error
				if all, err = collectives.AllReduce(ctx, c, placed, collectives.Sum); err != nil {
					return err
				}
			}
			return nil
		}, jobtest.InLayout("direct"))
	}
}

func TestARoundPlacesNoPacketOfAnotherLength(t *testing.T) {
	for _, more := range []int{-8, 8, 64 << 10} {
		jobtest.MustRun(t, []int{0, 1}, func(ctx context.Context, c *topology.Comm) error {
			buf := bytes.Repeat([]byte{byte(c.Rank())}, 160<<10+more*c.Rank())
			if _, err := pass(ctx, c, buf); !errors.Is(err, topology.ErrMismatch) {
				return fmt.Errorf("got %w, want a mismatch", err)
			}
			if bytes.Count(buf, []byte{byte(c.Rank())}) != len(buf) {
				return errors.New("the room was written")
			}
			return nil
		}, jobtest.InLayout("direct"))
	}
}
