package grid_test

import (
	"context"
	"encoding/binary"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/troupe/troupe/collectives/grid"
	"github.com/troupe/troupe/topology"
)

// A sync leaves no trace, but the folder has to be opened for it.
func TestWriteNPYSyncsTheFolderAfterTheRename(t *testing.T) {
	dir := t.TempDir()
	watch, err := syscall.InotifyInit1(syscall.IN_NONBLOCK | syscall.IN_CLOEXEC)
	if err != nil {
		t.Skip("no inotify:", err)
	}
	defer func() { _ = syscall.Close(watch) }()
	if _, err := syscall.InotifyAddWatch(watch, dir, syscall.IN_MOVED_TO|syscall.IN_OPEN); err != nil {
		t.Fatal(err)
	}
	run(t, 2, func(ctx context.Context, c *topology.Comm) error {
		a, err := grid.New[int32](ctx, c, []int{4})
		if err != nil {
			return err
		}
		return a.WriteNPY(ctx, filepath.Join(dir, "a.npy"))
	})
	events := make([]byte, 1<<16)
	n, err := syscall.Read(watch, events)
	if err != nil {
		t.Fatal(err)
	}
	var last uint32
	for events = events[:n]; len(events) > 0; events = events[syscall.SizeofInotifyEvent+binary.NativeEndian.Uint32(events[12:]):] {
		last = binary.NativeEndian.Uint32(events[4:])
	}
	if last != syscall.IN_OPEN|syscall.IN_ISDIR {
		t.Errorf("the last event has the mask %#x", last)
	}
}
