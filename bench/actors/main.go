// Actors times troupe's actors, or Proto.Actor's, and prints NAME RANKS BYTES MICROSECONDS for each case.
//
//	actors -side troupe|protoactor [-cpuprofile FILE] [CASE...]
//
// Both sides do the same work through their public API with their default options, but that troupe has
// direct links on, except in the nats cases, and that its host calls actor.Prepare in the prepared ones. The case
// idle prints bytes in place of microseconds.
package main

import (
	"bufio"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"

	"github.com/troupe/troupe/bench/internal/timing"
)

// A side is an actor library.
type side interface {
	// spawn starts a counter in this process.
	spawn() (counter, error)
	// spawnIdle starts n counters and returns once they are ready. stop ends them.
	spawnIdle(n int) (stop func() error, err error)
	// host starts a counter for other processes, and returns what connect needs. With a broker, troupe
	// uses that NATS server in place of one in this process.
	host(broker string, w way) (address string, err error)
	connect(address string, direct bool) (counter, error)
}

// A way is how troupe reaches another process. Proto.Actor always connects directly.
type way struct {
	brokered bool // the NATS server is in a third process
	direct   bool // busy links leave NATS
	prepared bool // the host calls actor.Prepare
}

// A counter is an actor that adds up what it is sent.
type counter interface {
	tell(times int) error
	// ask returns the total, within a time limit.
	ask() (int64, error)
}

const (
	burst      = 100_000 // tells in one step
	spawnBurst = 10_000
	idleActors = 1_000_000
)

var profile = flag.String("cpuprofile", "", "write a CPU profile to this `file`, and that of a remote actor's process to file.host")

func main() {
	log.SetFlags(0)
	log.SetPrefix("actors: ")
	name := flag.String("side", "troupe", "troupe or protoactor")
	role := flag.String("role", "", "for the processes that this one starts: host or broker")
	broker := flag.String("broker", "", "for a host: the `URL` of the broker")
	direct := flag.Bool("direct", false, "for a host: allow direct links")
	prepared := flag.Bool("prepared", false, "for a host: call actor.Prepare")
	flag.Parse()

	var s side
	switch *name {
	case "troupe":
		s = &troupeSide{}
	case "protoactor":
		s = newProtoSide()
	default:
		log.Fatalf("no side is called %q; there are troupe and protoactor", *name)
	}
	var err error
	switch *role {
	case "host":
		err = profiled(*profile, func() error { return serve(s.host(*broker, way{direct: *direct, prepared: *prepared})) })
	case "broker":
		err = serve(s.(*troupeSide).listen(false))
	default:
		err = profiled(*profile, func() error { return measure(s, *name, flag.Args()) })
	}
	if closer, ok := s.(io.Closer); ok {
		err = errors.Join(err, closer.Close())
	}
	if err != nil {
		log.Fatal(err)
	}
}

