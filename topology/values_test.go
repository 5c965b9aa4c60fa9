package topology_test

import (
	"context"
	"errors"
	"math/big"
	"runtime"
	"slices"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

// A sealed stands for a type of another module.
type sealed struct{ text string }

func init() {
	natsbus.RegisterEncoding(
		func(s *sealed) (string, error) { return s.text, nil },
		func(text string, s *sealed) error { s.text = text; return nil })
}

func TestPrecisionZonesAndRegisteredTypesArrive(t *testing.T) {
	type values struct {
		Floats []*big.Float
		When   time.Time
		Sealed sealed
		Any    any
	}
	paris, err := time.LoadLocation("Europe/Paris")
	if err != nil {
		t.Fatal(err)
	}
	sent := values{
		[]*big.Float{big.NewFloat(0.1), new(big.Float).SetPrec(200).SetRat(big.NewRat(1, 3))},
		time.Date(2025, 3, 29, 9, 0, 0, 0, paris), sealed{"s"}, [][]int{{1}},
	}
	troupetest.Run(t, 2, func(ctx context.Context, c *topology.Comm) error {
		if err := topology.Send(ctx, c, 1-c.Rank(), 0, sent); err != nil {
			return err
		}
		got, _, err := topology.Recv[values](ctx, c, 1-c.Rank(), 0)
		if err != nil {
			return err
		}
		if !slices.EqualFunc(got.Floats, sent.Floats, func(a, b *big.Float) bool { return a.Cmp(b) == 0 && a.Prec() == b.Prec() }) ||
			!got.When.AddDate(0, 0, 1).Equal(sent.When.AddDate(0, 0, 1)) || got.Sealed != sent.Sealed || got.Any.([][]int)[0][0] != 1 {
			t.Errorf("got %v", got)
		}
		return nil
	})
}

func TestRowsThatShareMemoryAreRefusedAtTheLimit(t *testing.T) {
	rows := slices.Repeat([][]byte{make([]byte, 1<<20)}, 500)
	onEachStage(t, func(t *testing.T, s stage) {
		s.mustRun(2, func(ctx context.Context, c *topology.Comm) error {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, gathered := collectives.AllGather(ctx, c.Dup(), rows)
			_, reduced := collectives.AllReduce(ctx, c.Dup(), rows, func(_, _ [][][]byte) {})
			sent := topology.Send(ctx, c, 1-c.Rank(), 0, rows)
			if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 400<<20 {
				t.Errorf("refusing took %d MiB", (after.TotalAlloc-before.TotalAlloc)>>20)
			}
			return errors.Join(wantFailure(sent, natsbus.ErrTooLarge, "Config.MaxMessage"),
				wantFailure(gathered, natsbus.ErrTooLarge), wantFailure(reduced, natsbus.ErrTooLarge))
		})
	}, func(cfg *natsbus.Config) { cfg.MaxMessage = 2 << 20 })
}
