package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"image/png"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/grid"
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

// checkOutput compares the NumPy file that the job has written with the plate in one piece.
func checkOutput(ctx context.Context, c *topology.Comm, j *job) error {
	a, err := grid.ReadNPY[float64](ctx, c, j.out)
	if err != nil {
		return err
	}
	got, err := a.Gather(ctx, 0)
	if err == nil && c.Rank() == 0 && !slices.Equal(got, inOnePiece(j.size, j.steps)) {
		err = errors.New("the plates differ")
	}
	return err
}

func TestTilesGiveTheSameBitsAsOnePiece(t *testing.T) {
	out := filepath.Join(t.TempDir(), "heat.npy")
	for ranks, size := range map[int]int{1: 23, 3: 2, 5: 23, 12: 23} {
		troupetest.Run(t, ranks, func(ctx context.Context, world *topology.Comm) error {
			var stdout strings.Builder
			j := &job{size: size, steps: testkit.Size(12, 30), out: out, stdout: &stdout}
			if err := j.run(ctx, world); err != nil {
				return err
			}
			want := fmt.Sprintf("size %d steps %d ranks %d hottest %.6f picture %s\n", size, j.steps, ranks, slices.Max(inOnePiece(size, j.steps)), out)
			if world.Rank() == 0 && stdout.String() != want {
				return fmt.Errorf("got %q, want %q", stdout.String(), want)
			}
			return checkOutput(ctx, world, j)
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

func TestSavesWhenAskedAndResumesOnOtherRanks(t *testing.T) {
	root := t.TempDir()
	troupetest.Run(t, 5, func(ctx context.Context, world *topology.Comm) error {
		dir, err := collectives.Broadcast(ctx, world, 0, filepath.Join(root, rand.Text()))
		if err != nil {
			return err
		}
		closed, asked := make(chan struct{}), make(chan os.Signal, 1)
		close(closed)
		asked <- os.Interrupt
		for _, test := range []struct {
			ranks, steps int
			schedule     schedule // of the last rank
			want         string
		}{
			{5, 9, schedule{every: time.Hour, stop: closed}, "saved step 1|stopped by a signal"},
			{3, 9, schedule{every: time.Hour, asked: asked}, "resuming at step 1|saved step 2|saved step 9|size 23"},
			{4, 11, schedule{}, "resuming at step 9|saved step 10|saved step 11|size 23"},
			{2, 11, schedule{}, "resuming at step 11|size 23"},
			{2, 10, schedule{}, "give at least that many -steps"},
		} {
			var output strings.Builder
			j := &job{size: 23, steps: test.steps, out: dir + ".npy", survive: true, stdout: &output, log: log.New(&output, "", 0)}
			if j.every = time.Hour; world.Rank() == test.ranks-1 {
				j.schedule = test.schedule
			}
			j.dir = dir
			c, err := world.Split(ctx, world.Rank()/test.ranks, 0)
			if err == nil && world.Rank() < test.ranks {
				if err = j.run(ctx, c); test.steps == 10 {
					fmt.Fprint(&output, err)
					err = testkit.WantError(err, nil, "is at step 11")
				} else if err == nil && !j.stopped.Load() {
					err = checkOutput(ctx, c, j)
				}
			}
			if got := strings.ReplaceAll(output.String(), "\n", "|"); err == nil && world.Rank() == 0 && !strings.Contains(got, test.want) {
				err = fmt.Errorf("got %q, want %q", got, test.want)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}, topology.Survive())
}
