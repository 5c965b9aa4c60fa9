// Package timing has the cases and the method of baselines/mpi_bench.c, for the Go programs that
// are compared with it.
package timing

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The sizes of the work.
const (
	MiB    = 1 << 20
	Window = 64   // messages in one step of stream
	Gets   = 1000 // reads in one step of getfence
)

// A Case is one operation at one size.
type Case struct {
	Name       string
	Bytes      int
	Operations int // in one step
}

// Cases returns the cases that have one of the names, or all if there are no names.
// NAME:BYTES stands for that case at another size.
func Cases(names []string) []Case {
	all := []Case{
		{"pingpong", 8, 1},
		{"pingpong", MiB, 1},
		{"stream", 8, Window},
		{"barrier", 0, 1},
		{"broadcast", MiB, 1},
		{"allreduce", 8, 1},
		{"allreduce", MiB, 1},
		{"alltoall", 1024, 1},
		{"split", 0, 1},
		{"getfence", 8 * Gets, 1},
	}
	cases := slices.DeleteFunc(slices.Clone(all), func(c Case) bool { return len(names) > 0 && !slices.Contains(names, c.Name) })
	for _, resized := range names {
		name, size, _ := strings.Cut(resized, ":")
		i := slices.IndexFunc(all, func(c Case) bool { return c.Name == name })
		if bytes, err := strconv.Atoi(size); err == nil && i >= 0 {
			cases = append(cases, Case{name, bytes, all[i].Operations})
		}
	}
	return cases
}

// A Team is one rank's view of those that are timed together.
type Team interface {
	Rank() int
	Size() int
	Barrier() error
	Max(seconds float64) (float64, error)
}

// Measure repeats step until a batch lasts 0.1 s, and takes the median of five such batches, each
// timed at its slowest rank. Rank 0 prints NAME RANKS BYTES MICROSECONDS.
func Measure(team Team, c Case, step func() error) error {
	if _, err := batch(team, step, 1); err != nil { // opens links and touches pages
		return err
	}
	steps := 1
	for ; ; steps *= 2 {
		seconds, err := batch(team, step, steps)
		if err != nil {
			return err
		}
		if seconds >= 0.1 {
			break
		}
	}
	seconds := make([]float64, 5)
	for i := range seconds {
		var err error
		if seconds[i], err = batch(team, step, steps); err != nil {
			return err
		}
	}
	if team.Rank() != 0 {
		return nil
	}
	_, err := fmt.Printf("%s %d %d %.4f\n", c.Name, team.Size(), c.Bytes, Median(seconds)*1e6/float64(steps*c.Operations))
	return err
}

func batch(team Team, step func() error, steps int) (float64, error) {
	if err := team.Barrier(); err != nil {
		return 0, err
	}
	start := time.Now()
	for range steps {
		if err := step(); err != nil {
			return 0, err
		}
	}
	return team.Max(time.Since(start).Seconds())
}

// Median returns the middle of one value or more.
func Median(values []float64) float64 {
	s := slices.Sorted(slices.Values(values))
	return (s[(len(s)-1)/2] + s[len(s)/2]) / 2
}

// Touched returns n zeros in pages of their own. Memory that was never written is all one shared
// page, which is read far faster than real data.
func Touched[T byte | float64](n int) []T {
	s := make([]T, n)
	for i := range s {
		s[i] = 1
	}
	clear(s)
	return s
}
