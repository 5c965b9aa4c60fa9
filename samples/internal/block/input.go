package block

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"

	"github.com/troupe/troupe/samples/internal/graph"
	"github.com/troupe/troupe/topology"
)

// An Input is the graph that a command line names: a file, or else a grid.
type Input struct {
	File   string
	Format graph.Format
	Grid   int
}

// Parse adds -grid and -format to flags, parses args, and takes the file from what is left.
func (in *Input) Parse(flags *flag.FlagSet, args []string) error {
	flags.IntVar(&in.Grid, "grid", 100, "without a FILE, use the `N`×N×N mesh")
	flags.Var(&in.Format, "format", "the FILE's `format`: "+graph.Formats+" (default: found from its content and name)")
	if err := flags.Parse(args); err != nil {
		return err
	}
	in.File = flags.Arg(0)
	gridGiven := false
	flags.Visit(func(f *flag.Flag) { gridGiven = gridGiven || f.Name == "grid" })
	switch {
	case flags.NArg() > 1:
		return fmt.Errorf("%q follows the file: give one file, after the flags", flags.Arg(1))
	case flags.NArg() == 1 && in.File == "":
		return errors.New("the file's name is empty")
	case in.File != "" && gridGiven:
		return errors.New("give -grid or a file, not both")
	case in.File == "" && in.Format != graph.Auto:
		return errors.New("-format needs a file; - is standard input")
	case in.Grid < 1 || in.Grid > MaxGrid:
		return fmt.Errorf("-grid must be 1 to %d, not %d", MaxGrid, in.Grid)
	}
	return nil
}

// ComesFrom reports whether the graph is read from the regular file at path, under whatever name.
func (in *Input) ComesFrom(path string) bool {
	source, err := os.Stat(in.File)
	if in.File == "-" {
		source, err = os.Stdin.Stat()
	}
	other, otherErr := os.Stat(path)
	return err == nil && otherErr == nil && source.Mode().IsRegular() && os.SameFile(source, other)
}

// Load returns this rank's block, and on rank 0, which alone reads the file, the vertices' names.
// It is collective.
func (in *Input) Load(ctx context.Context, c *topology.Comm) (b *Block, names graph.Names, err error) {
	if in.File == "" {
		b, err = Grid(in.Grid, c.Rank(), c.Size())
		return b, names, err
	}
	var g *graph.Graph
	if c.Rank() == 0 {
		if g, err = graph.ReadFile(ctx, in.File, in.Format); err != nil {
			return nil, names, err
		}
		names = g.Names
		for _, warning := range g.Warnings {
			log.Print("warning: ", warning)
		}
	}
	b, err = Scatter(ctx, c, g)
	return b, names, err
}
