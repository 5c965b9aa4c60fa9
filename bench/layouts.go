package main

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/bench/internal/timing"
)

// A layout is one arrangement of ranks and processes, with the cases that count in it.
type layout struct {
	name, title string
	ranks       int
	cases       []string
	sides       []side // troupe first
}

// A side is troupe, or a peer.
type side struct {
	name    string
	target  string   // troupe's aim against this peer
	needs   []string // programs to build
	mpi     bool     // runs a process for each rank
	measure func(ctx context.Context, shop *workshop, cases []string) ([]sample, error)
}

// A sample is one case's time in one run.
type sample struct {
	label        string
	microseconds float64
	name         string // of the case, without its size
	bytes        int
	result       string // what was computed, if all sides must agree on it
}

func layouts(mdual string) []layout {
	var all []string
	for _, c := range timing.Cases(nil) {
		all = append(all, c.Name)
	}
	all = slices.Compact(all)
	// With more than two ranks, a point-to-point case would only time the others' waiting.
	collective := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return name == "pingpong" || name == "stream" })
	// Open MPI sends each read of getfence by itself, and that one case would lift the mean.
	withoutFence := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return name == "getfence" })
	const asFastAsTCP = "geometric mean at least 1; no case below 0.8"
	graphs := []string{"mdual", "grid"}
	var sizes []string
	for _, name := range []string{"pingpong", "allreduce"} {
		for _, bytes := range []int{8, 512, 8 << 10, 128 << 10, timing.MiB} {
			sizes = append(sizes, fmt.Sprint(name, ":", bytes))
		}
	}

	return append([]layout{
		{"1x2", "One process, 2 ranks", 2, all, []side{
			troupe(1, 2),
			openMPI("shm", 2, "geometric mean above 1; no case below 0.8; getfence at least 1"),
		}},
		{"1x8", "One process, 8 ranks", 8, collective, []side{
			troupe(1, 8),
			openMPI("shm", 8, "geometric mean at least 8; every case above 1; allreduce 8 B at least 10"),
			printer("copy", "at least 0.5", []string{"floors"}, "floors", "-copy", "8"),
		}},
		{"1x64", "One process, 64 ranks", 64, collective, []side{
			troupe(1, 64),
			openMPI("shm", 64, "geometric mean at least 20; every case above 1; allreduce 8 B at least 10"),
		}},
		{"2x2", "Two processes, 2 ranks", 2, withoutFence, []side{troupe(2, 2), openMPI("tcp", 2, asFastAsTCP)}},
		{"2x2p1", "Two processes with GOMAXPROCS=1, 2 ranks", 2, withoutFence, []side{
			troupe(2, 2, "-env", "GOMAXPROCS=1"),
			openMPI("tcp", 2, "as in 2x2"),
		}},
		{"2x2fence", "Two processes, 2 ranks, windows", 2, []string{"getfence"}, []side{troupe(2, 2), openMPI("tcp", 2, "at least 20")}},
		{"2x2veth", "Two network namespaces, 2 ranks", 2, withoutFence, overVeth("plain", asFastAsTCP)},
		{"2x2tls", "Two network namespaces, 2 ranks, with TLS for troupe alone", 2, withoutFence, overVeth("tls", "none")},
		{"2x2nats", "Two processes, 2 ranks, through NATS", 2, all, []side{
			troupe(2, 2, "-direct=false"),
			printer("nats", "no case below 0.87; stream at least 1", []string{"troupe", "floors"}, "troupe", "run", "-nodes", "2", "floors"),
			openMPI("tcp", 2, "none"),
		}},
		{"2x64", "Two processes, 64 ranks", 64, collective, []side{
			troupe(2, 64),
			openMPI("shm", 64, "geometric mean at least 8"),
			openMPI("tcp", 64, "geometric mean at least 15"),
		}},
		{"sizes", "One process, 2 ranks, by message size", 2, sizes, []side{troupe(1, 2), openMPI("shm", 2, "none")}},
		{"mis2", "Maximal independent set, solving only, 2 ranks", 2, graphs, misSides(2, mdual, "every case at least 1")},
		{"mis64", "Maximal independent set, solving only, 64 ranks", 64, graphs, misSides(64, mdual, "every case at least 3")},
		{"actors", "Actors", 1,
			[]string{"tell", "tell8", "ask", "spawn", "remote-tell", "remote-ask", "brokered-tell", "brokered-ask", "prepared-tell", "nats-tell", "nats-prepared-tell", "nats-ask"},
			actorSides("tell and tell8 at least 2; ask at least 10; spawn at least 1; remote and brokered cases at least 2.5")},
		{"idle", "An idle actor among a million, in bytes", 1, []string{"idle"}, actorSides("above 1")},
	}, gridLayouts()...)
}

// troupe runs the cases, in several processes under "troupe run" with those flags.
func troupe(nodes, ranks int, flags ...string) side {
	command := []string{"ranks", "-ranks", strconv.Itoa(ranks)}
	if nodes == 1 {
		return printer("troupe", "", []string{"ranks"}, command...)
	}
	return printer("troupe", "", []string{"troupe", "ranks"}, slices.Concat([]string{"troupe", "run", "-nodes", strconv.Itoa(nodes)}, flags, command)...)
}

