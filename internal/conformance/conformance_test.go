package conformance

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestBuiltInCasesAreComplete(t *testing.T) {
	t.Setenv("TROUPE_CASES", "")
	ids := map[string]bool{}
	for _, name := range []string{"split", "cart", "collectives", "window", "starforest"} {
		BySize(t, Load[Header](t, name+".jsonl"), func(t *testing.T, size int, cases []Header) {
			for _, c := range cases {
				if ids[c.ID] = true; c.Size != size {
					t.Errorf("%s is among the cases for %d ranks", c.ID, size)
				}
			}
		})
	}
	if len(ids) != 663 {
		t.Errorf("found %d cases, want 663", len(ids))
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
