// Package fsync syncs folders to disk. It imports nothing of troupe's.
package fsync

import (
	"errors"
	"os"
	"runtime"
	"syscall"
)

// Folder makes the names in a folder outlast a power cut, where the system has a way to.
func Folder(path string) error {
	if runtime.GOOS == "windows" { // which cannot open a folder for that
		return nil
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	// Some network file systems have no way to sync a folder.
	if err := dir.Sync(); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}
