package checkpoint

import (
	"fmt"
	"testing"
)

func TestCopiesGoToOtherHostsEvenly(t *testing.T) {
	for want, sites := range map[string][]site{
		"[[0 2] [1 3] [2 4] [3 5] [4 0] [5 1]]": {{"a", 0}, {"a", 1}, {"b", 2}, {"b", 3}, {"c", 4}, {"c", 5}},
		"[[0 2] [1 3] [2 0] [3 1]]":             {{"a", 0}, {"a", 0}, {"b", 2}, {"b", 2}},
		"[[0 2] [1 2] [2 1]]":                   {{"a", 0}, {"b", 0}, {"a", 2}},
		"[[0]]":                                 {{"a", 0}},
	} {
		if got := fmt.Sprint(chooseWriters(sites, 2)); got != want {
			t.Errorf("%v: got %s, want %s", sites, got, want)
		}
	}
}
