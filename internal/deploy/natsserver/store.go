package natsserver

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// nameFile lies beside JetStream's own folder. It is locked while a server runs, and holds that
// server's name if it has been in a cluster.
const nameFile = "server-name"

// unnamedFolder holds the data of a member whose name was not kept, until a [carrier] is done with it.
const unnamedFolder = "unnamed"

// A store is a folder that outlasts its server.
type store struct {
	dir  string
	file *os.File // nil once closed
}

// openStore takes a folder for one server. Two that shared it would destroy each other's data.
func openStore(dir string) (*store, error) {
	var file *os.File
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		file, err = os.OpenFile(filepath.Join(dir, nameFile), os.O_RDWR|os.O_CREATE, 0o600)
	}
	if err != nil {
		return nil, fmt.Errorf("open the store: %w; set StoreDir (TROUPE_STORE) to a folder that can be written", err)
	}
	if lockedByOther(file) {
		return nil, errors.Join(fmt.Errorf("the store %s is in use by another server: set StoreDir (TROUPE_STORE) to a folder of its own for each", dir), file.Close())
	}
	return &store{dir, file}, nil
}

// close lets go of the folder. It does nothing to a store that is nil or closed.
func (s *store) close() error {
	if s == nil || s.file == nil {
		return nil
	}
	file := s.file
	s.file = nil
	unlock(file)
	return file.Close()
}

// streams returns the folder of each stream. One that is being deleted starts with a dot.
func (s *store) streams() (folders []string) {
	dir := filepath.Join(s.dir, server.JetStreamStoreDir, server.DEFAULT_GLOBAL_ACCOUNT, "streams")
	entries, _ := os.ReadDir(dir) // it comes with the first stream
	for _, e := range entries {
		if e.IsDir() && !strings.HasPrefix(e.Name(), ".") {
			folders = append(folders, filepath.Join(dir, e.Name()))
		}
	}
	return folders
}

// storedName returns "" unless the store is that of a cluster's member.
func (s *store) storedName() (string, error) {
	text, err := io.ReadAll(io.NewSectionReader(s.file, 0, 4096))
	if err != nil {
		return "", fmt.Errorf("read the server's name: %w", err)
	}
	return strings.TrimSpace(string(text)), nil
}

// checkSingle refuses a member's store to a single server. Its writes would pass the cluster's log
// by, and back in the cluster the replica would differ from the others without anyone knowing.
func (s *store) checkSingle() error {
	name, err := s.storedName()
	if name != "" {
		return fmt.Errorf("the store %s is that of a cluster's member: set ClusterListen and Routes (TROUPE_CLUSTER_LISTEN, TROUPE_ROUTES), or set StoreDir (TROUPE_STORE) to another folder", s.dir)
	}
	return err
}

// memberName returns the name under which the store's server is a cluster's member. A new store gets derive's.
func (s *store) memberName(derive func() string, log *slog.Logger) (string, error) {
	name, err := s.storedName()
	if name != "" || err != nil {
		return name, err
	}
	if err := s.setAsideUnnamed(log); err != nil {
		return "", err
	}
	// A cluster deletes the streams that it has not made itself.
	if len(s.streams()) > 0 {
		return "", fmt.Errorf("the store %s holds a single server's data, which a cluster would delete: set StoreDir (TROUPE_STORE) to a new folder", s.dir)
	}
	name = derive()
	if _, err = s.file.WriteAt([]byte(name+"\n"), 0); err == nil {
		err = s.file.Sync()
	}
	if err != nil {
		return "", fmt.Errorf("store the server's name: %w", err)
	}
	return name, nil
}

// setAsideUnnamed moves the data of a cluster's member whose name was not kept. That data lists its
// voters only by hashes of their names, so no server can be one of them, and it would never elect a leader.
func (s *store) setAsideUnnamed(log *slog.Logger) error {
	data := filepath.Join(s.dir, server.JetStreamStoreDir)
	if _, err := os.Stat(filepath.Join(data, server.DEFAULT_SYSTEM_ACCOUNT, "_js_", "_meta_")); err != nil {
		return nil //nolint:nilerr // It is no member's.
	}
	aside, _ := s.unnamed()
	err := os.MkdirAll(aside, 0o700)
	if err == nil {
		err = os.Rename(data, filepath.Join(aside, server.JetStreamStoreDir))
	}
	if err != nil {
		return fmt.Errorf("set aside the data of a server whose name is lost: %w", err)
	}
	log.Info("troupe: the store is that of a cluster's member whose name was not kept; its streams are copied into the cluster once the other members are up", "old_store", aside)
	return nil
}

// unnamed returns the folder of what was set aside, and whether there is one. A nil store has none.
func (s *store) unnamed() (dir string, found bool) {
	if s == nil {
		return "", false
	}
	dir = filepath.Join(s.dir, unnamedFolder)
	_, err := os.Stat(dir)
	return dir, err == nil
}

// retireUnnamed gives that folder a name under which no later start reads it.
func (s *store) retireUnnamed() (kept string, err error) {
	dir, _ := s.unnamed()
	kept = dir + "-" + time.Now().UTC().Format("20060102T150405")
	return kept, os.Rename(dir, kept)
}
