package park

import (
	"runtime"
	"sync/atomic"
)

// Cores sets the ranks that run in a process against the cores that it may use.
type Cores struct {
	ranks, count atomic.Int64
}

// Refresh reads GOMAXPROCS, which may have changed. It comes before any other method.
func (c *Cores) Refresh() { c.count.Store(int64(runtime.GOMAXPROCS(0))) }

// Count returns the number of cores.
func (c *Cores) Count() int { return int(c.count.Load()) }

// AddRanks counts ranks that start, or that end if n is negative.
func (c *Cores) AddRanks(n int) { c.ranks.Add(int64(n)) }

// Ranks returns the number of ranks that run.
func (c *Cores) Ranks() int { return int(c.ranks.Load()) }

// Enough reports whether there are several cores, and one for each rank but so many idle ones.
func (c *Cores) Enough(idle int) bool { return max(c.Ranks()-idle, 2) <= c.Count() }
