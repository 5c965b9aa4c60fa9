package fault

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/encoding/wire"
)

func travel(t *testing.T, err error) error {
	t.Helper()
	r := wire.Read(Append(nil, err))
	got := Read(&r)
	if r.Err() != nil || r.Len() > 0 {
		t.Fatalf("reading %v: %v, with %d bytes left", err, r.Err(), r.Len())
	}
	return got
}

func tangle() error {
	inner := fmt.Errorf("reading: %w", errors.Join(io.EOF, &PanicError{"boom", "stack", "a.go:7"}))
	return Also(fmt.Errorf("job: %w", &RankError{3, "b", inner}), nil, context.Canceled, &FailedError{[]int{3, 4}})
}

func TestErrorsKeepTextIdentityAndTypes(t *testing.T) {
	err := tangle()
	for hop := range 3 {
		if got, want := err.Error(), "job: rank 3 on b: reading: EOF\npanic: boom (a.go:7)"; got != want {
			t.Errorf("hop %d: text is %q", hop, got)
		}
		if !errors.Is(err, io.EOF) || !errors.Is(err, context.Canceled) || errors.Is(err, io.ErrShortWrite) {
			t.Errorf("hop %d: errors.Is is wrong", hop)
		}
		if e, ok := errors.AsType[*RankError](err); !ok || e.Rank != 3 || e.Node != "b" || !errors.Is(e, io.EOF) || errors.Is(e, context.Canceled) {
			t.Errorf("hop %d: RankError is %v", hop, e)
		}
		if e, ok := errors.AsType[*PanicError](err); !ok || *e != (PanicError{"boom", "stack", "a.go:7"}) {
			t.Errorf("hop %d: PanicError is %v", hop, e)
		}
		if e, ok := errors.AsType[*FailedError](err); !ok || !slices.Equal(e.Ranks, []int{3, 4}) {
			t.Errorf("hop %d: FailedError is %v", hop, e)
		}
		err = travel(t, err)
	}
}

func TestOwnTypesAndNilArriveAsThemselves(t *testing.T) {
	for _, err := range []error{nil, &PanicError{"v", "s", "l"}, &FailedError{}, &RankError{Rank: -1}, Also(nil, io.EOF)} {
		if got := travel(t, err); !reflect.DeepEqual(got, err) {
			t.Errorf("sent %#v, got %#v", err, got)
		}
	}
}

func TestMatchesByIsMethodSurvive(t *testing.T) {
	_, err := os.Stat(filepath.Join(t.TempDir(), "missing"))
	if got := travel(t, err); !errors.Is(got, fs.ErrNotExist) || errors.Is(got, fs.ErrExist) {
		t.Errorf("errors.Is is wrong about %v", got)
	}
}

func TestNumberedErrorsMatchInAnyWording(t *testing.T) {
	stopped := Stopped.New("actor stopped")
	err := fmt.Errorf("ask: %w", Moved.Wrap(stopped, "it is moving"))
	for hop := range 3 {
		err = travel(t, err)
		if got := err.Error(); got != "ask: actor stopped: it is moving" {
			t.Errorf("hop %d: text is %q", hop, got)
		}
		for target, want := range map[error]bool{
			Stopped.New("reworded"): true, Moved.New("reworded"): true, errors.New("actor stopped"): true,
			Full.New("mailbox full"): false, errors.New("reworded"): false,
		} {
			if errors.Is(err, target) != want {
				t.Errorf("hop %d: errors.Is is wrong about %d, %q", hop, NumberOf(target), target)
			}
		}
	}
	if errors.Is(travel(t, stopped), Moved.Wrap(stopped, "it is moving")) {
		t.Error("an error matches a special case of itself")
	}
	if !errors.Is(Text("actor stopped"), stopped) {
		t.Error("an error that came as text does not match")
	}
}

type loop struct{}

func (loop) Error() string     { return "loop" }
func (l loop) Unwrap() []error { return []error{l, l} }

func TestOddErrorsTravel(t *testing.T) {
	deep := io.EOF
	for rank := range 3 * maxDepth {
		deep = &RankError{Rank: rank, Err: deep}
	}
	for _, err := range []error{deep, loop{}, (*RankError)(nil), (*fs.PathError)(nil)} {
		if got := travel(t, err); got.Error() != fmt.Sprint(err) {
			t.Errorf("sent %q, got %q", err, got)
		}
	}
	if !errors.Is(travel(t, deep), io.EOF) {
		t.Error("the innermost error was lost")
	}
}

func TestRecoveredHasTheStackOfThePanic(t *testing.T) {
	defer func() {
		if e := Recovered(recover()); e.Value != "42" || !strings.Contains(e.Stack, t.Name()) {
			t.Errorf("got %#v", e)
		}
	}()
	panic(42)
}

func TestRecoveredNamesTheUsersLine(t *testing.T) {
	var line int
	here := func() int {
		_, _, line, _ = runtime.Caller(1)
		return -1
	}
	for name, f := range map[string]func(){
		"by the program":          func() { panic(here()) },
		"by the runtime":          func() { _ = t.Name()[here()] },
		"by the standard library": func() { _ = strings.Repeat("a", here()) },
	} {
		func() {
			defer func() {
				if e := Recovered(recover()); !strings.HasSuffix(e.Error(), fmt.Sprintf(" (fault_test.go:%d)", line)) {
					t.Errorf("%s, on line %d: got %v", name, line, e)
				}
			}()
			f()
		}()
	}
}

func TestRanks(t *testing.T) {
	var scattered []int
	for i := range 1000 {
		scattered = append(scattered, 2*i)
	}
	for want, ranks := range map[string][]int{
		"no ranks": nil, "rank 3": {3}, "ranks 0-2, 4, 6-7": {0, 1, 2, 4, 6, 7},
		"ranks 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30 and 984 more": scattered,
	} {
		if got := Ranks(ranks); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(Append(nil, tangle()))
	f.Add(slices.Repeat([]byte{isRank, 0, 0}, 1000))
	f.Add([]byte{isFailed, 0xff, 0xff, 0xff, 0xff, 0x0f})
	f.Fuzz(func(t *testing.T, data []byte) {
		r := wire.Read(data)
		if err := Read(&r); r.Err() == nil && err != nil && travel(t, err).Error() != err.Error() {
			t.Errorf("%q changed on its next hop", err)
		}
	})
}

func TestCount(t *testing.T) {
	if got := []string{Count(0, "rank"), Count(1, "rank"), Count(2, "rank")}; !slices.Equal(got, []string{"0 ranks", "1 rank", "2 ranks"}) {
		t.Errorf("got %q", got)
	}
}
