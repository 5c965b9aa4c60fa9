package checkpoint_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/collectives/checkpoint"
	"github.com/troupe/troupe/collectives/grid"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

func TestAnEmptyFolderIsLoggedAndLeavesThePartsAlone(t *testing.T) {
	t.Parallel()
	b := newBench(t, 2)
	check(b.job([]string{filepath.Join(t.TempDir(), "new", "folder")}, func(ctx context.Context, _ *topology.Comm, store *checkpoint.Store) error {
		list := []int{7}
		if found, err := store.Load(ctx, checkpoint.Slice("list", &list)); found || err != nil || !slices.Equal(list, []int{7}) {
			t.Errorf("got %t, %v and %v", found, err, list)
		}
		return nil
	}))
	if log := b.logged(); strings.Count(log, "there is no checkpoint") != 1 {
		t.Errorf("got the log %q", log)
	}
}

func TestOnlyOldCheckpointsAreRemoved(t *testing.T) {
	t.Parallel()
	b, dirs, archive := newBench(t, 2), tempDirs(t, 1), tempDirs(t, 1)
	dir := dirs[0]
	check(b.save(archive, []int{0}))
	linked := glob(archive[0], "*")[0]
	testkit.Symlink(t, linked, filepath.Join(dir, filepath.Base(linked)))
	b.wantStep(dirs, 0, "through a link")
	check(b.save(dirs, []int{1, 2}))
	second := glob(dir, "checkpoint-*2-*")[0]
	users := []string{filepath.Join(second, "data-0-0.bak"), second + ".tar", filepath.Join(dir, "manifest"), filepath.Join(dir, "data-0-0")}
	probe := filepath.Join(dir, "checkpoint-probe-0123456789abcdef-0")
	for _, path := range append(users, probe) {
		check(os.WriteFile(path, nil, 0o666))
		check(os.Chtimes(path, time.Time{}, time.Now().Add(-2*time.Hour)))
	}

	check(b.save(dirs, []int{3, 4, 5, 6}, checkpoint.Keep(3)))
	if got, want := numbers(dir), "1 2 2 5 6 7 data-0-0 manifest"; got != want {
		t.Errorf("the folder has %q, want %q", got, want)
	}
	if got := glob(second, "*"); !slices.Equal(got, users[:1]) {
		t.Errorf("an old checkpoint has %q", got)
	}
	b.wantStep(archive, 0, "behind the link")
	b.wantStep(dirs, 6, "the newest")
}

func TestCopies(t *testing.T) {
	t.Parallel()
	b := newBench(t, 4)
	for _, test := range []struct {
		folders, copies int
		want            string
	}{
		{1, 0, "0-0 1-0 2-0 3-0"},
		{1, 2, "0-0 0-1 1-0 1-1 2-0 2-1 3-0 3-1"},
		{2, 0, "0-0 1-1 2-0 3-1|0-1 1-0 2-1 3-0"},
		{4, 1, "0-0|1-0|2-0|3-0"},
		{4, 0, "0-0 3-1|0-1 1-0|1-1 2-0|2-1 3-0"},
		{4, 9, "0-0 1-3 2-2 3-1|0-1 1-0 2-3 3-2|0-2 1-1 2-0 3-3|0-3 1-2 2-1 3-0"},
	} {
		dirs, opts := tempDirs(t, test.folders), []checkpoint.Option{nil}
		if test.copies > 0 {
			opts[0] = checkpoint.Copies(test.copies)
		}
		check(b.save(dirs, []int{1}, opts...))
		var got []string
		for _, dir := range dirs {
			files := strings.Join(glob(dir, "*", "data-*"), " ")
			got = append(got, strings.ReplaceAll(files, filepath.Join(glob(dir, "*")[0], "data-"), ""))
		}
		if strings.Join(got, "|") != test.want {
			t.Errorf("%d folders and %d copies: got %q, want %s", test.folders, test.copies, got, test.want)
		}
		if warned := strings.Contains(b.logged(), "fewer copies"); warned != (test.copies > 4) {
			t.Errorf("with %d copies, the warning is %t", test.copies, warned)
		}
	}
}

