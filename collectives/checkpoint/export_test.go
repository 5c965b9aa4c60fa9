package checkpoint

import (
	"bytes"
	"encoding/json"
	"os"
)

// BlockBytes lets small parts have many blocks.
func BlockBytes(n int) Option { return func(s *settings) { s.block = n } }

// A Manifest is for tests to edit.
type Manifest = manifest

// EditManifest rewrites a manifest, with a checksum that is right.
func EditManifest(path string, edit func(*Manifest)) error {
	file, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var m manifest
	if err := json.Unmarshal(file[bytes.IndexByte(file, '\n'):], &m); err != nil {
		return err
	}
	edit(&m)
	if file, err = m.encode(); err != nil {
		return err
	}
	return os.WriteFile(path, file, 0o666)
}
