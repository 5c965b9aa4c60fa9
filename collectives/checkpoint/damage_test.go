package checkpoint_test

import (
	"bytes"
	"context"
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/collectives/checkpoint"
	"github.com/troupe/troupe/topology"
)

// damageEach harms each of the files in each way, one at a time, and calls try before it mends that.
func damageEach(files []string, try func(why string)) {
	r := rand.New(rand.NewPCG(1, 1))
	for _, path := range files {
		sound := must(os.ReadFile(path))
		if len(sound) == 0 {
			continue
		}
		flipped := slices.Clone(sound)
		flipped[r.IntN(len(sound))] ^= 1 << r.IntN(8)
		for harm, data := range map[string][]byte{
			"a bit flipped": flipped, "truncated": sound[:r.IntN(len(sound))], "empty": {}, "zeroed": make([]byte, len(sound)),
			"longer": append(slices.Clone(sound), '\n'), "missing": nil,
		} {
			if check(os.Remove(path)); data != nil {
				check(os.WriteFile(path, data, 0o666))
			}
			try(fmt.Sprint(path, " is ", harm))
			check(os.WriteFile(path, sound, 0o666))
		}
	}
}

func TestADamagedCheckpointGivesWayToTheOneBefore(t *testing.T) {
	t.Parallel()
	b, dirs := newBench(t, 2), tempDirs(t, 1)
	check(b.save(dirs, []int{1, 2}))
	damageEach(glob(dirs[0], "checkpoint-00000002-*", "*"), func(why string) {
		if b.wantStep(dirs, 1, why); !strings.Contains(b.logged(), `level=WARN msg="troupe: passing over a damaged checkpoint"`) {
			t.Errorf("%s, with no warning", why)
		}
	})
	b.wantStep(dirs, 2, "mended")
}

func TestTheOnlyCheckpointIsDamaged(t *testing.T) {
	t.Parallel()
	b, dirs := newBench(t, 2), tempDirs(t, 1)
	check(b.save(dirs, []int{1}))
	damageEach(glob(dirs[0], "*", "*"), func(why string) {
		_, err := b.load(dirs)
		b.wantError(err, "no checkpoint is whole", filepath.Base(strings.Split(why, " is ")[0]))
	})
}

func TestAnotherFolderMakesUpForDamage(t *testing.T) {
	t.Parallel()
	b, dirs := newBench(t, 3), tempDirs(t, 3)
	check(b.save(dirs, []int{1}))
	damageEach(glob(dirs[0], "*", "*"), func(why string) { b.wantStep(dirs, 1, why) })

	for i, path := range slices.Concat(glob(dirs[1], "*", "data-1-0"), glob(dirs[2], "*", "data-1-1")) {
		data := must(os.ReadFile(path))
		data[i*600]++
		check(os.WriteFile(path, data, 0o666))
	}
	b.wantStep(dirs, 1, "both copies are damaged, in different blocks")
}

func TestAnyOneFolderMayBeLost(t *testing.T) {
	t.Parallel()
	three, two, dirs := newBench(t, 3), newBench(t, 2), tempDirs(t, 3)
	check(three.save(dirs, []int{1, 2}))
	for lost := range dirs {
		two.wantStep(slices.Delete(slices.Clone(dirs), lost, lost+1), 2, "on the hosts that are left")
		three.wantStep(slices.Replace(slices.Clone(dirs), lost, lost+1, t.TempDir()), 2, "with a new host")
		_, err := two.load(dirs[lost : lost+1])
		two.wantError(err, "no checkpoint is whole", "no node has data-")
	}
}

func TestAHostComesBackWithAnotherCheckpointOfTheSameNumber(t *testing.T) {
	t.Parallel()
	b, dirs, others := newBench(t, 3), tempDirs(t, 3), tempDirs(t, 3)
	check(b.save(dirs, []int{1, 2}))
	check(b.save(others, []int{7, 8, 9}))
	dirs[0] = others[0]
	b.wantStep(dirs, 2, "with a stranger's folder")
	check(b.save(dirs, []int{3, 4}))
	if got := numbers(dirs[0]); got != "4 5" {
		t.Errorf("the folder has %q", got)
	}
}

