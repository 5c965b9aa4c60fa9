package main

import (
	"context"
	"fmt"
	"io"
	"math"
	"math/big"
	"regexp"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/topology"
)

// Even class S takes seconds under the race detector, so the tests add a tiny one, T. Where it differs
// from S, its results are not NASA's: they come from a serial program in NumPy.
func TestMain(m *testing.M) {
	e, f := epClasses["S"], ftClasses["S"]
	e.pairs, e.accepted, e.sumX, e.sumY = 1<<14, 12799, 125.543392615981, 133.362546833950
	f.nx, f.ny, f.nz, f.checksums = 16, 16, 16, []complex128{499.25457534614 + 515.86840646031i, 499.30896544851 + 515.60247585643i}
	epClasses["T"], ftClasses["T"] = e, f
	cgClasses["T"] = cgClass{n: 150, nonzeros: 4, iterations: 2, shift: 10, zeta: 3.3495604321750}
	mgClasses["T"], isClasses["T"] = mgClasses["S"], isClasses["S"]
	classes = append(classes, "T")
	goleak.VerifyTestMain(m)
}

// small is the class of the tests that run many times.
var small = []string{"T", "S"}[testkit.Size(0, 1)]

// verifies wants a line for each kernel, which it prints only if its result is NASA's.
func verifies(class string, names ...string) jobtest.Body {
	return func(ctx context.Context, world *topology.Comm) error {
		var stdout strings.Builder
		j, err := newJob(class, names, &stdout)
		if err != nil {
			return err
		}
		if err := j.run(ctx, world); err != nil || world.Rank() != 0 {
			return err
		}
		line := fmt.Sprintf(` class %s ranks %d seconds [\d.]+ troupe [\d.]+ \(\d+%%\) .* verified\n`, class, world.Size())
		if !regexp.MustCompile("^" + strings.Join(names, line) + line + "$").MatchString(stdout.String()) {
			return fmt.Errorf("got %q", &stdout)
		}
		return nil
	}
}

func TestEveryLayout(t *testing.T) {
	troupetest.Run(t, 4, verifies(small, order...))
}

// With 37 ranks, some have no cells even on the finest level of mg, and with 70 none of ft.
func TestAnyNumberOfRanks(t *testing.T) {
	for _, ranks := range []int{1, 7, 18, 37, 70}[:testkit.Size(2, 5)] {
		jobtest.MustRun(t, make([]int, ranks), verifies(small, "cg", "mg", "ft", "is"))
	}
}

func TestNASAsResults(t *testing.T) {
	if testkit.Race {
		t.Skip("slow with -race, and class T runs the same code")
	}
	jobtest.MustRun(t, []int{0, 0, 1}, verifies([]string{"S", "W"}[testkit.Full(0, 1)], order...))
}

func TestGeneratorAgainstBigIntegers(t *testing.T) {
	for _, n := range []int{0, 1, 2, 1000, math.MaxInt32} {
		want := new(big.Int).Exp(big.NewInt(5), big.NewInt(13*(int64(n)+1)), big.NewInt(1<<46))
		want.Mul(want, big.NewInt(int64(seedE))).Mod(want, big.NewInt(1<<46))
		if x := seedE.after(n); x.next() != float64(want.Int64())/(1<<46) {
			t.Errorf("number %d is %d, want %d", n+1, x, want)
		}
	}
}

func TestWrongResultsAndArgumentsAreRefused(t *testing.T) {
	_, class := newJob("C", nil, io.Discard)
	_, name := newJob("a", []string{"CG", "-ranks"}, io.Discard)
	for want, err := range map[string]error{
		`not "C"`:         class,
		`called "-ranks"`: name,
		"NASA's is 2.0":   verify("zeta", 2.0000001, 2, 1e-8),
		"zeta is NaN":     verify("zeta", math.NaN(), 2, 1e-8),
	} {
		if err := testkit.WantError(err, nil, want); err != nil {
			t.Error(err)
		}
	}
}