func TestBadArgumentsFailOnAllRanksAndLeaveTheStoreUsable(t *testing.T) {
	t.Parallel()
	run(t, 4, func(ctx context.Context, c *topology.Comm, dir string) error {
		store := must(checkpoint.Open(ctx, c, dir))
		step, rank, number, pipe, anything := 1, c.Rank(), 1.0, make(chan int), []any{1, make(chan int)}
		good := checkpoint.Value("step", &step)
		rows, columns := must(grid.New[int](ctx, c, []int{4, 4}, grid.Ranks(4, 1))), must(grid.New[int](ctx, c, []int{4, 4}, grid.Ranks(1, 4)))
		alone := must(grid.New[int](ctx, must(c.Split(ctx, c.Rank(), 0)), []int{3}))
		for _, test := range []struct {
			all, last []checkpoint.Part
			want      string
		}{
			{nil, []checkpoint.Part{{}}, "rank 3: a part is empty"},
			{nil, []checkpoint.Part{good, good}, `two parts are named "step"`},
			{nil, []checkpoint.Part{checkpoint.Value("", &step)}, "a name is 1 to 256 bytes"},
			{nil, []checkpoint.Part{checkpoint.Value("\xff", &step)}, "of UTF-8"},
			{nil, []checkpoint.Part{checkpoint.Value[int]("step", nil)}, `the Value "step" was given nil`},
			{nil, []checkpoint.Part{checkpoint.Slice[int]("s", nil)}, "was given nil"},
			{nil, []checkpoint.Part{checkpoint.Array[int]("a", nil)}, "was given nil"},
			{nil, []checkpoint.Part{checkpoint.Array("a", new(grid.Array[int]))}, "was given nil"},
			{nil, []checkpoint.Part{checkpoint.Value("pipe", &pipe)}, "cannot be stored"},
			{nil, []checkpoint.Part{good}, `rank 0 has the parts [], rank 3 has ["step"]`},
			{[]checkpoint.Part{good}, []checkpoint.Part{checkpoint.Value("step", &number)}, "a Value of int on rank 0, and a Value of float64 on rank 3"},
			{[]checkpoint.Part{checkpoint.Value("rank", &rank)}, nil, `the Value "rank" differs`},
			{[]checkpoint.Part{checkpoint.Slice("any", &anything)}, nil, "chan int"},
			{[]checkpoint.Part{checkpoint.Array("a", alone)}, nil, "must lie on the ranks that opened"},
			{[]checkpoint.Part{checkpoint.Array("a", rows)}, []checkpoint.Part{checkpoint.Array("a", columns)}, "must give the same Array"},
		} {
			parts := test.all
			if c.Rank() == 3 && test.last != nil {
				parts = test.last
			}
			wait, err := store.Start(ctx, parts...)
			if err == nil {
				err = wait(ctx)
			}
			if err := cmp.Or(testkit.WantError(err, nil, test.want), testkit.WantError(store.Save(ctx, parts...), nil, test.want)); err != nil {
				return err
			}
		}
		if err := store.Save(ctx, good); err != nil || len(glob(dir, "*")) != 1 {
			return fmt.Errorf("the folder has %q: %w", numbers(dir), err)
		}
		return testkit.WantError((*checkpoint.Store)(nil).Save(ctx), nil, "nil Store")
	})
}

func TestOpenRefuses(t *testing.T) {
	t.Parallel()
	run(t, 3, func(ctx context.Context, c *topology.Comm, dir string) error {
		file := filepath.Join(dir, "file")
		onFirst(ctx, c, func() { check(os.WriteFile(file, nil, 0o666)) })
		open := func(dir string, opts ...checkpoint.Option) error {
			_, err := checkpoint.Open(ctx, c.Dup(), dir, opts...)
			return err
		}
		return errors.Join(
			testkit.WantError(open(""), nil, "name is empty"),
			testkit.WantError(open(dir, checkpoint.Keep(0)), nil, "Keep(0)", "at least 1"),
			testkit.WantError(open(dir, checkpoint.Copies(-1)), nil, "Copies(-1)"),
			testkit.WantError(open(dir, checkpoint.Keep(1+c.Rank())), topology.ErrMismatch, "Keep(1)", "Keep(2)"),
			testkit.WantError(open(filepath.Join(file, "below")), nil, file))
	})
	b := newBench(t, 1)
	b.wantError(b.job(tempDirs(t, 1), func(ctx context.Context, c *topology.Comm, _ *checkpoint.Store) error {
		_, err := checkpoint.Open(ctx, c, t.TempDir())
		return err
	}), "the ranks of one process share a folder")
}

