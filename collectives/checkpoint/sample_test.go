package checkpoint_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/troupe/troupe/collectives/checkpoint"
	"github.com/troupe/troupe/collectives/grid"
	"github.com/troupe/troupe/topology"
)

var newSample = flag.String("sample", "", "write a sample checkpoint in testdata/`FORMAT`-GOARCH")

// The samples in testdata were saved by earlier releases, and on other architectures: mips has 32 bits, and
// is big-endian. Neither they nor the types and values here may change.
type (
	sampleCell struct {
		Alive  bool
		Count  int
		Size   uint
		Wave   complex64
		Pos    [2]struct{ X float64 }
		hidden [3]int16
	}
	sampleRecord struct {
		Name  string
		When  time.Time
		Marks map[string][]float64
	}
)

func sampleCellAt(i int) sampleCell {
	f := float64(i)
	return sampleCell{i%2 == 0, -i * 1000, 1<<31 + uint(i), complex(float32(f), -1), [2]struct{ X float64 }{{f / 4}, {-f}}, [3]int16{1, int16(i), -3}}
}

func sampleRecordAt(i int) sampleRecord {
	return sampleRecord{fmt.Sprint("é", i), time.Unix(int64(i), 5).UTC(), map[string][]float64{"a": {0.25, float64(i)}}}
}

type sample struct {
	step    int
	title   sampleRecord
	cells   []sampleCell
	records []sampleRecord
	field   *grid.Array[float32]
}

func (s *sample) fill(c *topology.Comm) *sample {
	lo, hi := grid.Block(9, c.Size(), c.Rank())
	s.step, s.title, s.cells, s.records = 42, sampleRecordAt(1), stretchOf(sampleCellAt, lo, hi), stretchOf(sampleRecordAt, lo, hi)
	eachCell(s.field, func(cell *float32, i int) { *cell = float32(i) / 8 })
	return s
}

func (s *sample) parts() []checkpoint.Part {
	return []checkpoint.Part{
		checkpoint.Value("step", &s.step), checkpoint.Value("title", &s.title), checkpoint.Slice("cells", &s.cells),
		checkpoint.Slice("records", &s.records), checkpoint.Array("field", s.field),
	}
}

func TestSamplesLoad(t *testing.T) {
	t.Parallel()
	empty := func(ctx context.Context, c *topology.Comm) *sample {
		return &sample{field: must(grid.New[float32](ctx, c, []int{14, 13, 2}, grid.Halo(1)))}
	}
	if *newSample != "" {
		check(newBench(t, 2).job([]string{filepath.Join("testdata", *newSample+"-"+runtime.GOARCH)}, func(ctx context.Context, c *topology.Comm, store *checkpoint.Store) error {
			return store.Save(ctx, empty(ctx, c).fill(c).parts()...)
		}))
	}
	b, samples := newBench(t, 3), glob("testdata", "format*")
	for _, name := range []string{"format1-amd64", "format1-mips"} {
		if !slices.Contains(samples, filepath.Join("testdata", name)) {
			t.Errorf("the sample %s is missing", name)
		}
	}
	for _, dir := range samples {
		dirs := tempDirs(t, 1)
		check(os.CopyFS(dirs[0], os.DirFS(dir)))
		err := b.job(dirs, func(ctx context.Context, c *topology.Comm, store *checkpoint.Store) error {
			got, want := empty(ctx, c), empty(ctx, c).fill(c)
			_, err := store.Load(ctx, got.parts()...)
			if a, b := []any{got.step, got.title, got.cells, got.records, got.field.Data()},
				[]any{want.step, want.title, want.cells, want.records, want.field.Data()}; err == nil && !reflect.DeepEqual(a, b) {
				t.Errorf("%s: got %v, want %v", dir, a, b)
			}
			return err
		})
		if err != nil {
			t.Errorf("%s: %v", dir, err)
		}
	}
}
