package grid_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/troupe/troupe/collectives/grid"
	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

// A model is a layout, and what a serial program would find in each cell.
type model struct {
	shape, ranks, periodic []int
	halo                   int
	corners                bool
	cuts                   map[int][]int
}

func randomShape(r *rand.Rand) []int {
	shape := make([]int, 1+r.IntN(4))
	for dim := range shape {
		if shape[dim] = 1 + r.IntN([]int{30, 12, 7, 4}[len(shape)-1]); r.IntN(60) == 0 {
			shape[dim] = 0
		}
	}
	return shape
}

func randomModel(r *rand.Rand, shape []int, size int) model {
	m := model{shape: shape, halo: r.IntN([]int{40, 9, 4, 3}[len(shape)-1]), corners: r.IntN(2) == 0}
	m.ranks = slices.Repeat([]int{1}, len(shape))
	for p := 2; size > 1; p++ {
		for ; size%p == 0; size /= p {
			m.ranks[r.IntN(len(shape))] *= p
		}
	}
	m.cuts = map[int][]int{}
	for dim := range shape {
		if r.IntN(2) == 0 {
			m.periodic = append(m.periodic, dim)
		}
		if r.IntN(4) == 0 {
			at := make([]int, m.ranks[dim]-1)
			for i := range at {
				at[i] = r.IntN(shape[dim] + 1)
			}
			m.cuts[dim] = slices.Sorted(slices.Values(at))
		}
		if r.IntN(3) == 0 {
			m.ranks[dim] = 0
		}
	}
	return m
}

func (m model) options() []grid.Option {
	opts := []grid.Option{grid.Halo(m.halo), grid.Ranks(m.ranks...)}
	for dims := range slices.Chunk(m.periodic, 2) {
		opts = append(opts, grid.Periodic(dims...))
	}
	if m.corners {
		opts = append(opts, grid.Corners())
	}
	for dim, at := range m.cuts {
		opts = append(opts, grid.Cuts(dim, at...))
	}
	return opts
}

// number returns the row-major number of the cell at a coordinate, and whether there is one.
func (m model) number(at []int) (number int32, ok bool) {
	for dim, i := range at {
		n := m.shape[dim]
		if (i < 0 || i >= n) && !slices.Contains(m.periodic, dim) {
			return 0, false
		}
		number = number*int32(n) + int32((i%n+n)%n)
	}
	return number, true
}

func (m model) numbers() []int32 {
	cells := 1
	for _, n := range m.shape {
		cells *= n
	}
	all := make([]int32, cells)
	for i := range all {
		all[i] = int32(i)
	}
	return all
}

// visit calls f with each cell of Data, its coordinate, and along how many dimensions that is in the halo.
func (m model) visit(a *grid.Array[int32], f func(cell *int32, at []int, beyond int) error) error {
	at, cells := make([]int, len(m.shape)), 1
	for dim := range at {
		lo, hi := a.Owned(dim)
		if cells *= hi - lo + 2*m.halo; lo == hi {
			cells = 0
		}
	}
	if len(a.Data()) != cells {
		return fmt.Errorf("the tile has %d cells, want %d", len(a.Data()), cells)
	}
	for i := range a.Data() {
		beyond, rest := 0, i
		for dim := range at {
			lo, hi := a.Owned(dim)
			at[dim], rest = lo-m.halo+rest/a.Stride(dim), rest%a.Stride(dim)
			if at[dim] < lo || at[dim] >= hi {
				beyond++
			}
		}
		if got := a.Index(at...); got != i {
			return fmt.Errorf("Index(%v) is %d, want %d", at, got, i)
		}
		if err := f(&a.Data()[i], at, beyond); err != nil {
			return err
		}
	}
	return nil
}

// check wants each cell's number in the tile and, if exchanged, in the halo. All else must be untouched.
func (m model) check(a *grid.Array[int32], exchanged bool, untouched int32) error {
	return m.visit(a, func(cell *int32, at []int, beyond int) error {
		want, ok := m.number(at)
		if !ok || beyond > 0 && !exchanged || beyond > 1 && !m.corners {
			want = untouched
		}
		if *cell != want {
			return fmt.Errorf("cell %v is %d, want %d", at, *cell, want)
		}
		return nil
	})
}

// compare scatters the cells' numbers, copies them to another layout, and gathers them.
func compare(ctx context.Context, c *topology.Comm, from, to model, root int) error {
	untouched := int32(-1 - c.Rank())
	var src *grid.Array[int32]
	for _, m := range []model{from, to} {
		a, err := grid.New[int32](ctx, c, m.shape, m.options()...)
		if err != nil {
			return err
		}
		a = a.Like()
		for i := range a.Data() {
			a.Data()[i] = untouched
		}
		if src == nil {
			err = a.Scatter(ctx, root, m.numbers())
		} else {
			err = grid.Copy(ctx, a, src)
		}
		if err != nil {
			return err
		}
		if err := m.check(a, false, untouched); err != nil {
			return fmt.Errorf("before the exchange in %+v: %w", m, err)
		}
		if err := a.Exchange(ctx); err != nil {
			return err
		}
		if err := m.check(a, true, untouched); err != nil {
			return fmt.Errorf("after the exchange in %+v: %w", m, err)
		}
		src = a
	}
	whole, err := src.Gather(ctx, root)
	if err == nil && (c.Rank() == root && !slices.Equal(whole, to.numbers()) || c.Rank() != root && whole != nil) {
		return fmt.Errorf("gathered %v", whole)
	}
	return err
}

func randomCases(cases int) jobtest.Body {
	return func(ctx context.Context, c *topology.Comm) error {
		for seed := range cases {
			r := rand.New(rand.NewPCG(uint64(seed), uint64(c.Size())))
			shape := randomShape(r)
			if err := compare(ctx, c, randomModel(r, shape, c.Size()), randomModel(r, shape, c.Size()), r.IntN(c.Size())); err != nil {
				return fmt.Errorf("seed %d: %w", seed, err)
			}
		}
		return nil
	}
}

func TestAgainstSerialModel(t *testing.T) {
	t.Parallel()
	for size := 1; size <= 13; size++ {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			t.Parallel()
			run(t, size, randomCases(testkit.Size(4, 60)))
		})
	}
}

// Messages are cut to the limit of the strictest node, and full mailboxes stall nothing.
func TestSmallMessagesAndMailboxes(t *testing.T) {
	t.Parallel()
	limit := int64(400)
	jobtest.MustRun(t, []int{0, 1, 0, 1, 1, 2}, func(ctx context.Context, c *topology.Comm) error {
		from := model{shape: []int{9, 20, 130}, ranks: []int{3, 2, 1}, periodic: []int{0, 1, 2}, halo: 4, corners: true}
		to := model{shape: from.shape, ranks: []int{1, 1, 6}, periodic: []int{2}, halo: 30}
		return compare(ctx, c, from, to, 3)
	}, func(cfg *natsbus.Config) {
		cfg.MaxMessage, cfg.MailboxBytes = limit, 1
		limit += 100
	})
}
