package checkpoint

import (
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// A writeback writes a new file, and has the disk begin on it long before the sync.
type writeback struct {
	file           *os.File
	written, begun int64
}

const writebackBytes = 8 << 20

func newWriteback(file *os.File) io.Writer { return &writeback{file: file} }

func (w *writeback) Write(data []byte) (int, error) {
	n, err := w.file.Write(data)
	if w.written += int64(n); w.written-w.begun >= writebackBytes {
		// This is only a hint. The sync reports whatever has failed.
		_ = unix.SyncFileRange(int(w.file.Fd()), w.begun, w.written-w.begun, unix.SYNC_FILE_RANGE_WRITE)
		w.begun = w.written
	}
	return n, err
}

// allocate asks for huge pages, since the first write to fresh memory is mostly page faults.
func allocate(size int) []byte {
	const hugePage = 2 << 20
	memory := make([]byte, size)
	if size >= 2*hugePage {
		_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // only a hint
	}
	return memory
}
