// Heat lets hot shapes cool on a square plate, and draws the result.
//
//	heat [-ranks N] [-size N] [-steps N] [-out FILE]
//
// The ranks form a Cart, each with one tile of the plate, and trade the tiles' edges before each
// step (plate.go). The picture is the same whatever their number.
package main

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"io"
	"log"
	"os"
	"slices"
	"strings"

	"golang.org/x/term"

	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/topology"
)

// maxSize keeps the gathered plate, at 8 bytes a cell, within one message.
const maxSize = 10_000

type job struct {
	size, steps int
	out         string
	stdout      io.Writer
	terminal    io.Writer // nil if there is none
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("heat: ")
	j := job{stdout: os.Stdout}
	ranks := flag.Int("ranks", 0, "run `N` ranks (default: TROUPE_RANKS, or one for each CPU)")
	flag.IntVar(&j.size, "size", 512, "the plate has `N` by N cells")
	flag.IntVar(&j.steps, "steps", 2000, "take `N` steps in time")
	flag.StringVar(&j.out, "out", "heat.png", "write the picture to `FILE`")
	flag.Parse()
	switch {
	case flag.NArg() > 0:
		log.Fatalf("unexpected argument %q; see -help", flag.Arg(0))
	case j.size < 1 || j.size > maxSize:
		log.Fatalf("-size must be 1 to %d, not %d", maxSize, j.size)
	case j.steps < 0:
		log.Fatalf("-steps must be 0 or more, not %d", j.steps)
	}
	if term.IsTerminal(int(os.Stderr.Fd())) {
		j.terminal = os.Stderr
	}
	if err := embedded.Run(context.Background(), *ranks, j.run); err != nil {
		log.Fatal(err)
	}
}

func (j *job) run(ctx context.Context, world *topology.Comm) error {
	progress := func(int) {}
	if world.Rank() == 0 && j.terminal != nil {
		progress = j.showProgress
	}
	plate, err := simulate(ctx, world, j.size, j.steps, progress)
	if err != nil || world.Rank() != 0 {
		return err
	}
	var picture bytes.Buffer
	if err := png.Encode(&picture, draw(plate, j.size)); err != nil {
		return err
	}
	if err := os.WriteFile(j.out, picture.Bytes(), 0o666); err != nil {
		return err
	}
	_, err = fmt.Fprintf(j.stdout, "size %d steps %d ranks %d hottest %.6f picture %s\n",
		j.size, j.steps, world.Size(), slices.Max(plate), j.out)
	return err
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
