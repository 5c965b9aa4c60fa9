package checkpoint_test

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/troupe/troupe/collectives/checkpoint"
	"github.com/troupe/troupe/topology"
)

func smallDisk(t *testing.T) string {
	dir := t.TempDir()
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=1m"); err != nil {
		t.Skipf("a small disk needs root: %v", err)
	}
	t.Cleanup(func() { check(syscall.Unmount(dir, 0)) })
	return dir
}

// The disk has room for a page more each time, so each file in turn is the one that does not fit.
func TestAFullDiskLeavesTheCheckpointBefore(t *testing.T) {
	t.Parallel()
	b, dirs := newBench(t, 3), []string{t.TempDir(), smallDisk(t), t.TempDir()}
	check(b.save(dirs, []int{1}))
	ballast := filepath.Join(dirs[1], "ballast")
	b.wantError(os.WriteFile(ballast, make([]byte, 1<<20), 0o666), "no space")
	for failures := 0; ; failures++ {
		err := b.save(dirs, []int{2}, checkpoint.Keep(1))
		if err == nil && failures >= 3 {
			break
		}
		b.wantError(err, "on node1", "no space left on device")
		if b.wantStep(dirs, 1, "after a full disk"); numbers(dirs[0]) != "1" {
			t.Fatalf("a folder has %q", numbers(dirs[0]))
		}
		check(os.Truncate(ballast, must(os.Stat(ballast)).Size()-int64(os.Getpagesize())))
	}
	b.wantStep(dirs, 2, "with room")

	// The disk fills in the middle of two streams, and the same Store saves what fits.
	check(os.Remove(ballast))
	b.wantError(b.job(dirs, func(ctx context.Context, c *topology.Comm, _ *checkpoint.Store) error {
		store, large := must(checkpoint.Open(ctx, c, dirs[c.Rank()/2])), make([]byte, 2<<20)
		err := store.Save(ctx, checkpoint.Slice("large", &large))
		check(store.Save(ctx, newState(ctx, c, 20).set(3).parts()...))
		return err
	}), "no space left on device")
	b.wantStep(dirs, 3, "after a large part")
}

func TestWhatAKilledSaveHasLeftMakesRoom(t *testing.T) {
	t.Parallel()
	b, dirs := newBench(t, 2), []string{t.TempDir(), smallDisk(t)}
	check(b.save(dirs, []int{1}))
	killed := filepath.Join(dirs[1], "checkpoint-00000002-0123456789abcdef")
	check(os.Mkdir(killed, 0o777))
	b.wantError(os.WriteFile(filepath.Join(killed, "data-1-0"), make([]byte, 1<<20), 0o666), "no space")
	check(b.save(dirs, []int{2}))
	if b.wantStep(dirs, 2, "after a kill"); numbers(dirs[1]) != "1 4" {
		t.Errorf("the folder has %q", numbers(dirs[1]))
	}
}

func TestAReadOnlyFolderLoads(t *testing.T) {
	t.Parallel()
	b, dirs := newBench(t, 2), []string{smallDisk(t)}
	check(b.save(dirs, []int{1}))
	check(syscall.Mount("", dirs[0], "", syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))
	b.wantStep(dirs, 1, "read-only")
	b.wantError(b.save(dirs, []int{2}), "read-only file system")
}
