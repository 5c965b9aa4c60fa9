package grid_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/collectives/grid"
	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/topology"
)

func numPy(t *testing.T, args ...string) {
	t.Helper()
	for _, python := range []string{"/usr/bin/python3", "python3"} {
		if exec.CommandContext(t.Context(), python, "-c", "import numpy").Run() == nil {
			if out, err := exec.CommandContext(t.Context(), python, append([]string{"testdata/npy.py"}, args...)...).CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, out)
			}
			return
		}
	}
	t.Skip("no Python with NumPy: install python3-numpy")
}

// rewrite reads a file as cells of T, and writes them to another.
func rewrite[T any](ctx context.Context, c *topology.Comm, from, to string) error {
	a, err := grid.ReadNPY[T](ctx, c, from, grid.Halo(1))
	if err != nil {
		return err
	}
	return a.WriteNPY(ctx, to)
}

// readNumbers wants each cell of a file to hold its row-major number.
func readNumbers(ctx context.Context, c *topology.Comm, path string, m model) error {
	a, err := grid.ReadNPY[int32](ctx, c, path, m.options()...)
	if err != nil {
		return err
	}
	if !slices.Equal(a.Shape(), m.shape) {
		return fmt.Errorf("%s has the shape %v, want %v", path, a.Shape(), m.shape)
	}
	if err := m.check(a, false, 0); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

type particle struct {
	Alive bool
	At    [2][2]int32
	_     int8
	Größe float64
}

func TestNumPyReadsAndWrites(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	in := func(name string) string { return filepath.Join(dir, name+".npy") }
	numPy(t, "write", dir)
	layouts, _ := filepath.Glob(in("layout-*"))
	sources, _ := filepath.Glob(in("from-*"))
	if len(layouts) != 12 || len(sources) != 14 {
		t.Fatalf("NumPy wrote %v and %v", layouts, sources)
	}

	run(t, 6, func(ctx context.Context, c *topology.Comm) error {
		var failures []error
		for _, path := range layouts {
			failures = append(failures, readNumbers(ctx, c, path, model{shape: []int{5, 4, 2, 3}, halo: 1}))
		}
		refuse := func(err error, words ...string) { failures = append(failures, testkit.WantError(err, nil, words...)) }
		refuse(rewrite[float32](ctx, c, in("from-f8"), ""), "from-f8.npy", "float64 does not convert to float32")
		refuse(rewrite[float64](ctx, c, in("inexact"), ""), "int64 -9007199254740993")
		refuse(rewrite[int32](ctx, c, in("str"), ""), "str", "U3")
		refuse(rewrite[int64](ctx, c, in("object"), ""), "object")
		refuse(rewrite[int64](ctx, c, in("date"), ""), "datetime64")
		refuse(rewrite[int64](ctx, c, filepath.Join(dir, "archive.npz"), ""), "unzip")
		refuse(rewrite[[4]int32](ctx, c, layouts[0], ""), "[5 4 2 3]", "[4]int32")
		refuse(rewrite[struct{ Alive bool }](ctx, c, in("records"), ""), "größe", "must be the same")
		refuse(rewrite[struct{ Alive, At, Size bool }](ctx, c, in("records"), ""), "field At", "int16")
		return errors.Join(append(failures,
			rewrite[int32](ctx, c, in("layout-3-F-big"), in("cells")),
			rewrite[[2][3]int32](ctx, c, in("layout-1-F-little"), in("blocks")),
			rewrite[[3]int32](ctx, c, in("blocks"), in("blocks")),
			rewrite[int32](ctx, c, in("empty"), in("nothing")),
			rewrite[particle](ctx, c, in("records"), in("structs")),
			rewrite[particle](ctx, c, in("structs"), in("structs")),
		)...)
	})

	jobtest.MustRun(t, []int{0, 1, 1}, func(ctx context.Context, c *topology.Comm) error {
		// These take several slabs.
		return errors.Join(
			readNumbers(ctx, c, in("large-C"), model{shape: []int{3, 700, 510}}),
			rewrite[int64](ctx, c, in("large-F"), in("large")),
			rewrite[[3]uint32](ctx, c, in("large-F"), in("large-vectors")),
			rewrite[int64](ctx, c, in("large-vectors"), in("large-again")),
		)
	})
	if a, b := contents(t, in("large")), contents(t, in("large-again")); a != b {
		t.Error("reading in Fortran order gives other vectors than numbers")
	}

	// NumPy checks that exactly its safe casts were made, and their values.
	jobtest.MustRun(t, []int{0}, func(ctx context.Context, c *topology.Comm) error {
		for _, from := range sources {
			for code, convert := range map[string]func(context.Context, *topology.Comm, string, string) error{
				"b1": rewrite[bool], "f4": rewrite[float32], "f8": rewrite[float64], "c8": rewrite[complex64], "c16": rewrite[complex128],
				"i1": rewrite[int8], "i2": rewrite[int16], "i4": rewrite[int32], "i8": rewrite[int64],
				"u1": rewrite[uint8], "u2": rewrite[uint16], "u4": rewrite[uint32], "u8": rewrite[uint64],
			} {
				to := in(strings.TrimSuffix(strings.TrimPrefix(filepath.Base(from), "from-"), ".npy") + "-to-" + code)
				if err := convert(ctx, c, from, to); err != nil && !strings.Contains(err.Error(), "without loss") {
					return err
				}
			}
		}
		return nil
	})
	numPy(t, "check", dir)
}

func contents(t *testing.T, path string) string {
	t.Helper()
	b, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(b)
}

func TestFilesAgainstSerialModel(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "a.npy")
	for _, size := range []int{1, 4, 13} {
		run(t, size, func(ctx context.Context, c *topology.Comm) error {
			for seed := range testkit.Full(4, 16) {
				r := rand.New(rand.NewPCG(uint64(seed), uint64(size)))
				m := randomModel(r, randomShape(r), size)
				a, err := grid.New[int32](ctx, c, m.shape, m.options()...)
				if err == nil {
					err = errors.Join(a.Scatter(ctx, 0, m.numbers()), a.WriteNPY(ctx, path), readNumbers(ctx, c, path, randomModel(r, m.shape, size)))
				}
				if err != nil {
					return fmt.Errorf("seed %d: %w", seed, err)
				}
			}
			return nil
		})
	}
}

