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

// name returns the name under which the store's server is a cluster's member. A new store gets derive's.
func (s *store) name(derive func() string, log *slog.Logger) (string, error) {
	text, err := io.ReadAll(io.LimitReader(s.file, 4096))
	if err != nil {
		return "", fmt.Errorf("read the server's name: %w", err)
	}
	if name := strings.TrimSpace(string(text)); name != "" {
		return name, nil
	}
	if err := s.setAsideUnnamed(log); err != nil {
		return "", err
	}
	name := derive()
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
	aside := filepath.Join(s.dir, "unnamed-"+time.Now().UTC().Format("20060102T150405"))
	err := os.Mkdir(aside, 0o700)
	if err == nil {
		err = os.Rename(data, filepath.Join(aside, server.JetStreamStoreDir))
	}
	if err != nil {
		return fmt.Errorf("set aside the data of a server whose name is lost: %w", err)
	}
	log.Warn("troupe: the store is that of a cluster's member whose name was not kept, so this server starts empty, and pools' epochs may start again", "old_store", aside)
	return nil
}
