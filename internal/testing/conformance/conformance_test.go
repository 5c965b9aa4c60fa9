package conformance

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/internal/testing/testkit"
)

func TestBuiltInCasesAreComplete(t *testing.T) {
	if os.Getenv("TROUPE_CASES") != "" {
		t.Skip("TROUPE_CASES replaces them")
	}
	ids := map[string]bool{}
	var passed atomic.Int64
	for _, name := range []string{"split", "cart", "collectives", "window", "starforest"} {
		cases := Load[Header](t, name+".jsonl")
		for _, c := range cases {
			ids[c.ID] = true
		}
		t.Run(name, func(t *testing.T) { // returns after the parallel subtests
			BySize(t, cases, func(t *testing.T, size int, cases []Header) {
				for _, c := range cases {
					if passed.Add(1); c.Size != size {
						t.Errorf("%s is among the cases for %d ranks", c.ID, size)
					}
				}
			})
		})
	}
	if want := testkit.UnderRace(663/5, 663); len(ids) != 663 || int(passed.Load()) < want {
		t.Errorf("found %d cases and passed on %d, want 663 and %d", len(ids), passed.Load(), want)
	}
}

func TestAnotherFolderReplacesThem(t *testing.T) {
	dir := t.TempDir()
	text := "\ufeff" + `{"id":"a","kind":"split","size":2}` + "\r\n\r\n" + `{"ID":"b","Kind":"create","Size":1}`
	if err := os.WriteFile(filepath.Join(dir, "split.jsonl"), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("TROUPE_CASES", dir)
	if got := Load[Header](t, "split.jsonl"); !slices.Equal(got, []Header{{"a", "split", 2}, {"b", "create", 1}}) {
		t.Errorf("got %v", got)
	}
}

func TestBadFilesAreRefused(t *testing.T) {
	for text, want := range map[string]string{"\n{": "line 2", "{}": "a kind and a size", "\n": "no cases"} {
		if _, err := parse[Header]([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
