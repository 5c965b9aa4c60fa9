package comm

import (
	"cmp"
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/encoding/fault"
)

// A Backlog is what a rank has queued with a Service, and must complete before it returns.
type Backlog struct {
	Warning string // says what is lost, and the cure
	// Left returns how much is still queued, and an error that no call has reported. It must not block.
	Left func() (count int, unreported error)
}

// Audit has the job log a warning at its end if the rank returns nil with something in b. Free undoes it.
func (c *Comm) Audit(b Backlog) {
	r := c.self
	r.job.mu.Lock()
	defer r.job.mu.Unlock()
	if r.backlogs == nil {
		r.backlogs = map[*Comm]Backlog{}
	}
	r.backlogs[c], c.audited = b, true
}

func (c *Comm) endAudit() {
	if r := c.self; c.audited {
		r.job.mu.Lock()
		defer r.job.mu.Unlock()
		delete(r.backlogs, c)
	}
}

// A leftover sums up the backlogs of one communicator, so that a mistake that all ranks make is one line.
type leftover struct {
	warning    string
	ranks      []int // of the world
	count      int
	unreported error // the first
}

// leftovers holds a job's, by the name of the communicator. It is guarded by job.mu.
type leftovers map[string]leftover

// note looks at the backlogs of a rank that has finished.
func (all *leftovers) note(r *rank) {
	for c, b := range r.backlogs {
		count, unreported := b.Left()
		if count == 0 && unreported == nil {
			continue
		}
		if *all == nil {
			*all = leftovers{}
		}
		l := (*all)[c.Name()]
		(*all)[c.Name()] = leftover{b.Warning, append(l.ranks, r.world), l.count + count, cmp.Or(l.unreported, unreported)}
	}
}

func (j *Job) warnOfLeftovers() {
	j.mu.Lock()
	leftovers := j.leftovers
	j.leftovers = nil
	j.mu.Unlock()
	if leftovers == nil {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(leftovers)) {
		l := leftovers[name]
		slices.Sort(l.ranks)
		details := []any{"job", j.spec.Name, "comm", name, "ranks", fault.Ranks(slices.Compact(l.ranks)), "count", l.count}
		if l.unreported != nil {
			details = append(details, "error", l.unreported)
		}
		j.node.log.Warn(l.warning, details...)
	}
}
