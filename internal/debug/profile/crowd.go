package profile

import (
	"math"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/printable"
	"github.com/troupe/troupe/internal/report/timing"
)

// A crowd is a host's ranks, as far as they compete for its cores. Ranks that take turns on the cores
// wait for each other, whatever the program does.
type crowd struct {
	host         string
	ranks, cores int
	used, queued float64 // the mean number of the job's threads that ran, and that waited for a core
}

// pressure is 1 or more if the lack of cores explains any waiting: the ranks outnumber the cores and
// keep three quarters of them busy, or their threads spend a fifth of the time in the kernel's queue.
func (c crowd) pressure() float64 {
	pressure := fraction(c.queued, float64(min(c.ranks, c.cores))) / 0.2
	if c.ranks > c.cores {
		pressure = max(pressure, (c.used+c.queued)/float64(c.cores)/0.75)
	}
	return pressure
}

func (c crowd) full() bool { return c.pressure() >= 1 }

// slowdown says how many times longer computing takes than it would with a core to itself.
func (c crowd) slowdown() float64 { return 1 + fraction(c.queued, c.used) }

// mostCrowded returns the crowd under most pressure, or the zero value.
func mostCrowded(parts []timing.Part) (most crowd) {
	type host struct {
		ranks, cpus, threads int
		used, queued, ran    time.Duration
		pids                 []int
	}
	hosts := map[string]host{}
	for _, part := range parts {
		p, h := part.Process, hosts[part.Process.Host]
		h.ranks, h.cpus = h.ranks+len(part.Ranks), max(h.cpus, p.CPUs)
		if !slices.Contains(h.pids, p.PID) {
			h.pids, h.threads, h.used, h.queued = append(h.pids, p.PID), h.threads+p.Threads, h.used+p.Used, h.queued+p.Queued
		}
		for _, t := range part.Ranks {
			h.ran = max(h.ran, t.Time)
		}
		hosts[p.Host] = h
	}
	for name, h := range hosts {
		c := crowd{host: name, ranks: h.ranks, used: fraction(h.used.Seconds(), h.ran.Seconds()), queued: fraction(h.queued.Seconds(), h.ran.Seconds())}
		// Processes that are bound to different cores each see only their own.
		c.cores = max(min(max(h.cpus, int(math.Round(c.used))), h.threads), 1)
		if c.pressure() > most.pressure() {
			most = c
		}
	}
	return most
}

func (r *Report) noteCrowd(c crowd) {
	if c.pressure() < 0.5 || r.Seconds < shortestJob || r.Computing > 0.9*r.total() {
		return
	}
	others := ""
	if c.ranks <= c.cores || c.queued > 0.5*float64(c.cores) && c.used < 0.5*float64(c.cores) {
		others = " and other work"
	}
	r.note("host %s has %s for %s%s, so some of the time is waiting for a core",
		printable.Text(c.host), fault.Count(c.cores, "core"), fault.Count(c.ranks, "rank"), others)
}
