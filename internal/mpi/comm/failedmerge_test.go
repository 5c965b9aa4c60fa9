package comm_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/topology"
)

func TestAJobRemembersOnlyItsLatestFailedMerges(t *testing.T) {
	troupetest.Run(t, 3, func(ctx context.Context, world *topology.Comm) error {
		c := (*comm.Comm)(world)
		for ticket := range uint64(comm.MaxFailedMerges) {
			c.NoteFailedMerge(ticket)
		}
		if err := collectives.Barrier(ctx, world); err != nil {
			return err
		}
		for range 3 {
			if _, err := c.Dup().Admit(ctx, "grow", c.Rank()); !errors.Is(err, topology.ErrMismatch) {
				return fmt.Errorf("ranks that disagree got %w", err)
			}
		}
		c.NoteFailedMerge(comm.MaxFailedMerges)
		if missed := c.FailedMerges(); len(missed) != comm.MaxFailedMerges || missed[0] != nil || missed[comm.MaxFailedMerges] == nil {
			return fmt.Errorf("%d are remembered: the first as %q, the last as %q", len(missed), fmt.Sprint(missed[0]), fmt.Sprint(missed[comm.MaxFailedMerges]))
		}
		return nil
	})
}
