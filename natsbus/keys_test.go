package natsbus_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/natsbus"
)

func TestKeysAreListedByPrefix(t *testing.T) {
	a := start(t, natstest.Server(t, natstest.JetStream(t)), natsbus.Config{})
	longest := strings.Repeat("/", 170)
	for _, key := range []string{"a/2", "a/1 =%é", "a", "b/1", "", longest, longest + "/"} {
		must(a.CompareAndSwap(t.Context(), key, 0, nil))
	}
	for prefix, want := range map[string][]string{"a/": {"a/1 =%é", "a/2"}, "c": nil, "": {longest, "a", "a/1 =%é", "a/2", "b/1"}} {
		if got := must(a.Keys(t.Context(), prefix)); !slices.Equal(got, want) {
			t.Errorf("with %q: got %q, want %q", prefix, got, want)
		}
	}
}
