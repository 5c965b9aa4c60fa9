// Bench compares troupe with Open MPI, PETSc, Proto.Actor and the floors that it stands on.
//
//	go -C bench run . [-layouts L,...] [-cases C,...] [-peers P,...] [-turns N]
//
// It builds every program, runs troupe and its peers in turns, and prints a table for each layout.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

type options struct {
	layouts, cases, peers list
	turns                 int
	timeout               time.Duration
	bin, mdual, charts    string
}

// A list is a flag of comma-separated names. An empty one selects everything.
type list []string

func (l *list) String() string { return strings.Join(*l, ",") }

func (l *list) Set(s string) error {
	*l = append(*l, strings.Split(s, ",")...)
	return nil
}

func (l *list) selects(name string) bool { return len(*l) == 0 || slices.Contains(*l, name) }

func main() {
	log.SetFlags(0)
	log.SetPrefix("bench: ")
	var o options
	layoutNames, caseNames, peerNames := names(layouts(""))
	layoutNames = append(layoutNames, "growth")
	flag.Var(&o.layouts, "layouts", "run only these `names`: "+layoutNames.String())
	flag.Var(&o.cases, "cases", "run only these `names`: "+caseNames.String())
	flag.Var(&o.peers, "peers", "compare only with these `names`: "+peerNames.String())
	flag.IntVar(&o.turns, "turns", 5, "run each program `N` times; 0 only builds")
	flag.DurationVar(&o.timeout, "timeout", 5*time.Minute, "give up on one run of a program after this long")
	flag.StringVar(&o.bin, "bin", "../bin/bench", "keep the built programs in this `folder`")
	flag.StringVar(&o.mdual, "mdual", "/usr/share/doc/libmetis-dev/examples/graphs/mdual.graph", "the `path` of mdual.graph")
	flag.StringVar(&o.charts, "charts", "", "draw time against message size and against ranks, as SVG files in this `folder`")
	flag.Parse()

	err := errors.Join(known("layout", o.layouts, layoutNames), known("case", o.cases, caseNames), known("peer", o.peers, peerNames))
	if flag.NArg() > 0 || o.turns < 0 {
		err = errors.New("want only flags, and -turns of 0 or more; see -help")
	}
	if err == nil {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		err = run(ctx, o)
		stop()
	}
	if err != nil {
		log.Fatal(err)
	}
}

func known(kind string, given, all list) error {
	for _, name := range given {
		if !all.selects(name) {
			return fmt.Errorf("no %s is called %q; there are %s", kind, name, all.String())
		}
	}
	return nil
}

func run(ctx context.Context, o options) error {
	selected := choose(layouts(o.mdual), o)
	growth := o.layouts.selects("growth") && len(o.cases)+len(o.peers) == 0
	if len(selected) == 0 && !growth {
		return errors.New("none of these layouts has these cases and peers")
	}
	shop, err := newWorkshop(o.bin)
	if err != nil {
		return err
	}
	for _, l := range selected { // no compiler may run beside a measurement
		for _, s := range l.sides {
			if err := shop.build(ctx, s.needs); err != nil && !errors.Is(err, errNotInstalled) {
				return err
			}
		}
	}
	if growth {
		if err := shop.build(ctx, []string{"growth", "growth.test", "troupe", "memory", "grids"}); err != nil {
			return err
		}
	}
	if o.turns == 0 {
		return nil
	}

	fmt.Printf("%s/%s, %d CPUs, %s. Times are medians of %d turns, in µs; ± is half their range.\n",
		runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runtime.Version(), o.turns)
	fmt.Println("A ratio is the peer's time over troupe's: above 1, troupe is faster.")
	var failures error
	measured := map[string]*results{}
	for _, l := range selected {
		r := compare(ctx, shop, l, o)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		measured[l.name] = r
		fmt.Print("\n", r.table(runtime.NumCPU()))
		for _, c := range r.columns {
			if c.err != nil && !errors.Is(c.err, errNotInstalled) {
				failures = errors.Join(failures, fmt.Errorf("%s failed in %s", c.name, l.name))
			}
		}
	}
	if growth {
		for _, command := range [][]string{{"growth"}, {"growth.test", "-nodes", "1024"}, {"troupe", "run", "-nodes", "2", "memory"}, {"troupe", "run", "-nodes", "2", "grids", "-memory"}} {
			tables, err := shop.run(ctx, command)
			fmt.Print(strings.TrimSuffix(tables, "PASS\n"))
			failures = errors.Join(failures, err)
		}
	}
	if o.charts != "" {
		failures = errors.Join(failures, drawCharts(o.charts, measured))
	}
	return failures
}

// compare runs a layout's sides in turns, each turn in the order opposite to the last, so that
// a machine that slows down or speeds up favours none of them.
func compare(ctx context.Context, shop *workshop, l layout, o options) *results {
	r := &results{layout: l}
	for _, s := range l.sides {
		r.columns = append(r.columns, &column{side: s, times: map[string][]float64{}, err: shop.build(ctx, s.needs)})
	}
	order := slices.Clone(r.columns)
	for turn := range o.turns {
		for _, c := range order {
			if c.err != nil {
				continue
			}
			log.Printf("%s: turn %d of %d: %s", l.name, turn+1, o.turns, c.name)
			limited, cancel := context.WithTimeout(ctx, o.timeout)
			samples, err := c.measure(limited, shop, l.cases)
			cancel()
			if err == nil {
				err = r.add(c, samples)
			}
			c.err = err
		}
		slices.Reverse(order)
	}
	return r
}
