package main

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/bench/internal/timing"
)

func TestCasesAreThoseOfTheCProgram(t *testing.T) {
	source, err := os.ReadFile("baselines/mpi_bench.c")
	if err != nil {
		t.Fatal(err)
	}
	constants := map[string]int{"MIB": timing.MiB, "WINDOW": timing.Window, "8 * GETS": 8 * timing.Gets}
	value := func(s string) int {
		if n, err := strconv.Atoi(s); err == nil {
			return n
		}
		return constants[s]
	}
	var want []timing.Case
	for _, m := range regexp.MustCompile(`\{"(\w+)", \w+, ([^,]+), (\w+)\}`).FindAllStringSubmatch(string(source), -1) {
		want = append(want, timing.Case{Name: m[1], Bytes: value(m[2]), Operations: value(m[3])})
	}
	if got := timing.Cases(nil); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestSidesTakeTurnsAndAreSummedUp(t *testing.T) {
	var order []string
	scripted := func(name string, outputs ...string) side {
		return side{name: name, target: "win", mpi: name == "peer",
			measure: func(context.Context, *workshop, []string) ([]sample, error) {
				order = append(order, name)
				output := outputs[0]
				outputs = outputs[1:]
				return parseTimes(output)
			}}
	}
	times := func(small, large float64) string { return fmt.Sprintf("a 8 8 %g\nb 8 1048576 %g\n", small, large) }
	t.Setenv("PATH", "")
	l := layout{name: "x", title: "Title", ranks: 8, sides: []side{
		scripted("troupe", times(1, 100), times(1.2, 100), times(0.8, 100)),
		scripted("peer", times(8, 50), times(8, 50), times(8, 50)),
		scripted("broken", "Segmentation fault\n"),
		openMPI("shm", 8, "win"),
	}}
	got := compare(t.Context(), &workshop{built: map[string]error{}}, l, options{turns: 3, timeout: time.Minute}).table(2)

	const want = "### Title (`x`)" + `

| case           |    troupe |      peer | ratio |
| -------------- | --------: | --------: | ----: |
| a 8 B          | 1.00 ±20% | 8.00 ± 0% |  8.00 |
| b 1 MiB        |  100 ± 0% | 50.0 ± 0% | 0.500 |
| geometric mean |           |           |  2.00 |

- Target against peer: win.
- broken: want NAME RANKS BYTES MICROSECONDS, got "Segmentation fault\n"
- mpi-shm: not installed: mpicc.openmpi (Debian: openmpi-bin, libopenmpi-dev)
- Open MPI runs 8 processes on 2 CPUs here and pays for switching between them; its authors advise against that.
`
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	if got, want := strings.Join(order, " "), "troupe peer broken peer troupe troupe peer"; got != want {
		t.Errorf("ran %s, want %s", got, want)
	}
}

func TestSidesMustComputeTheSame(t *testing.T) {
	var r results
	c := &column{times: map[string][]float64{}}
	if err := r.add(c, []sample{{label: "grid", result: "set 5"}, {label: "grid", result: "set 6"}}); err == nil {
		t.Error("two different sets were accepted")
	}
}
