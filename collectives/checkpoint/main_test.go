package checkpoint_test

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/checkpoint"
	"github.com/troupe/troupe/collectives/grid"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

func TestMain(m *testing.M) {
	if dir := os.Getenv(saverVariable); dir != "" {
		saveUntilKilled(dir)
	}
	testkit.Parallel(4)
	goleak.VerifyTestMain(m)
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// run runs a body in every layout, with a new folder for each.
func run(t *testing.T, size int, body func(ctx context.Context, c *topology.Comm, dir string) error) {
	t.Helper()
	root := t.TempDir()
	troupetest.Run(t, size, func(ctx context.Context, world *topology.Comm) error {
		var dir string
		if world.Rank() == 0 {
			dir = must(os.MkdirTemp(root, ""))
		}
		if err := body(ctx, world.Dup(), must(collectives.Broadcast(ctx, world, 0, dir))); err != nil {
			return err
		}
		return collectives.Barrier(ctx, world)
	}, topology.FailOnStall(20*time.Second))
}

// onFirst has rank 0 run f while the others wait.
func onFirst(ctx context.Context, c *topology.Comm, f func()) {
	if check(collectives.Barrier(ctx, c)); c.Rank() == 0 {
		f()
	}
	check(collectives.Barrier(ctx, c))
}

// A bench is some nodes that run one job after another, and what they log.
type bench struct {
	jobtest.Cluster
	t    *testing.T
	jobs int

	mu  sync.Mutex
	log strings.Builder
}

func newBench(t *testing.T, nodes int, configure ...func(*natsbus.Config)) *bench {
	b := &bench{t: t}
	b.Cluster = jobtest.NewCluster(t, nodes, append(configure, func(cfg *natsbus.Config) { cfg.Logger = slog.New(slog.NewTextHandler(b, nil)) })...)
	return b
}

func (b *bench) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.log.Write(line)
}

// logged returns the log since the last call.
func (b *bench) logged() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	defer b.log.Reset()
	return b.log.String()
}

// job runs a body on two ranks of each node, with a Store in that node's folder. It fails the test unless all
// ranks get the same error, which it returns.
func (b *bench) job(dirs []string, body func(context.Context, *topology.Comm, *checkpoint.Store) error, opts ...checkpoint.Option) error {
	b.t.Helper()
	b.jobs++
	errs := make([]error, 2*b.Nodes)
	for _, err := range b.Run(b.t.Context(), len(errs), func(ctx context.Context, c *topology.Comm) error {
		store, err := checkpoint.Open(ctx, c, dirs[c.Rank()/2%len(dirs)], append(opts[:len(opts):len(opts)], checkpoint.BlockBytes(256))...)
		if err == nil {
			err = body(ctx, c, store)
		}
		errs[c.Rank()] = err
		return collectives.Barrier(ctx, c)
	}, topology.Across(fmt.Sprint("job", b.jobs), b.Nodes)) {
		if err != nil {
			b.t.Fatal(err)
		}
	}
	for rank, err := range errs {
		if fmt.Sprint(err) != fmt.Sprint(errs[0]) {
			b.t.Fatalf("rank 0 got %v, and rank %d got %v", errs[0], rank, err)
		}
	}
	return errs[0]
}

// save saves the states of those steps.
func (b *bench) save(dirs []string, steps []int, opts ...checkpoint.Option) error {
	b.t.Helper()
	return b.job(dirs, func(ctx context.Context, c *topology.Comm, store *checkpoint.Store) (err error) {
		s := newState(ctx, c, 20)
		for _, step := range steps {
			err = cmp.Or(err, store.Save(ctx, s.set(step).parts()...))
		}
		return err
	}, opts...)
}

// load returns the step of the state that it loads, or none.
func (b *bench) load(dirs []string) (step int, err error) {
	b.t.Helper()
	err = b.job(dirs, func(ctx context.Context, c *topology.Comm, store *checkpoint.Store) error {
		got, err := newState(ctx, c, 20).load(ctx, store)
		if c.Rank() == 0 {
			step = got
		}
		return err
	})
	return step, err
}

func (b *bench) wantStep(dirs []string, want int, why string) {
	b.t.Helper()
	if got, err := b.load(dirs); got != want || err != nil {
		b.t.Fatalf("%s: loaded step %d with the error %v, want step %d", why, got, err, want)
	}
}

func (b *bench) wantError(err error, words ...string) {
	b.t.Helper()
	if err := testkit.WantError(err, nil, words...); err != nil {
		b.t.Fatal(err)
	}
}

const none = -1

// A state has a part of each kind, all of which follow from its step.
type state struct {
	comm  *topology.Comm
	step  int
	field *grid.Array[float64]
	words []string
}

func newState(ctx context.Context, c *topology.Comm, side int) *state {
	return &state{comm: c, step: none, field: must(grid.New[float64](ctx, c, []int{side, side}, grid.Halo(1)))}
}

func (s *state) parts() []checkpoint.Part {
	return []checkpoint.Part{checkpoint.Value("step", &s.step), checkpoint.Array("field", s.field), checkpoint.Slice("words", &s.words)}
}

func (s *state) set(step int) *state {
	s.step, s.words = step, nil
	eachCell(s.field, func(cell *float64, index int) { *cell = float64(step) + 1/float64(index+2) })
	for i, hi := grid.Block(50, s.comm.Size(), s.comm.Rank()); i < hi; i++ {
		s.words = append(s.words, fmt.Sprint("word ", step, i))
	}
	return s
}

// load returns the step that it has loaded, or none. It panics if the other parts do not belong to that.
func (s *state) load(ctx context.Context, store *checkpoint.Store) (int, error) {
	if found, err := store.Load(ctx, s.parts()...); !found {
		return none, err
	}
	want := (&state{comm: s.comm, field: s.field.Like()}).set(s.step)
	if !slices.Equal(s.field.Data(), want.field.Data()) || !slices.Equal(s.words, want.words) {
		panic(fmt.Sprintf("the data is not that of step %d", s.step))
	}
	return s.step, nil
}

// eachCell visits the owned cells, with their places in the whole array's row-major order.
func eachCell[T any](a *grid.Array[T], visit func(cell *T, index int)) {
	shape := a.Shape()
	at := make([]int, len(shape))
	var walk func(dim, index int)
	walk = func(dim, index int) {
		if dim == len(shape) {
			visit(&a.Data()[a.Index(at...)], index)
			return
		}
		for i, hi := a.Owned(dim); i < hi; i++ {
			at[dim] = i
			walk(dim+1, index*shape[dim]+i)
		}
	}
	walk(0, 0)
}

func tempDirs(t *testing.T, n int) (dirs []string) {
	for range n {
		dirs = append(dirs, t.TempDir())
	}
	return dirs
}

func glob(path ...string) []string { return must(filepath.Glob(filepath.Join(path...))) }

// numbers lists what a folder has, with each checkpoint as its number.
func numbers(dir string) string {
	var all []string
	for _, e := range must(os.ReadDir(dir)) {
		var number int
		if _, err := fmt.Sscanf(e.Name(), "checkpoint-%d-", &number); err == nil {
			all = append(all, fmt.Sprint(number))
		} else {
			all = append(all, e.Name())
		}
	}
	return strings.Join(all, " ")
}
