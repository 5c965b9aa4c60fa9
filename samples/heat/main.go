// Heat lets hot shapes cool on a square plate, and draws the result.
//
//	heat [-ranks N] [-size N] [-steps N] [-out FILE] [-checkpoint DIR [-every D] [-survive=false]]
//
// Each rank has one tile of a grid, whose halo it exchanges before each step (plate.go). The result is the
// same whatever their number.
//
// With -checkpoint, heat resumes from the newest checkpoint in DIR, which may be a folder on each host. It
// saves on a timer, on SIGUSR1, at the end, and on SIGTERM, after which it exits with status 143 (saver.go).
// When a node is lost the others go on from the last checkpoint: start it with "troupe run -survive". Or
// give it -survive=false, and let "troupe run -restarts" start it again.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"io"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/topology"
)

// maxSize keeps the plate that is gathered for a picture under 1 GiB.
const maxSize = 10_000

type job struct {
	size, steps int
	out         string
	schedule
	survive bool

	stdout   io.Writer
	log      *log.Logger
	terminal io.Writer // nil if there is none
	stopped  atomic.Bool
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("heat: ")
	j := job{stdout: os.Stdout, log: log.Default()}
	ranks := flag.Int("ranks", 0, "run `N` ranks (default: TROUPE_RANKS, or one for each CPU)")
	flag.IntVar(&j.size, "size", 512, "the plate has `N` by N cells")
	flag.IntVar(&j.steps, "steps", 2000, "take `N` steps in time")
	flag.StringVar(&j.out, "out", "heat.png", "write the picture to `FILE`, or the numbers if its name ends in .npy")
	flag.StringVar(&j.dir, "checkpoint", "", "resume from the checkpoints in `DIR`, and save new ones there")
	flag.DurationVar(&j.every, "every", time.Minute, "with -checkpoint, compute for `D` between saves")
	flag.BoolVar(&j.survive, "survive", true, "with -checkpoint, go on without a node that is lost")
	flag.Parse()
	switch {
	case flag.NArg() > 0:
		log.Fatalf("unexpected argument %q; see -help", flag.Arg(0))
	case j.size < 1 || j.size > maxSize:
		log.Fatalf("-size must be 1 to %d, not %d", maxSize, j.size)
	case j.steps < 0:
		log.Fatalf("-steps must be 0 or more, not %d", j.steps)
	case j.every < 0:
		log.Fatalf("-every must be 0 or more, not %v", j.every)
	}
	if term.IsTerminal(int(os.Stderr.Fd())) {
		j.terminal = os.Stderr
	}
	if j.dir != "" {
		terminated, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
		defer stop()
		j.stop, j.asked = terminated.Done(), saveRequests()
	}
	var opts []topology.Option
	if j.survive = j.survive && j.dir != ""; j.survive {
		opts = append(opts, topology.Survive())
	}
	if err := embedded.Run(context.Background(), *ranks, j.run, opts...); err != nil {
		log.Fatal(err)
	}
	if j.stopped.Load() {
		os.Exit(128 + int(syscall.SIGTERM))
	}
}

func (j *job) run(ctx context.Context, c *topology.Comm) (err error) {
	var hottest float64
	solve := func(ctx context.Context, c *topology.Comm) error {
		hottest, err = j.solve(ctx, c)
		if errors.Is(err, errStopped) {
			j.report(c, "%v", err)
			j.stopped.Store(true)
			return nil
		}
		return err
	}
	if j.survive {
		c, err = topology.Recover(ctx, c, solve)
	} else {
		err = solve(ctx, c)
	}
	if err != nil || c.Rank() != 0 || j.stopped.Load() {
		return err
	}
	_, err = fmt.Fprintf(j.stdout, "size %d steps %d ranks %d hottest %.6f picture %s\n", j.size, j.steps, c.Size(), hottest, j.out)
	return err
}

// solve takes the steps, writes the result, and returns the heat of the hottest cell.
func (j *job) solve(ctx context.Context, c *topology.Comm) (float64, error) {
	p, err := newPlate(ctx, c, j.size)
	if err == nil && j.dir != "" {
		err = j.advanceSaving(ctx, c, p)
	}
	for err == nil && p.step < j.steps {
		err = j.advance(ctx, c, p)
	}
	if err == nil {
		err = j.write(ctx, c, p)
	}
	if err != nil {
		return 0, err
	}
	return collectives.AllReduce(ctx, c, p.hottest(), collectives.Max)
}

func (j *job) advance(ctx context.Context, c *topology.Comm, p *plate) error {
	err := p.advance(ctx)
	if err == nil && c.Rank() == 0 && j.terminal != nil {
		j.showProgress(p.step)
	}
	return err
}

func (j *job) write(ctx context.Context, c *topology.Comm, p *plate) error {
	if strings.EqualFold(filepath.Ext(j.out), ".npy") {
		return p.now.WriteNPY(ctx, j.out)
	}
	whole, err := p.now.Gather(ctx, 0)
	if err != nil || c.Rank() != 0 {
		return err
	}
	var picture bytes.Buffer
	if err := png.Encode(&picture, draw(whole, j.size)); err != nil {
		return err
	}
	return os.WriteFile(j.out, picture.Bytes(), 0o666)
}

// report logs a line on rank 0, in place of the bar if there is one.
func (j *job) report(c *topology.Comm, format string, args ...any) {
	if c.Rank() != 0 {
		return
	}
	if j.terminal != nil {
		_, _ = io.WriteString(j.terminal, "\r\x1b[K") // the run matters more than its bar
	}
	j.log.Printf(format, args...)
}

// showProgress redraws the bar when the percentage changes.
func (j *job) showProgress(done int) {
	const width = 40
	percent := 100 * done / j.steps
	if done > 1 && percent == 100*(done-1)/j.steps {
		return
	}
	full := width * percent / 100
	bar := fmt.Sprintf("\r%s%s %3d%%", strings.Repeat("█", full), strings.Repeat("░", width-full), percent)
	if done == j.steps {
		bar += "\n"
	}
	_, _ = io.WriteString(j.terminal, bar) // the run matters more than its bar
}

// draw shades the plate like glowing iron: black, red, yellow, and white for its hottest cell.
func draw(plate []float64, size int) image.Image {
	var palette color.Palette
	for i := range 256 {
		glow := func(from int) uint8 { return uint8(min(max(3*i-from, 0), 255)) }
		palette = append(palette, color.RGBA{R: glow(0), G: glow(255), B: glow(510), A: 255})
	}
	picture := image.NewPaletted(image.Rect(0, 0, size, size), palette)
	if hottest := slices.Max(plate); hottest > 0 {
		for i, heat := range plate {
			picture.Pix[i] = uint8(255 * (heat / hottest))
		}
	}
	return picture
}
