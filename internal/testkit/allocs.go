package testkit

import "testing"

// Allocs returns the allocations of a step that all ranks of a process take together. Each of them
// calls it, and one measures; the others get 0.
//
// The count is that of the whole process, in which a NATS server does its chores now and then. So it
// is the least of several batches: what the step itself allocates is in every one.
func Allocs(measures bool, step func()) (least float64) {
	const batches, runs = 4, 25
	for batch := range batches {
		if !measures {
			for range runs + 1 { // as AllocsPerRun does
				step()
			}
		} else if n := testing.AllocsPerRun(runs, step); batch == 0 || n < least {
			least = n
		}
	}
	return least
}
