//go:build !nolinkname

package rankctx

import (
	"context"
	"reflect"
	"runtime/pprof"
	"testing"
	"unsafe"
)

// TestRuntimeCanary fails if a Go release changes what linkname.go assumes.
func TestRuntimeCanary(t *testing.T) {
	if goroutineLabels() != nil {
		t.Fatal("a goroutine without labels has a label pointer")
	}
	text := string([]byte("42"))
	pprof.Do(t.Context(), pprof.Labels(rankLabel, text), func(ctx context.Context) {
		labels := goroutineLabels()
		if labels != reflect.ValueOf(ctx.Value(labelKey)).UnsafePointer() {
			t.Fatal("the goroutine's labels are not the pointer that its context holds")
		}
		inherited := make(chan unsafe.Pointer)
		go func() { inherited <- goroutineLabels() }()
		if <-inherited != labels {
			t.Error("a new goroutine does not inherit the label pointer")
		}
		pprof.Do(ctx, pprof.Labels("other", "label"), func(context.Context) {
			if rankText(goroutineLabels()) != unsafe.StringData(text) {
				t.Error("derived labels hold a copy of a label's text")
			}
		})
	})
}

func TestRunRestoresLabelsAfterPanic(t *testing.T) {
	s := New("g", 3, 4)
	defer s.Close()
	pprof.Do(t.Context(), pprof.Labels("user", "label"), func(ctx context.Context) {
		before := goroutineLabels()
		defer func() {
			if recover() != s || goroutineLabels() != before {
				t.Error("f did not run in the seat, or the labels were not restored")
			}
		}()
		s.Run(ctx, func(context.Context) { panic(Current()) })
	})
}

func TestSwitchingSeatsDoesNotAllocate(t *testing.T) {
	s := New("g", 3, 4)
	defer s.Close()
	if n := testing.AllocsPerRun(100, func() { s.Take(); Current(); Leave() }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkCurrent(b *testing.B) {
	s := New("g", 3, 4)
	defer s.Close()
	s.Take()
	for b.Loop() {
		Current()
	}
}
