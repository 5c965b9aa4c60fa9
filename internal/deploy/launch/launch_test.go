package launch

import (
	"cmp"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
)

func TestIDsThatMeanManyProcessesAreRefused(t *testing.T) {
	for _, text := range []string{"", "0", "1", "-1", "-7", "+1", "01", "4294967297", "$$", "7 8"} {
		if id, err := parseID(text); err == nil {
			t.Errorf("%q was read as %d", text, id)
		}
	}
}

func TestNodesThatFailAlikeAreNamedTogether(t *testing.T) {
	order := []int{1, 0, 2}
	for statuses, want := range map[[3]int]string{
		{1, 1, 1}:       "nodes 0-2 exited with status 1",
		{3, 0, 3}:       "nodes 1-2 exited with status 3",
		{2, 1, 1}:       "node 1",
		{0, 0, 1}:       "node 2",
		{137, 137, 1}:   "node 1",
		{255, 255, 255}: "node 1",
	} {
		synctest.Test(t, func(t *testing.T) {
			r := &run{Job: &Job{Nodes: make([]Node, len(order))}, endings: make(chan ending, len(order)), stopping: t.Context()}
			first := 0
			for i, status := range statuses {
				e := ending{node: order[i]}
				if first = cmp.Or(first, status); status != 0 {
					e.err = &ExitError{status, fmt.Sprint("node ", e.node)}
				}
				r.endings <- e
			}
			if got, ok := errors.AsType[*ExitError](r.supervise()); !ok || *got != (ExitError{first, want}) {
				t.Errorf("for statuses %v got %#v, want %q", statuses, got, want)
			}
		})
	}
}