func TestBadPathsFailOnEveryRankAndRevokeNothing(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	run(t, 3, func(ctx context.Context, c *topology.Comm) error {
		_, missing := grid.ReadNPY[int](ctx, c, filepath.Join(dir, "missing.npy"))
		_, folder := grid.ReadNPY[int](ctx, c, dir)
		_, notPlain := grid.ReadNPY[string](ctx, c.Dup(), dir)
		_, noComm := grid.ReadNPY[int](ctx, nil, dir)
		a, err := grid.New[int](ctx, c, []int{5}, grid.Halo(1))
		if err == nil {
			err = a.WriteNPY(ctx, filepath.Join(dir, "line.npy"))
		}
		_, unsuited := grid.ReadNPY[int](ctx, c, filepath.Join(dir, "line.npy"), grid.Periodic(1))
		return errors.Join(err,
			testkit.WantError(unsuited, nil, "line.npy", "[5]", "Periodic(1)"),
			testkit.WantError(missing, fs.ErrNotExist, "missing.npy", "rank 0's host"),
			testkit.WantError(folder, nil, "not a regular file"),
			testkit.WantError(notPlain, nil, "string is not plain"),
			testkit.WantError(noComm, nil, "nil communicator"),
			testkit.WantError(a.WriteNPY(ctx, filepath.Join(dir, "no", "a.npy")), fs.ErrNotExist, "a.npy"),
			testkit.WantError(a.WriteNPY(ctx, ""), fs.ErrNotExist),
			testkit.WantError(a.WriteNPY(ctx, dir), nil, "not a regular file"),
			a.Exchange(ctx))
	})
}

// A tripwire is a context that ends once a second file is in a folder.
type tripwire struct {
	context.Context
	cancel func()
	dir    string
}

func (w tripwire) Err() error {
	if files, _ := os.ReadDir(w.dir); len(files) > 1 {
		w.cancel()
	}
	return w.Context.Err()
}

func TestCancelledWriteLeavesTheOldFile(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	path := filepath.Join(dir, "a.npy")
	if err := os.WriteFile(path, []byte("old"), 0o600); err != nil {
		t.Fatal(err)
	}
	run(t, 3, func(ctx context.Context, c *topology.Comm) error {
		a, err := grid.New[int](ctx, c, []int{5})
		if err != nil {
			return err
		}
		want := topology.ErrRevoked
		if c.Rank() == 1 {
			inner, cancel := context.WithCancel(ctx)
			defer cancel()
			ctx, want = tripwire{inner, cancel, dir}, context.Canceled
		}
		return testkit.WantError(a.WriteNPY(ctx, path), want)
	})
	if files, _ := os.ReadDir(dir); len(files) != 1 || contents(t, path) != "old" {
		t.Errorf("the folder has %v, and the file %q", files, contents(t, path))
	}
}

func TestWriteKeepsLinkAndPermissions(t *testing.T) {
	t.Parallel()
	path, link := filepath.Join(t.TempDir(), "a.npy"), filepath.Join(t.TempDir(), "link.npy")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	testkit.Symlink(t, path, link)
	before, err := os.Stat(path) // on Windows its mode is not the one asked for
	if err != nil {
		t.Fatal(err)
	}
	jobtest.MustRun(t, []int{0}, func(ctx context.Context, c *topology.Comm) error {
		a, err := grid.New[int](ctx, c, []int{5})
		return errors.Join(err, a.WriteNPY(ctx, link))
	})
	if info, err := os.Stat(path); err != nil || info.Size() == 0 || info.Mode() != before.Mode() {
		t.Errorf("got %v, %v", info, err)
	}
}
