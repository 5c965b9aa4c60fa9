package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/samples/internal/block"
	"github.com/troupe/troupe/topology"
)

// With MIS_TEST_MAIN set, the test binary is the program.
func TestMain(m *testing.M) {
	if os.Getenv("MIS_TEST_MAIN") != "" {
		main()
		return
	}
	goleak.VerifyTestMain(m)
}

// expect runs both methods in every layout, and compares the line and, if given, the set.
func expect(t *testing.T, input block.Input, ranks int, line, set string) {
	t.Helper()
	for name, method := range methods {
		t.Run(fmt.Sprint(name, ranks), func(t *testing.T) {
			out := filepath.Join(t.TempDir(), "set")
			troupetest.Run(t, ranks, func(ctx context.Context, world *topology.Comm) error {
				var stdout strings.Builder
				j := job{input: input, method: method, out: out, stdout: &stdout}
				if err := j.run(ctx, world); err != nil || world.Rank() != 0 {
					return err
				}
				if stdout.String() != line {
					return fmt.Errorf("got %q, want %q", &stdout, line)
				}
				got, err := os.ReadFile(out)
				if err == nil && set != "" && string(got) != set {
					err = fmt.Errorf("got the set %q, want %q", got, set)
				}
				return err
			})
		})
	}
}

func summary(vertices, edges, ranks, rounds, set int) string {
	return fmt.Sprintf("vertices %d edges %d ranks %d rounds %d set %d verified\n", vertices, edges, ranks, rounds, set)
}

func file(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// The figures are PETSc's, from bench/baselines/mis_expected.tsv.
func TestGridGivesWhatPETScGives(t *testing.T) {
	for _, c := range []struct{ ranks, rounds, set int }{
		{1, 1, 4000}, {2, 2, 4000}, {3, 2, 3609}, {8, 2, 3280}, {64, 21, 3959},
	}[:testkit.Size(4, 5)] {
		expect(t, block.Input{Grid: 20}, c.ranks, summary(8000, 22800, c.ranks, c.rounds, c.set), "")
	}
}

// byTheRule follows the rule word for word, one rank after another.
func byTheRule(linked [][]bool, ranks int) (rounds int, state []status) {
	n := len(linked)
	owner := make([]int, n)
	for r := range ranks {
		for v := r * n / ranks; v < (r+1)*n/ranks; v++ {
			owner[v] = r
		}
	}
	state = make([]status, n)
	for ; slices.Contains(state, undecided); rounds++ {
		ghosts := slices.Clone(state)
		for v := range n {
			if state[v] != undecided {
				continue
			}
			lose, wait := false, false
			for u := range n {
				seen := ghosts[u]
				if owner[u] == owner[v] {
					seen = state[u]
				}
				lose = lose || linked[v][u] && seen == selected
				wait = wait || linked[v][u] && seen == undecided && owner[u] > owner[v]
			}
			if lose {
				state[v] = deleted
			} else if !wait {
				state[v] = selected
				for u := range n {
					if linked[v][u] && owner[u] == owner[v] {
						state[u] = deleted
					}
				}
			}
		}
	}
	return rounds, state
}

func TestRandomGraphsFollowTheRule(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for _, c := range []struct{ vertices, ranks int }{{1, 3}, {5, 12}, {40, 7}, {90, 4}} {
		linked := make([][]bool, c.vertices)
		var lines, set strings.Builder
		edges, size := 0, 0
		for v := range linked {
			linked[v] = make([]bool, c.vertices)
			for u := range v {
				if rng.IntN(c.vertices) < 3 {
					linked[v][u], linked[u][v] = true, true
					fmt.Fprintln(&lines, "e", v+1, u+1)
					edges++
				}
			}
		}
		rounds, state := byTheRule(linked, c.ranks)
		for v, s := range state {
			if s == selected {
				fmt.Fprintln(&set, v+1)
				size++
			}
		}
		path := file(t, "random.col", fmt.Sprintf("p edge %d %d\n%s", c.vertices, edges, &lines))
		expect(t, block.Input{File: path}, c.ranks, summary(c.vertices, edges, c.ranks, rounds, size), set.String())
	}
}

func TestGraphWithoutVertices(t *testing.T) {
	expect(t, block.Input{File: file(t, "none.col", "p edge 0 0\n")}, 3, summary(0, 0, 3, 1, 0), "")
}

// Each rank owns one corner of a cube, so every fault lies between ranks.
func TestVerifyFindsFaults(t *testing.T) {
	troupetest.Run(t, 8, func(ctx context.Context, world *topology.Comm) error {
		b, err := block.Grid(2, world.Rank(), world.Size())
		if err != nil {
			return err
		}
		state := make([]status, b.Len())
		ghosts, err := newByForest(ctx, world, b, state)
		if err != nil {
			return err
		}
		for s, fault := range []string{undecided: "not maximal", selected: "not independent", deleted: "not maximal"} {
			state[0] = status(s)
			if err := verify(ctx, b, state, ghosts); err == nil || !strings.Contains(err.Error(), fault) {
				return fmt.Errorf("want %q, got: %w", fault, err)
			}
		}
		return nil
	})
}

func TestCommandLine(t *testing.T) {
	const people = "Source,Target\nAnn,\"Lee, Bo\"\n\"Lee, Bo\",Zoë\n"
	for _, c := range []struct {
		args   []string
		status int
		output string // a regular expression
		set    string // empty if there must be no file
	}{
		{[]string{"-ranks", "1", "-"}, 0, `^vertices 3 edges 2 ranks 1 rounds 1 set 2 verified\n$`, "Ann\nZoë\n"},
		{[]string{"-ranks", "1", "-grid", "2", "-time"}, 0, `verified read_ms \S+ setup_ms \S+ solve_ms \S+\n$`, "0\n3\n5\n6\n"},
		{[]string{file(t, "cut.graph", "3 2\n2\n")}, 1, `cut\.graph:2: the file is cut off`, ""},
		{[]string{"missing.mtx"}, 1, `missing\.mtx`, ""},
		{[]string{"-method", "magic"}, 2, `forest or window`, ""},
	} {
		out := filepath.Join(t.TempDir(), "set")
		cmd := exec.CommandContext(t.Context(), os.Args[0], append([]string{"-out", out}, c.args...)...)
		cmd.Env = append(os.Environ(), "MIS_TEST_MAIN=1", testkit.NoLinger)
		cmd.Stdin = bytes.NewBufferString(people)
		output, err := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != c.status || !regexp.MustCompile(c.output).Match(output) {
			t.Errorf("%q: got %q and %v, want %s and status %d", c.args, output, err, c.output, c.status)
		}
		if set, err := os.ReadFile(out); string(set) != c.set || errors.Is(err, os.ErrNotExist) != (c.set == "") {
			t.Errorf("%q: got the set %q and %v, want %q", c.args, set, err, c.set)
		}
	}
}

func TestOutNeverOverwritesTheInput(t *testing.T) {
	const edges = "1 2\n"
	path := file(t, "graph.txt", edges)
	stdin, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer stdin.Close()
	for _, input := range []string{filepath.Dir(path) + "/./graph.txt", "-"} {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-out", path, input)
		cmd.Env, cmd.Stdin = append(os.Environ(), "MIS_TEST_MAIN=1"), stdin
		output, _ := cmd.CombinedOutput()
		if text, _ := os.ReadFile(path); cmd.ProcessState.ExitCode() != 2 || !bytes.Contains(output, []byte("would overwrite")) || string(text) != edges {
			t.Errorf("%s: got %q, and the file holds %q", input, output, text)
		}
	}
}