func profiled(path string, f func() error) error {
	if path == "" {
		return f()
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := pprof.StartCPUProfile(file); err != nil {
		return err
	}
	defer pprof.StopCPUProfile()
	return f()
}

func measure(s side, sideName string, names []string) error {
	local := func(run func(string, counter) error) func(string) error {
		return func(name string) error {
			c, err := s.spawn()
			if err != nil {
				return err
			}
			return run(name, c)
		}
	}
	remote := func(w way, run func(string, counter) error) func(string) error {
		return func(name string) error {
			return withRemote(s, sideName, w, func(c counter) error { return run(name, c) })
		}
	}
	for _, c := range []struct {
		name string
		run  func(name string) error
	}{
		{"tell", local(tells(1))},
		{"tell8", local(tells(8))},
		{"ask", local(asks)},
		{"spawn", func(name string) error { return spawns(name, s) }},
		{"remote-tell", remote(way{direct: true}, tells(1))},
		{"remote-ask", remote(way{direct: true}, asks)},
		{"brokered-tell", remote(way{brokered: true, direct: true}, tells(1))},
		{"brokered-ask", remote(way{brokered: true, direct: true}, asks)},
		{"prepared-tell", remote(way{brokered: true, direct: true, prepared: true}, tells(1))},
		{"nats-tell", remote(way{brokered: true}, tells(1))},
		{"nats-prepared-tell", remote(way{brokered: true, prepared: true}, tells(1))},
		{"nats-ask", remote(way{brokered: true}, asks)},
		{"idle", func(name string) error { return idle(name, s) }},
	} {
		if len(names) == 0 || slices.Contains(names, c.name) {
			if err := c.run(c.name); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
		}
	}
	return nil
}

// alone is a team of one.
type alone struct{}

func (alone) Rank() int                            { return 0 }
func (alone) Size() int                            { return 1 }
func (alone) Barrier() error                       { return nil }
func (alone) Max(seconds float64) (float64, error) { return seconds, nil }

// tells times messages until they have all been handled.
func tells(senders int) func(string, counter) error {
	return func(name string, c counter) error {
		var sent int64
		return timing.Measure(alone{}, timing.Case{Name: name, Operations: burst}, func() error {
			errs := make([]error, senders)
			var wg sync.WaitGroup
			for i := range senders {
				wg.Go(func() { errs[i] = c.tell(burst / senders) })
			}
			wg.Wait()
			total, err := c.ask()
			if sent += burst; err == nil && total != sent {
				err = fmt.Errorf("%d messages were sent and %d handled", sent, total)
			}
			return errors.Join(append(errs, err)...)
		})
	}
}

func asks(name string, c counter) error {
	return timing.Measure(alone{}, timing.Case{Name: name, Operations: 1}, func() error {
		_, err := c.ask()
		return err
	})
}

func spawns(name string, s side) error {
	var stops []func() error
	err := timing.Measure(alone{}, timing.Case{Name: name, Operations: spawnBurst}, func() error {
		stop, err := s.spawnIdle(spawnBurst)
		stops = append(stops, stop)
		return err
	})
	for _, stop := range stops {
		if err == nil {
			err = stop()
		}
	}
	return err
}

// idle prints the memory that an actor takes, with the Ref or PID that its spawner keeps.
func idle(name string, s side) error {
	if _, err := s.spawn(); err != nil { // starts the system
		return err
	}
	before := memoryInUse()
	stop, err := s.spawnIdle(idleActors)
	if err != nil {
		return err
	}
	_, err = fmt.Printf("%s 1 0 %.0f\n", name, float64(memoryInUse()-before)/idleActors)
	return errors.Join(err, stop())
}

func memoryInUse() int64 {
	runtime.GC()
	runtime.GC() // the first leaves what sync.Pools hold
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc + m.StackInuse)
}

// withRemote runs f on a counter in a second process.
func withRemote(s side, sideName string, w way, f func(counter) error) error {
	connect := func(broker string) error {
		args := []string{"-side", sideName, "-role", "host", "-broker", broker, fmt.Sprint("-direct=", w.direct), fmt.Sprint("-prepared=", w.prepared)}
		if *profile != "" {
			args = append(args, "-cpuprofile", *profile+".host")
		}
		return withProcess(args, func(address string) error {
			c, err := s.connect(address, w.direct)
			if err == nil {
				err = f(c)
			}
			if closer, ok := c.(io.Closer); ok {
				err = errors.Join(err, closer.Close())
			}
			return err
		})
	}
	if w.brokered && sideName == "troupe" {
		return withProcess([]string{"-role", "broker"}, connect)
	}
	return connect("")
}

// withProcess runs this program again for as long as f takes, and gives f the line that it prints.
func withProcess(args []string, f func(line string) error) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command(self, args...)
	cmd.Stderr = os.Stderr
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return err
	}
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err == nil {
		err = f(strings.TrimSpace(line))
	}
	return errors.Join(err, stdin.Close(), cmd.Wait())
}

// serve prints an address, and waits for standard input to end, as it does even if the parent is killed.
func serve(address string, err error) error {
	if err == nil {
		fmt.Println(address)
		_, err = io.Copy(io.Discard, os.Stdin)
	}
	return err
}
