package checkpoint_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/checkpoint"
	"github.com/troupe/troupe/collectives/grid"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/topology"
)

const mostRanks = 13

// A trial saves on some of the ranks and loads on others. The serial model of each part is a function of a
// cell's place in the whole.
type trial struct {
	shape           []int
	savers, loaders team
	lengths         []int // of each saver's slices
	ownFolders      bool
	background      bool
	block           int
}

type team struct {
	ranks  []int
	layout []grid.Option
}

func newTrial(seed uint64) trial {
	r := rand.New(rand.NewPCG(seed, 0))
	t := trial{shape: make([]int, 1+r.IntN(4)), ownFolders: r.IntN(2) == 0, background: r.IntN(3) == 0, block: 1 << r.IntN(12)}
	for dim := range t.shape {
		if r.IntN(30) > 0 {
			t.shape[dim] = 1 + r.IntN([]int{60, 16, 8, 5}[len(t.shape)-1])
		}
	}
	newTeam := func(size int) team {
		counts := make([]int, len(t.shape))
		if dim := r.IntN(2 * len(counts)); dim < len(counts) {
			counts[dim] = size
		}
		return team{r.Perm(mostRanks)[:size], []grid.Option{grid.Halo(r.IntN(4)), grid.Ranks(counts...)}}
	}
	t.savers = newTeam(1 + r.IntN(mostRanks))
	if t.loaders = newTeam(1 + r.IntN(mostRanks)); r.IntN(4) == 0 {
		t.loaders = newTeam(len(t.savers.ranks))
	}
	for range t.savers.ranks {
		t.lengths = append(t.lengths, r.IntN(3)*r.IntN(40))
	}
	return t
}

type cell struct {
	flag  bool // followed by padding
	index int
	pair  [2]float32
}

// laterCell is cell in a later program.
type laterCell struct {
	pair  [2]float32
	added int16
	index int
}

func cellAt(i int) cell { return cell{i%3 == 0, i + 1, [2]float32{float32(i), -0.5}} }

type record struct {
	Name string
	Tags map[string]int
}

func recordAt(i int) record { return record{strings.Repeat("x", i*i%97), map[string]int{"i": i}} }

func stretchOf[T any](at func(int) T, lo, hi int) []T {
	all := []T{}
	for i := lo; i < hi; i++ {
		all = append(all, at(i))
	}
	return all
}

func sum(lengths []int) (total int) {
	for _, n := range lengths {
		total += n
	}
	return total
}

func (t trial) save(ctx context.Context, c *topology.Comm, dir string) error {
	store := must(checkpoint.Open(ctx, c, dir, checkpoint.BlockBytes(t.block)))
	a := must(grid.New[cell](ctx, c, t.shape, t.savers.layout...))
	eachCell(a, func(c *cell, i int) { *c = cellAt(i) })
	lo, hi := sum(t.lengths[:c.Rank()]), sum(t.lengths[:c.Rank()+1])
	cells, records, plain, packed := stretchOf(cellAt, lo, hi), stretchOf(recordAt, lo, hi), cellAt(6), recordAt(7)
	parts := []checkpoint.Part{
		checkpoint.Array("array", a), checkpoint.Array("again", a), checkpoint.Slice("cells", &cells), checkpoint.Slice("records", &records),
		checkpoint.Value("plain", &plain), checkpoint.Value("packed", &packed),
	}
	if !t.background {
		return store.Save(ctx, parts...)
	}
	wait := must(store.Start(ctx, parts...))
	clear(a.Data())
	clear(cells)
	for _, r := range append(records, packed) {
		clear(r.Tags)
	}
	plain = cell{}
	return wait(ctx)
}

func (t trial) load(ctx context.Context, c *topology.Comm, dir string) (found bool, err error) {
	a, later := must(grid.New[cell](ctx, c, t.shape, t.loaders.layout...)), must(grid.New[laterCell](ctx, c, t.shape, t.savers.layout[0]))
	for i := range a.Data() {
		a.Data()[i] = cell{index: -1}
	}
	eachCell(later, func(c *laterCell, _ int) { c.added = 1 })
	want, wantLater := slices.Clone(a.Data()), slices.Clone(later.Data())
	cells, records, plain, packed := make([]cell, 5), stretchOf(recordAt, 100, 120), cell{}, record{Tags: map[string]int{"stale": 1}}

	found, err = must(checkpoint.Open(ctx, c, dir)).Load(ctx,
		checkpoint.Value("packed", &packed), checkpoint.Value("plain", &plain), checkpoint.Slice("records", &records),
		checkpoint.Slice("cells", &cells), checkpoint.Array("again", later), checkpoint.Array("array", a))
	if !found {
		return false, err
	}
	got, gotLater := slices.Clone(a.Data()), slices.Clone(later.Data())
	copy(a.Data(), want)
	copy(later.Data(), wantLater)
	eachCell(a, func(c *cell, i int) { *c = cellAt(i) })
	eachCell(later, func(c *laterCell, i int) { *c = laterCell{cellAt(i).pair, 0, cellAt(i).index} })
	lo, hi := grid.Block(sum(t.lengths), c.Size(), c.Rank())
	if c.Size() == len(t.lengths) {
		lo, hi = sum(t.lengths[:c.Rank()]), sum(t.lengths[:c.Rank()+1])
	}
	for _, pair := range [][2]any{
		{got, a.Data()}, {gotLater, later.Data()}, {cells, stretchOf(cellAt, lo, hi)}, {records, stretchOf(recordAt, lo, hi)},
		{plain, cellAt(6)}, {packed, recordAt(7)},
	} {
		if !reflect.DeepEqual(pair[0], pair[1]) {
			return true, fmt.Errorf("got %v, want %v", pair[0], pair[1])
		}
	}
	packed.Tags["mine"] = c.Rank() // a race if ranks share the map
	return true, nil
}

func (t trial) run(ctx context.Context, world *topology.Comm, dir string) error {
	saved, lost := map[string]bool{}, map[string]bool{}
	if t.ownFolders {
		dir = filepath.Join(dir, world.Node(world.Rank()))
		for _, rank := range t.savers.ranks {
			saved[world.Node(rank)] = true
		}
		lost = maps.Clone(saved)
		for _, rank := range t.loaders.ranks {
			delete(lost, world.Node(rank))
		}
	}
	if c := must(world.Create(ctx, t.savers.ranks)); c != nil {
		if err := t.save(ctx, c, dir); err != nil {
			return err
		}
	}
	check(collectives.Barrier(ctx, world))
	c := must(world.Create(ctx, t.loaders.ranks))
	if c == nil {
		return nil
	}
	switch found, err := t.load(ctx, c, dir); {
	case len(lost) > 1 && len(lost) < len(saved) && !found:
		return testkit.WantError(err, nil, "no checkpoint is whole", "no node has data-")
	case err == nil && found == (len(lost) > 0 && len(lost) == len(saved)):
		return fmt.Errorf("found is %t, with the folders %v lost of %v", found, lost, saved)
	default:
		return err
	}
}

func TestSaveThenLoadMatchesTheModel(t *testing.T) {
	t.Parallel()
	run(t, mostRanks, func(ctx context.Context, world *topology.Comm, dir string) error {
		for seed := range uint64(testkit.Size(6, 60)) {
			if err := newTrial(seed).run(ctx, world, filepath.Join(dir, fmt.Sprint(seed))); err != nil {
				return fmt.Errorf("seed %d: %w", seed, err)
			}
		}
		return nil
	})
}
