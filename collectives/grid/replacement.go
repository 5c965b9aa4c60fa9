package grid

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/troupe/troupe/internal/rt/fsync"
)

// A replacement is a file that is written under a temporary name, and takes its own once it is whole.
type replacement struct {
	*os.File
	path string
}

// create starts a file for path. One that is there already gives it its permissions, and a symbolic
// link to such a file stays.
func (r *replacement) create(path string) error {
	old, err := os.Stat(path)
	switch {
	case err != nil && (path == "" || !errors.Is(err, fs.ErrNotExist)):
		return err
	case err != nil:
	case !old.Mode().IsRegular():
		return errNotRegular // a rename would replace a device or a pipe
	default:
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return err
		}
	}
	folder, _ := filepath.Split(path)
	r.path = path
	if r.File, err = os.OpenFile(folder+".troupe-"+rand.Text()+".tmp", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666); err != nil || old == nil {
		return err
	}
	return r.Chmod(old.Mode().Perm())
}

func (r *replacement) commit() error {
	err := errors.Join(r.Sync(), r.Close())
	if err == nil {
		err = os.Rename(r.Name(), r.path)
	}
	if err != nil {
		return err
	}
	r.File = nil
	folder, _ := filepath.Split(r.path)
	if err := fsync.Folder(folder + "."); !errors.Is(err, fs.ErrPermission) { // a folder may take files, and not be readable
		return err
	}
	return nil
}

// discard removes the file, if it was created and not committed.
func (r *replacement) discard() {
	if r.File != nil {
		_ = r.Close() // the call has failed already, with an error of its own
		_ = os.Remove(r.Name())
	}
}
