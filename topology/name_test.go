package topology_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/troupe/troupe/collectives/starforest"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/topology"
)

func TestErrorsUseACommunicatorsName(t *testing.T) {
	troupetest.Run(t, 3, func(ctx context.Context, world *topology.Comm) error {
		own, err := world.Split(ctx, world.Rank(), 0)
		if err != nil {
			return err
		}
		dup := own.Dup()
		for name, want := range map[string]string{
			"rows":                   "rows",
			"":                       "world/split1",
			"a\nb":                   `"a\nb"`,
			strings.Repeat("é", 100): strings.Repeat("é", 64),
		} {
			own.SetName(name)
			for c, want := range map[*topology.Comm]string{own: want, dup: want + "/dup1"} {
				if err := topology.Send(ctx, c, 9, 0, 0); err == nil || !strings.HasPrefix(err.Error(), "send on "+want+": ") {
					return errors.Join(fmt.Errorf("the error does not say %s", want), err)
				}
			}
		}
		(*topology.Comm)(nil).SetName("nothing")
		return nil
	})
}

func TestRanksNeedNotAgreeOnAName(t *testing.T) {
	troupetest.Run(t, 3, func(ctx context.Context, world *topology.Comm) error {
		world.SetName(fmt.Sprint("rank", world.Rank()))
		f, err := starforest.New(ctx, world, 1, []starforest.Leaf{{}})
		if err == nil {
			_, err = f.Compose(ctx, f)
		}
		return err
	})
}
