package main

import (
	"context"
	"errors"
	"fmt"
	"image/png"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/topology"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// inOnePiece solves the same problem with no tiles and no halo.
func inOnePiece(size, steps int) []float64 {
	plate := make([]float64, size*size)
	for i := range plate {
		plate[i] = initial(i/size, i%size, size)
	}
	at := func(y, x int) float64 {
		if y < 0 || y == size || x < 0 || x == size {
			return 0
		}
		return plate[y*size+x]
	}
	for range steps {
		next := make([]float64, len(plate))
		for i := range next {
			y, x := i/size, i%size
			next[i] = (at(y, x) + at(y-1, x) + at(y+1, x) + at(y, x-1) + at(y, x+1)) / 5
		}
		plate = next
	}
	return plate
}

func TestTilesGiveTheSameBitsAsOnePiece(t *testing.T) {
	size, steps := 23, testkit.Size(12, 30)
	want := inOnePiece(size, steps)
	for _, ranks := range []int{1, 5, 12} {
		troupetest.Run(t, ranks, func(ctx context.Context, world *topology.Comm) error {
			got, err := simulate(ctx, world, size, steps, func(int) {})
			if err == nil && world.Rank() == 0 && !slices.Equal(got, want) {
				err = errors.New("the plates differ")
			}
			return err
		})
	}
}

func TestDrawsPictureAndProgress(t *testing.T) {
	const size, steps = 32, 4
	out := filepath.Join(t.TempDir(), "heat.png")
	troupetest.Run(t, 4, func(ctx context.Context, world *topology.Comm) error {
		var stdout, terminal strings.Builder
		j := job{size: size, steps: steps, out: out, stdout: &stdout, terminal: &terminal}
		if err := j.run(ctx, world); err != nil || world.Rank() != 0 {
			return err
		}
		if bar := terminal.String(); strings.Count(bar, "\r") != steps || !strings.HasSuffix(bar, "█ 100%\n") {
			return fmt.Errorf("got the bar %q", bar)
		}
		return nil
	})

	f, err := os.Open(out)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	picture, err := png.Decode(f)
	if err != nil {
		t.Fatal(err)
	}
	plate := inOnePiece(size, steps)
	hottest := slices.Index(plate, slices.Max(plate))
	if _, _, blue, _ := picture.At(hottest%size, hottest/size).RGBA(); blue != 0xffff {
		t.Error("the hottest cell is not white")
	}
	if red, _, _, _ := picture.At(0, 0).RGBA(); red != 0 {
		t.Error("the cold corner is not black")
	}
}

func TestMoreRanksThanRows(t *testing.T) {
	troupetest.Run(t, 3, func(ctx context.Context, world *topology.Comm) error {
		if _, err := newTile(ctx, world, 2); err == nil || !strings.Contains(err.Error(), "-size of 3") {
			return fmt.Errorf("want advice on -size, got: %w", err)
		}
		return nil
	})
}
