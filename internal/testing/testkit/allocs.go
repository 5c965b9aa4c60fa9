package testkit

import (
	"math"
	"runtime"
)

// Allocs returns the allocations of a step that all ranks of a process take together. Each of them
// calls it, and one measures; the others get 0.
//
// The count is that of the whole process, in which the bus and its server do their chores by the
// clock. An average would therefore grow as the machine slows. This is the least of many steps: what
// the step itself allocates is in every one.
func Allocs(measures bool, step func()) float64 {
	const steps = 50
	if !measures {
		for range steps {
			step()
		}
		return 0
	}
	least := math.Inf(1)
	var before, after runtime.MemStats
	for range steps {
		runtime.ReadMemStats(&before)
		step()
		runtime.ReadMemStats(&after)
		least = min(least, float64(after.Mallocs-before.Mallocs))
	}
	return least
}
