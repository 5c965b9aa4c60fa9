package callsite

import (
	"fmt"
	"runtime"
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