func TestAnotherTypeOrShapeIsRefused(t *testing.T) {
	t.Parallel()
	b, dirs := newBench(t, 2), tempDirs(t, 1)
	check(b.save(dirs, []int{1, 2}))
	for want, part := range map[string]func(context.Context, *topology.Comm) checkpoint.Part{
		`no part "time", only ["field" "step" "words"]`: func(context.Context, *topology.Comm) checkpoint.Part { return checkpoint.Value("time", new(int)) },
		"saved as int, and this program has float64":    func(context.Context, *topology.Comm) checkpoint.Part { return checkpoint.Value("step", new(float64)) },
		"saved as string, and this program has []uint8": func(context.Context, *topology.Comm) checkpoint.Part { return checkpoint.Slice("words", new([][]byte)) },
		"saved with Value, and this program loads it":   func(context.Context, *topology.Comm) checkpoint.Part { return checkpoint.Slice("step", new([]int)) },
		"the shape [20 20], and this program's has [400]": func(ctx context.Context, c *topology.Comm) checkpoint.Part {
			return checkpoint.Array("field", must(grid.New[float64](ctx, c, []int{400})))
		},
		"saved as float64, and this program has int64": func(ctx context.Context, c *topology.Comm) checkpoint.Part {
			return checkpoint.Array("field", must(grid.New[int64](ctx, c, []int{20, 20})))
		},
	} {
		b.wantError(b.job(dirs, func(ctx context.Context, c *topology.Comm, store *checkpoint.Store) error {
			_, err := store.Load(ctx, part(ctx, c))
			return err
		}), want, "checkpoint-00000002")
	}
}

// reload saves one value, as a Value and in a Slice, and loads it as the other.
func reload[From, To any](b *bench, from From, stale, want To) error {
	return b.job(tempDirs(b.t, 1), func(ctx context.Context, _ *topology.Comm, store *checkpoint.Store) error {
		check(store.Save(ctx, checkpoint.Value("v", &from), checkpoint.Slice("s", &[]From{from, from})))
		got, list := stale, []To{stale, stale}
		if _, err := store.Load(ctx, checkpoint.Value("v", &got), checkpoint.Slice("s", &list)); err != nil {
			return err
		}
		if !reflect.DeepEqual(append(list, got), []To{want, want, want}) {
			b.t.Errorf("got %+v and %+v, want %+v", got, list, want)
		}
		return nil
	})
}

func TestAStructMayGainAndLoseFields(t *testing.T) {
	t.Parallel()
	type (
		first struct{ X, Y float64 }
		plain struct{ Z, X, Y float64 }
		named struct {
			Name string
			Y    float64
			Left float64 `msgpack:"X"`
		}
		aliased struct {
			A float64 `msgpack:",alias:X"`
		}
		inside struct {
			ID int8
			first
		}
		tree struct {
			Kids []tree
			When time.Time
			Rand *rand.PCG
		}
	)
	b := newBench(t, 1)
	check(reload(b, first{1, 2}, plain{9, 9, 9}, plain{0, 1, 2}))
	if log := b.logged(); !strings.Contains(log, "part=v zeroed=[Z] dropped=[]") {
		t.Errorf("got the log %q", log)
	}
	check(reload(b, first{1, 2}, named{"stale", 9, 9}, named{"", 2, 1}))
	check(reload(b, named{"gone", 2, 1}, plain{9, 9, 9}, plain{0, 1, 2}))
	check(reload(b, plain{3, 1, 2}, inside{ID: 9}, inside{0, first{1, 2}}))
	check(reload(b, [2]first{{1, 2}, {3, 4}}, [2]plain{}, [2]plain{{0, 1, 2}, {0, 3, 4}}))
	check(reload(b, first{1, 2}, aliased{}, aliased{1}))
	check(reload(b, []first{{1, 2}}, nil, []plain{{0, 1, 2}}))
	check(reload(b, struct{}{}, struct{}{}, struct{}{}))
	deep := tree{[]tree{{}, {Kids: []tree{{}}}}, time.Unix(7, 8).UTC(), rand.NewPCG(1, 2)}
	check(reload(b, deep, tree{}, deep))
	b.wantError(reload(b, first{}, struct{ X, Y float32 }{}, struct{ X, Y float32 }{}), "its field X was saved as float64")
	b.wantError(reload(b, first{}, struct{ A float64 }{}, struct{ A float64 }{}), "saved as struct{X, Y}, and this program has struct{A}")
}