// overVeth returns the sides of a layout in two network namespaces.
func overVeth(way, target string) []side {
	return []side{
		printer("troupe", "", []string{namespaces, "troupe", "ranks"}, "./veth.sh", way, "troupe", "ranks", "-ranks", "2"),
		printer("mpi-tcp", target, []string{namespaces, "mpi_bench"}, "./veth.sh", "mpi", "mpi_bench"),
	}
}

func openMPI(transport string, ranks int, target string) side {
	s := printer("mpi-"+transport, target, []string{"mpi_bench"}, launch, transport, strconv.Itoa(ranks), "mpi_bench")
	s.mpi = true
	return s
}

// printer is a side whose command takes the cases' names and prints NAME RANKS BYTES MICROSECONDS.
func printer(name, target string, needs []string, command ...string) side {
	return side{name: name, target: target, needs: needs,
		measure: func(ctx context.Context, shop *workshop, cases []string) ([]sample, error) {
			output, err := shop.run(ctx, slices.Concat(command, cases))
			if err != nil {
				return nil, err
			}
			return parseTimes(output)
		}}
}

func parseTimes(output string) ([]sample, error) {
	var samples []sample
	for line := range strings.Lines(output) {
		var s sample
		var ranks, bytes int
		if _, err := fmt.Sscan(line, &s.label, &ranks, &bytes, &s.microseconds); err != nil || s.microseconds <= 0 {
			return nil, fmt.Errorf("want NAME RANKS BYTES MICROSECONDS, got %q", line)
		}
		s.name, s.bytes = s.label, bytes
		switch {
		case bytes == 0:
		case bytes%timing.MiB == 0:
			s.label += fmt.Sprintf(" %d MiB", bytes/timing.MiB)
		default:
			s.label += fmt.Sprintf(" %d B", bytes)
		}
		samples = append(samples, s)
	}
	return samples, nil
}

func actorSides(target string) []side {
	return []side{
		printer("troupe", "", []string{"actors"}, "actors", "-side=troupe"),
		printer("protoactor", target, []string{"actors"}, "actors", "-side=protoactor"),
	}
}

func misSides(ranks int, mdual, target string) []side {
	n := strconv.Itoa(ranks)
	return []side{
		{name: "troupe", needs: []string{"mis"}, measure: solver([]string{"mis", "-time", "-ranks", n}, mdual)},
		{name: "petsc", target: target, needs: []string{"petsc_mis"}, mpi: true,
			measure: solver([]string{launch, "shm", n, "petsc_mis"}, mdual, "-metis")},
	}
}

var solved = regexp.MustCompile(`(vertices .* set \d+) .*solve_ms ([\d.]+)`)

// solver measures a program that finds an independent set. fileFlag precedes the name of a file.
func solver(command []string, mdual string, fileFlag ...string) func(context.Context, *workshop, []string) ([]sample, error) {
	return func(ctx context.Context, shop *workshop, cases []string) ([]sample, error) {
		var samples []sample
		for _, name := range cases {
			label, input := "grid 100", []string{"-grid", "100"}
			if name == "mdual" {
				if _, err := os.Stat(mdual); err != nil {
					return nil, fmt.Errorf("%w: %s (Debian: libmetis-doc); give -mdual, or -cases grid", errNotInstalled, mdual)
				}
				label, input = "mdual.graph", slices.Concat(fileFlag, []string{mdual})
			}
			output, err := shop.run(ctx, slices.Concat(command, input))
			if err != nil {
				return nil, err
			}
			m := solved.FindStringSubmatch(output)
			if m == nil {
				return nil, fmt.Errorf("want a line with solve_ms, got %q", output)
			}
			ms, err := strconv.ParseFloat(m[2], 64)
			if err != nil {
				return nil, err
			}
			samples = append(samples, sample{label: label, microseconds: 1e3 * ms, result: m[1]})
		}
		return samples, nil
	}
}

// names returns what the flags can select.
func names(all []layout) (layouts, cases, peers list) {
	add := func(l *list, name string) {
		if !slices.Contains(*l, name) {
			*l = append(*l, name)
		}
	}
	for _, l := range all {
		add(&layouts, l.name)
		for _, name := range l.cases {
			add(&cases, name)
		}
		for _, s := range l.sides[1:] {
			add(&peers, s.name)
		}
	}
	return layouts, cases, peers
}

// choose cuts the layouts down to what the flags select.
func choose(all []layout, o options) []layout {
	var chosen []layout
	for _, l := range all {
		l.cases = slices.DeleteFunc(slices.Clone(l.cases), func(name string) bool { return !o.cases.selects(name) })
		l.sides = slices.DeleteFunc(l.sides, func(s side) bool { return s.name != "troupe" && !o.peers.selects(s.name) })
		if o.layouts.selects(l.name) && len(l.cases) > 0 && len(l.sides) > 1 {
			chosen = append(chosen, l)
		}
	}
	return chosen
}
