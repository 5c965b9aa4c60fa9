package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/rt/fsync"
)

// A folder is the path that a node has given to Open. Each checkpoint has a subfolder there.
type folder string

// A name tells a checkpoint from all others. Its ID is that of the Store that has saved it.
type name struct {
	Number int64
	ID     string
}

func newID() string { return fmt.Sprintf("%016x", rand.Uint64()) }

func (n name) String() string { return fmt.Sprintf("checkpoint-%08d-%s", n.Number, n.ID) }

func (n name) compare(other name) int {
	return cmp.Or(cmp.Compare(n.Number, other.Number), strings.Compare(n.ID, other.ID))
}

// The files of a checkpoint, other than its data.
const (
	manifestFile = "manifest"
	draftFile    = "manifest.tmp"
	completeFile = "complete" // empty. It shows that there has been a manifest.
)

// A replica is one of the copies of a node's data file.
type replica struct{ File, Copy int }

func (r replica) String() string { return fmt.Sprintf("data-%d-%d", r.File, r.Copy) }

// All that troupe writes in a folder, and so all that it may remove, matches one of these.
var (
	checkpointPattern = regexp.MustCompile(`^checkpoint-(\d{8}|[1-9]\d{8,17})-([0-9a-f]{16})$`)
	replicaPattern    = regexp.MustCompile(`^data-(0|[1-9]\d{0,8})-(0|[1-9]\d{0,8})$`)
	probePattern      = regexp.MustCompile(`^checkpoint-probe-([0-9a-f]{16})-(\d{1,9})$`)
)

func (f folder) path(n name, file string) string { return filepath.Join(string(f), n.String(), file) }

// An entry is a checkpoint that was at least begun.
type entry struct {
	Name      name
	Committed bool // it has a manifest, or has had one
}

// list returns the checkpoints in the folder.
func (f folder) list() (entries []entry, err error) {
	all, err := os.ReadDir(string(f))
	for _, e := range all {
		if m := checkpointPattern.FindStringSubmatch(e.Name()); m != nil {
			number, _ := strconv.ParseInt(m[1], 10, 64) // the pattern admits no other text
			n := name{number, m[2]}
			entries = append(entries, entry{n, f.mayHave(n, manifestFile) || f.mayHave(n, completeFile)})
		}
	}
	return entries, unlessMissing(err)
}

// mayHave is true also for a file that cannot be looked at, whose checkpoint is then found to be damaged.
func (f folder) mayHave(n name, file string) bool {
	_, err := os.Lstat(f.path(n, file))
	return !errors.Is(err, fs.ErrNotExist)
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// A sizedReplica is a data file that a folder has.
type sizedReplica struct {
	Replica replica
	Size    int64
}

// replicas lists a checkpoint's data files, as far as they can be looked at.
func (f folder) replicas(n name) (found []sizedReplica) {
	all, _ := os.ReadDir(f.path(n, ""))
	for _, e := range all {
		m := replicaPattern.FindStringSubmatch(e.Name())
		if info, err := os.Stat(f.path(n, e.Name())); m != nil && err == nil && info.Mode().IsRegular() {
			file, _ := strconv.Atoi(m[1]) // the pattern admits no other text
			number, _ := strconv.Atoi(m[2])
			found = append(found, sizedReplica{replica{file, number}, info.Size()})
		}
	}
	return found
}

// readManifest returns the JSON of a checkpoint's manifest, which it has checked.
func (f folder) readManifest(n name) (body []byte, err error) {
	path := f.path(n, manifestFile)
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var m *manifest
	if body, err = readManifest(file, info.Size()); err == nil {
		m, err = parseManifest(body)
	}
	if err == nil && m.Name != n.String() {
		err = fmt.Errorf("it is the manifest of %.60q", m.Name)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return body, nil
}

// write makes a file of a checkpoint from what fill writes, and syncs it and its name.
func (f folder) write(n name, file string, fill func(*os.File) error) error {
	out, err := os.OpenFile(f.path(n, file), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	if err = fill(out); err == nil {
		err = out.Sync()
	}
	if err = cmp.Or(err, out.Close()); err != nil {
		return err
	}
	return fsync.Folder(f.path(n, ""))
}

// commit gives a checkpoint its manifest, all at once.
func (f folder) commit(n name, m *manifest) error {
	data, err := m.encode()
	if err != nil {
		return err
	}
	err = f.write(n, draftFile, func(out *os.File) error {
		_, err := out.Write(data)
		return err
	})
	if err == nil {
		err = os.Rename(f.path(n, draftFile), f.path(n, manifestFile))
	}
	if err != nil {
		return err
	}
	return fsync.Folder(f.path(n, ""))
}

func (f folder) markComplete(n name) error {
	return os.WriteFile(f.path(n, completeFile), nil, 0o666)
}

// remove removes troupe's files from a checkpoint, and its subfolder if that is then empty. The data
// goes last, so what a kill leaves counts as unfinished. A link to a checkpoint is the user's, and stays.
func (f folder) remove(n name) error {
	dir := f.path(n, "")
	if info, err := os.Lstat(dir); err != nil || !info.IsDir() {
		return unlessMissing(err)
	}
	files := []string{completeFile, manifestFile, draftFile}
	all, err := os.ReadDir(dir)
	for _, e := range all {
		if replicaPattern.MatchString(e.Name()) {
			files = append(files, e.Name())
		}
	}
	for _, file := range files {
		if err = unlessMissing(err); err != nil {
			return err
		}
		err = os.Remove(f.path(n, file))
	}
	_ = os.Remove(dir) // it stays if the user has a file there
	return unlessMissing(err)
}

// removeUnfinished removes a checkpoint that has no manifest. Its job may still run, so it first renames the
// subfolder, after which no commit succeeds.
func (f folder) removeUnfinished(n name) error {
	if info, err := os.Lstat(f.path(n, "")); err != nil || !info.IsDir() {
		return unlessMissing(err)
	}
	moved := name{n.Number, newID()}
	if err := os.Rename(f.path(n, ""), f.path(moved, "")); err != nil {
		return err
	}
	if f.mayHave(moved, manifestFile) {
		return os.Rename(f.path(moved, ""), f.path(n, ""))
	}
	return f.remove(moved)
}

// makeFolder is MkdirAll for a folder that must outlast a power cut.
func makeFolder(path string) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil
	}
	parent := filepath.Dir(path)
	if parent != path {
		if err := makeFolder(parent); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(path, 0o777); err != nil { // another node may have been first
		return err
	}
	return fsync.Folder(parent)
}

// probe returns the path of an empty file by which a node shows the others that this folder is its own too.
func (f folder) probe(id string, node int) string {
	return filepath.Join(string(f), fmt.Sprintf("checkpoint-probe-%s-%d", id, node))
}

// firstProber returns the lowest node whose probe is in the folder, or else self.
func (f folder) firstProber(id string, self int) (int, error) {
	all, err := os.ReadDir(string(f))
	for _, e := range all {
		if m := probePattern.FindStringSubmatch(e.Name()); m != nil && m[1] == id {
			node, _ := strconv.Atoi(m[2]) // the pattern admits no other text
			self = min(self, node)
		}
	}
	return self, err
}

// removeOldProbes removes what jobs have left that were killed in Open.
func (f folder) removeOldProbes() {
	all, _ := os.ReadDir(string(f))
	for _, e := range all {
		if !probePattern.MatchString(e.Name()) {
			continue
		}
		if info, err := e.Info(); err == nil && time.Since(info.ModTime()) > time.Hour {
			_ = os.Remove(filepath.Join(string(f), e.Name())) // it takes no room
		}
	}
}