func TestAValueKeepsTheFieldsThatAreNotStored(t *testing.T) {
	t.Parallel()
	type inner struct {
		Step int
		Comm *topology.Comm `msgpack:"-"`
	}
	type outer struct {
		inner
		Added string
	}
	check(newBench(t, 2).job(tempDirs(t, 1), func(ctx context.Context, c *topology.Comm, store *checkpoint.Store) error {
		check(store.Save(ctx, checkpoint.Value("plain", &struct{ Step int }{7}), checkpoint.Value("packed", &inner{7, c})))
		got := [2]outer{{inner{1, c}, "stale"}, {inner{1, c}, "stale"}}
		must(store.Load(ctx, checkpoint.Value("plain", &got[0]), checkpoint.Value("packed", &got[1])))
		if want := (outer{inner: inner{7, c}}); got != [2]outer{want, want} {
			t.Errorf("got %v", got)
		}
		return nil
	}))
}

func TestAManifestMayBeLargerThanAMessage(t *testing.T) {
	t.Parallel()
	b, dirs := newBench(t, 3, func(cfg *natsbus.Config) { cfg.MaxMessage = 8 << 10 }), tempDirs(t, 3)
	for i, folders := range [][]string{dirs, {dirs[1], dirs[2], dirs[0]}} {
		check(b.job(folders, func(ctx context.Context, c *topology.Comm, store *checkpoint.Store) error {
			want, got := stretchOf(func(i int) int64 { return int64(i) }, 3000*c.Rank(), 3000*(c.Rank()+1)), []int64{}
			if i == 0 {
				return store.Save(ctx, checkpoint.Slice("list", &want))
			}
			if !must(store.Load(ctx, checkpoint.Slice("list", &got))) || !slices.Equal(got, want) {
				return errors.New("the lists differ")
			}
			return nil
		}, checkpoint.Copies(1)))
	}
}

// Blocks and messages then have their real sizes, and streams more batches than a mailbox holds.
func TestLargePartsPassSmallLimits(t *testing.T) {
	t.Parallel()
	b, dirs := newBench(t, 3, func(cfg *natsbus.Config) { cfg.MaxMessage, cfg.MailboxBytes = 32<<10, 64<<10 }), tempDirs(t, 4)
	for i, folders := range [][]string{dirs[:3], {dirs[1], dirs[3], dirs[0]}} {
		check(b.job(folders, func(ctx context.Context, c *topology.Comm, _ *checkpoint.Store) error {
			store := must(checkpoint.Open(ctx, c, folders[c.Rank()/2]))
			want, text := make([]int, testkit.Size(20_000, 200_000)), strings.Repeat("long", 1<<testkit.Size(14, 20))
			for i := range want {
				want[i] = i * (c.Rank() + 1)
			}
			if i == 0 {
				return store.Save(ctx, checkpoint.Slice("list", &want), checkpoint.Value("text", &text))
			}
			var got struct {
				list []int
				text string
			}
			if !must(store.Load(ctx, checkpoint.Slice("list", &got.list), checkpoint.Value("text", &got.text))) || !slices.Equal(got.list, want) || got.text != text {
				return errors.New("the parts differ")
			}
			return nil
		}))
	}
}

func TestStartsErrorIsReturnedUntilSomebodyHasSeenIt(t *testing.T) {
	t.Parallel()
	run(t, 4, func(ctx context.Context, c *topology.Comm, root string) error {
		dir := filepath.Join(root, "folder")
		store, s := must(checkpoint.Open(ctx, c, dir)), newState(ctx, c, 8)
		for _, seen := range []bool{false, true} {
			onFirst(ctx, c, func() {
				check(os.RemoveAll(dir))
				check(os.WriteFile(dir, nil, 0o666))
			})
			wait := must(store.Start(ctx, s.set(1).parts()...))
			var err error
			switch {
			case !seen:
				err = testkit.WantError(store.Save(ctx, s.parts()...), nil, "the last Start has failed", dir)
			case c.Rank() == 3:
				err = testkit.WantError(wait(ctx), nil, dir)
			}
			if err != nil {
				return err
			}
			onFirst(ctx, c, func() { check(os.Remove(dir)) })

			// Neither the context of Start nor that of wait ends the save.
			brief, cancel := context.WithCancel(ctx)
			wait = must(store.Start(brief, s.set(2).parts()...))
			cancel()
			if err := wait(brief); err != nil && !errors.Is(err, context.Canceled) {
				return err
			}
			must(store.Start(ctx, s.set(3).parts()...))
			if step, err := s.set(0).load(ctx, store); step != 3 || wait(ctx) != nil {
				return fmt.Errorf("loaded step %d: %w", step, err)
			}
		}
		return nil
	})
}
