// Package conformance gives tests the results that Open MPI and PETSc computed. The README in
// the folder cases describes them.
package conformance

import (
	"bytes"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/troupe/troupe/internal/testing/testkit"
)

//go:embed cases/*.jsonl
var builtIn embed.FS

// A Header has the fields of every case. A test embeds it in a struct with the rest.
type Header struct {
	ID   string
	Kind string
	Size int // the number of ranks
}

func (h Header) header() Header { return h }

// A Case is a struct that embeds Header.
type Case interface{ header() Header }

// Load returns the cases in a file such as "split.jsonl". If TROUPE_CASES names a folder, the file
// is read from there, and the test is skipped if that folder holds only other case files.
func Load[C Case](t testing.TB, file string) []C {
	t.Helper()
	data, err := builtIn.ReadFile("cases/" + file)
	if dir := os.Getenv("TROUPE_CASES"); dir != "" {
		data, err = os.ReadFile(filepath.Join(dir, file))
		if others, _ := fs.Glob(os.DirFS(dir), "*.jsonl"); errors.Is(err, fs.ErrNotExist) && len(others) > 0 {
			t.Skipf("TROUPE_CASES has no %s", file)
		}
	}
	if err != nil {
		t.Fatalf("%v; TROUPE_CASES must be the absolute path of a folder of case files", err)
	}
	cases, err := parse[C](data)
	if err != nil {
		t.Fatalf("%s: %v", file, err)
	}
	return cases
}

func parse[C Case](data []byte) (cases []C, err error) {
	for i, line := range bytes.Split(bytes.TrimPrefix(data, []byte("\ufeff")), []byte("\n")) {
		if len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		var c C
		if err := json.Unmarshal(line, &c); err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		if h := c.header(); h.Kind == "" || h.Size < 1 {
			return nil, fmt.Errorf("line %d: a case needs a kind and a size", i+1)
		}
		cases = append(cases, c)
	}
	if len(cases) == 0 {
		return nil, errors.New("no cases")
	}
	return cases, nil
}

// BySize calls f in a parallel subtest for each number of ranks, so that one job can run all its cases.
// Under the race detector it passes on only every fifth built-in case of each kind.
func BySize[C Case](t *testing.T, cases []C, f func(t *testing.T, size int, cases []C)) {
	t.Helper()
	groups := map[int][]C{}
	seen, every := map[string]int{}, 1
	if testkit.Race && os.Getenv("TROUPE_CASES") == "" {
		every = 5
	}
	for _, c := range cases {
		h := c.header()
		if seen[h.Kind]%every == 0 {
			groups[h.Size] = append(groups[h.Size], c)
		}
		seen[h.Kind]++
	}
	for _, size := range slices.Sorted(maps.Keys(groups)) {
		t.Run(fmt.Sprint(size, "ranks"), func(t *testing.T) {
			t.Parallel()
			f(t, size, groups[size])
		})
	}
}
