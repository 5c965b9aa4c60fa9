package callsite

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"testing"
)

//go:noinline
func library(s *Stack) { Capture(s) }

func TestCaptureFindsTheCallersLine(t *testing.T) {
	var s Stack
	_, _, line, _ := runtime.Caller(0)
	library(&s)
	if want := fmt.Sprintf("callsite_test.go:%d", line+1); s.String() != want {
		t.Errorf("got %q, want %q", s, want)
	}
}

func TestHereSeesOnlyItsOwnGoroutine(t *testing.T) {
	if _, found := Here("testing.tRunner"); !found {
		t.Error("the test's runner is not among the callers")
	}
	found := make(chan bool)
	go func() {
		_, ok := Here("testing.tRunner")
		found <- ok
	}()
	if <-found {
		t.Error("a new goroutine has its parent's callers")
	}
}

func TestTroupesOwnFramesAreNotTheUsers(t *testing.T) {
	info, _ := debug.ReadBuildInfo()
	for function, want := range map[string]bool{
		info.Main.Path + "/topology.Run":           false,
		info.Main.Path + "/internal/mpi/comm.Send": false,
		info.Main.Path + "/samples/mis.solve":      true,
		info.Main.Path + "-contrib/solver.Step":    true,
		"main.main":                                true,
	} {
		if got := isUsers(runtime.Frame{Function: function, File: "x.go"}); got != want {
			t.Errorf("%s is the user's: %v, want %v", function, got, want)
		}
	}
}
