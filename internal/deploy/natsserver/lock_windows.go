package natsserver

import (
	"errors"
	"os"

	"golang.org/x/sys/windows"
)

// lockedByOther locks f, unless another has. A file system without locks counts as free.
func lockedByOther(f *os.File) bool {
	const flags = windows.LOCKFILE_EXCLUSIVE_LOCK | windows.LOCKFILE_FAIL_IMMEDIATELY
	return errors.Is(windows.LockFileEx(windows.Handle(f.Fd()), flags, 0, 1, 0, new(windows.Overlapped)), windows.ERROR_LOCK_VIOLATION)
}

// unlock does not leave it to Close, after which Windows may take its time.
func unlock(f *os.File) {
	_ = windows.UnlockFileEx(windows.Handle(f.Fd()), 0, 1, 0, new(windows.Overlapped))
}
