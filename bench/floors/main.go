// Floors times what troupe is built on, to show what troupe adds.
//
//	floors -copy N [CASE...]               one goroutine copies the N MiB of a 1 MiB allreduce on N ranks
//	troupe run -nodes 2 floors [CASE...]   two processes make each case's exchange on bare nats.go
//
// It prints one line a case: NAME RANKS BYTES MICROSECONDS.
package main

import (
	"flag"
	"log"

	"github.com/troupe/troupe/bench/internal/timing"
)

func main() {
	ranks := flag.Int("copy", 0, "time copy, for `N` ranks, in place of NATS")
	flag.Parse()
	cases := timing.Cases(flag.Args())
	var err error
	if *ranks > 0 {
		err = timeCopy(*ranks, cases)
	} else {
		err = timeNATS(cases)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func timeCopy(ranks int, cases []timing.Case) error {
	for _, c := range cases {
		if c.Name == "allreduce" && c.Bytes == timing.MiB {
			from, to := timing.Touched[byte](ranks*c.Bytes), timing.Touched[byte](ranks*c.Bytes)
			return timing.Measure(alone(ranks), c, func() error {
				copy(to, from)
				return nil
			})
		}
	}
	return nil
}

// alone is one goroutine that stands in for a team of so many ranks.
type alone int

func (alone) Rank() int                            { return 0 }
func (a alone) Size() int                          { return int(a) }
func (alone) Barrier() error                       { return nil }
func (alone) Max(seconds float64) (float64, error) { return seconds, nil }