func TestADamagedCheckpointIsNotKeptInPlaceOfAWholeOne(t *testing.T) {
	t.Parallel()
	b, dirs := newBench(t, 1), tempDirs(t, 1)
	check(b.save(dirs, []int{1, 2}))
	check(os.Truncate(glob(dirs[0], "checkpoint-00000002-*", "data-0-0")[0], 1))
	check(b.job(dirs, func(ctx context.Context, c *topology.Comm, store *checkpoint.Store) error {
		s := newState(ctx, c, 20)
		must(s.load(ctx, store))
		return store.Save(ctx, s.parts()...)
	}))
	if got := numbers(dirs[0]); got != "1 3" {
		t.Errorf("the folder has %q", got)
	}
}

// The checksums of these manifests are right. To believe them would take terabytes, or panic.
func TestCountsInAManifestAreChecked(t *testing.T) {
	t.Parallel()
	b, dirs := newBench(t, 1), tempDirs(t, 1)
	check(b.save(dirs, []int{1}))
	path := glob(dirs[0], "*", "manifest")[0]
	sound := must(os.ReadFile(path))
	const field, step, words, huge = 0, 1, 2, math.MaxInt >> 1
	for i, edit := range []func(*checkpoint.Manifest){
		func(m *checkpoint.Manifest) { m.Name = "another" },
		func(m *checkpoint.Manifest) { m.Ranks = 0 },
		func(m *checkpoint.Manifest) { m.Files = nil },
		func(m *checkpoint.Manifest) { m.Parts[words].Shape[0] = huge },
		func(m *checkpoint.Manifest) { m.Parts[words].Shape = nil },
		func(m *checkpoint.Manifest) { m.Parts[words].Pieces[1].Blocks[0].Bytes = huge },
		func(m *checkpoint.Manifest) { m.Parts[words].Pieces[1].First[0]-- },
		func(m *checkpoint.Manifest) { m.Parts[words].Pieces[1].Offset = -1 },
		func(m *checkpoint.Manifest) { m.Parts[words].Pieces[1].Offset = math.MaxInt64 },
		func(m *checkpoint.Manifest) { m.Parts[words].Plain, m.Parts[words].Type.Size = true, 1 },
		func(m *checkpoint.Manifest) {
			p := &m.Parts[words]
			last := &p.Pieces[1]
			p.Shape[0], last.Sides[0], last.Blocks[0].Cells, last.Blocks[0].Bytes = p.Shape[0]+huge, last.Sides[0]+huge, last.Blocks[0].Cells+huge, last.Blocks[0].Bytes+huge
			m.Files[0] += huge
		},
		func(m *checkpoint.Manifest) { m.Parts[field].Shape = []int{huge, huge} },
		func(m *checkpoint.Manifest) { m.Parts[field].Pieces = m.Parts[field].Pieces[1:] },
		func(m *checkpoint.Manifest) { m.Parts[field].Pieces[0].Sides = nil },
		func(m *checkpoint.Manifest) { m.Parts[field].Pieces[0].Blocks = nil },
		func(m *checkpoint.Manifest) { m.Parts[field].Pieces[0].File = 1 },
		func(m *checkpoint.Manifest) { m.Parts[step].Type = nil },
		func(m *checkpoint.Manifest) { m.Parts[step].Type.Size = 0 },
	} {
		check(checkpoint.EditManifest(path, edit))
		if step, err := b.load(dirs); err == nil {
			t.Errorf("edit %d: loaded step %d", i, step)
		}
		check(os.WriteFile(path, sound, 0o666))
	}
	check(os.Truncate(path, 1<<36)) // which takes no room
	_, err := b.load(dirs)
	b.wantError(err, "after its first line")
}

// To pass over it would lead to its removal.
func TestALaterFormatIsRefused(t *testing.T) {
	t.Parallel()
	b, dirs := newBench(t, 2), tempDirs(t, 1)
	check(b.save(dirs, []int{1, 2}))
	path := glob(dirs[0], "checkpoint-00000002-*", "manifest")[0]
	summed := bytes.Replace(must(os.ReadFile(path))[30:], []byte("format 1\n"), []byte("format 2\n"), 1)
	check(os.WriteFile(path, fmt.Appendf(nil, "troupe checkpoint crc %08x%s", crc32.Checksum(summed, crc32.MakeTable(crc32.Castagnoli)), summed), 0o666))
	_, err := b.load(dirs)
	b.wantError(err, "it has format 2", "the release of troupe that wrote it")
}
