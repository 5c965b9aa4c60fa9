// Keyed times keyed actors beside their floors and peers, and prints a Markdown row for each case.
//
//	keyed [-turns N] [-time D] [-cpuprofile FILE] [CASE...]
//
// The cases are writes1, writes1sync, writes3 and writes3sync, by the number of servers and whether they
// sync each write; reads; grains1 and grains2, by the number of processes; stored; and reminders.
package main

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/bench/internal/timing"
)

var (
	turns    = flag.Int("turns", 5, "how often each side runs")
	turnTime = flag.Duration("time", time.Second, "how long each side runs for")
	profile  = flag.String("cpuprofile", "", "write a CPU profile to this `file`")
	role     = flag.String("role", "", "for the processes that this one starts")

	ctx = context.Background()

	atExit = func() {} // of a role
)

// roles print a line when they are ready, and end with their input.
var roles = map[string]func(args []string) string{"server": serve, "troupe": hostCounters, "grains": hostGrains, "takeover": takeOver}

func main() {
	log.SetFlags(0)
	if flag.Parse(); *role != "" {
		fmt.Println(roles[*role](flag.Args()))
		_, _ = io.Copy(io.Discard, os.Stdin) // either way the parent has gone
		atExit()
		return
	}
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	type benchmark struct {
		name string
		run  func()
	}
	all := []benchmark{
		{"writes1", func() { writes(1, false) }}, {"writes1sync", func() { writes(1, true) }},
		{"writes3", func() { writes(3, false) }}, {"writes3sync", func() { writes(3, true) }},
		{"reads", reads}, {"grains1", func() { grains(false) }}, {"grains2", func() { grains(true) }},
		{"stored", stored}, {"reminders", reminders},
	}
	for _, name := range flag.Args() {
		if !slices.ContainsFunc(all, func(b benchmark) bool { return b.name == name }) {
			log.Fatalf("keyed: there is no case %q", name)
		}
	}
	for _, b := range all {
		if flag.NArg() == 0 || slices.Contains(flag.Args(), b.name) {
			b.run()
		}
	}
}

func check(err error) {
	if err != nil {
		log.Panic("keyed: ", err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

// start runs a role in a process of its own. ready waits for its line.
func start(role string, args ...string) (ready func() string, stop func()) {
	cmd := exec.Command(must(os.Executable()), append([]string{"-role", role}, args...)...)
	cmd.Stderr = os.Stderr
	in, out := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	check(cmd.Start())
	return func() string { return strings.TrimSpace(must(bufio.NewReader(out).ReadString('\n'))) },
		func() { _, _ = in.Close(), cmd.Wait() } // it has done its work
}

// each calls f with 0 to n-1, from 64 goroutines.
func each(n int, f func(i int)) {
	var next atomic.Int64
	var wg sync.WaitGroup
	for range 64 {
		wg.Go(func() {
			for i := int(next.Add(1)); i <= n; i = int(next.Add(1)) {
				f(i - 1)
			}
		})
	}
	wg.Wait()
}

// A side makes the nth call of one of its callers.
type side func(caller, n int)

// rate returns the calls a second.
func (s side) rate(callers int, d time.Duration) float64 {
	var calls atomic.Int64
	var over atomic.Bool
	var wg sync.WaitGroup
	began := time.Now()
	time.AfterFunc(d, func() { over.Store(true) })
	for caller := range callers {
		wg.Go(func() {
			n := 0
			for ; !over.Load(); n++ {
				s(caller, n)
			}
			calls.Add(int64(n))
		})
	}
	wg.Wait()
	return float64(calls.Load()) / time.Since(began).Seconds()
}

// compare runs two sides in turns, and prints their median rates, and the median and worst of their ratios.
func compare(name string, callers int, troupe, other side) {
	var ours, theirs, ratios []float64
	troupe.rate(callers, *turnTime/4)
	other.rate(callers, *turnTime/4)
	for i := range *turns {
		ours, theirs = append(ours, troupe.rate(callers, *turnTime)), append(theirs, other.rate(callers, *turnTime))
		ratios = append(ratios, ours[i]/theirs[i])
	}
	fmt.Printf("| %s | %.0f/s | %.0f/s | %.2f | %.2f |\n", name, timing.Median(ours), timing.Median(theirs), timing.Median(ratios), slices.Min(ratios))
}
