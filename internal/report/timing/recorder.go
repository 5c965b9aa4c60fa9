package timing

import (
	"cmp"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/rt/callsite"
)

// These bound a Recorder's memory, whatever the job does.
const (
	mostEntries = 128  // that a rank keeps to itself
	mostPaths   = 4096 // whose lines are remembered
	mostSites   = 1024 // beyond which communicators' names no longer tell sites apart
)

// A Recorder adds up the calls of one process's ranks. It is safe for concurrent use.
type Recorder struct {
	epoch   time.Time
	started atomic.Int64
	block   int
	ranks   []Rank

	mu    sync.Mutex // taken after a Rank's
	paths map[uint64]Site
	lines map[Site]*line
	flows map[Route]Flow
}

type line struct {
	Site
	rows map[int]*row
	late map[int]time.Duration
}

// A row counts each kind of call apart, since a SendRecv is both a send and a receive.
type row struct {
	calls, bytes    [kinds]int64
	waiting, moving time.Duration
	route           Route
	lead            time.Duration // of route over all others, as in Boyer and Moore's majority vote
}

// NewRecorder returns a Recorder for some of the ranks of a job of that size.
func NewRecorder(size int, ranks []int) *Recorder {
	rec := &Recorder{
		epoch: time.Now().Add(-1), block: BlockSize(size), ranks: make([]Rank, len(ranks)),
		paths: map[uint64]Site{}, lines: map[Site]*line{}, flows: map[Route]Flow{},
	}
	for i, rank := range ranks {
		r := &rec.ranks[i]
		r.recorder, r.rank, r.entries, r.flows = rec, rank, map[entryKey]*entry{}, map[Route]*Flow{}
	}
	return rec
}

// Now reads the recorder's clock, which never goes back and is never zero.
func (rec *Recorder) Now() time.Duration { return time.Since(rec.epoch) }

// Start says that the ranks start now.
func (rec *Recorder) Start() { rec.started.Store(int64(rec.Now())) }

// Started reports whether they have.
func (rec *Recorder) Started() bool { return rec.started.Load() != 0 }

// Rank returns the i-th of the ranks that NewRecorder was given.
func (rec *Recorder) Rank(i int) *Rank { return &rec.ranks[i] }

// lineOf returns the line of a call that came by that path.
func (rec *Recorder) lineOf(path callsite.Path, c *Call) *line {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	site, known := rec.paths[path.Hash()]
	if !known {
		if len(rec.paths) == mostPaths {
			clear(rec.paths)
		}
		at, function := path.Call()
		site = Site{Call: cmp.Or(c.Name, strings.ToLower(function)), Line: at}
		rec.paths[path.Hash()] = site
	}
	if c.Comm != nil {
		if named := (Site{site.Call, site.Line, *c.Comm}); len(rec.lines) < mostSites || rec.lines[named] != nil {
			site = named
		}
	}
	if rec.lines[site] == nil {
		rec.lines[site] = &line{Site: site, rows: map[int]*row{}, late: map[int]time.Duration{}}
	}
	return rec.lines[site]
}

// take empties a rank's own sums into the recorder's. The caller holds r.mu.
func (rec *Recorder) take(r *Rank) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	for key, e := range r.entries {
		sum := e.line.rows[r.rank]
		if sum == nil {
			sum = &row{route: Route{Nobody, Nobody}}
			e.line.rows[r.rank] = sum
		}
		sum.calls[e.kind] += e.calls
		sum.bytes[e.kind] += e.bytes
		sum.waiting += e.waiting
		sum.moving += e.moving
		if e.waiting > 0 && key.late != Nobody {
			e.line.late[int(key.late)] += e.waiting
		}
		switch {
		case key.peer == Nobody:
		case e.kind == Send:
			sum.vote(Route{r.rank, int(key.peer)}, e.moving)
		default:
			sum.vote(Route{int(key.peer), r.rank}, e.moving)
		}
	}
	for route, f := range r.flows {
		sum := rec.flows[route]
		rec.flows[route] = Flow{route, sum.Messages + f.Messages, sum.Bytes + f.Bytes}
	}
	clear(r.entries)
	clear(r.flows)
}

func (r *row) vote(route Route, weight time.Duration) {
	if route == r.route {
		r.lead += weight
	} else if r.lead -= weight; r.lead <= 0 {
		r.route, r.lead = route, -r.lead
	}
}

// Fill sets the ranks, lines and flows of p to what has been recorded so far.
func (rec *Recorder) Fill(p *Part) {
	for i := range rec.ranks {
		p.Ranks = append(p.Ranks, rec.ranks[i].settle())
	}
	rec.mu.Lock()
	defer rec.mu.Unlock()
	for _, l := range rec.lines {
		out := Line{Site: l.Site, Late: maps.Clone(l.late)}
		for rank, r := range l.rows {
			out.Rows = append(out.Rows, Row{
				Rank: rank, Waiting: r.waiting, Moving: r.moving, Route: r.route, Collective: r.calls[Send]+r.calls[Recv] == 0,
				Calls: max(r.calls[Send], r.calls[Recv]) + r.calls[Collective],
				Bytes: max(r.bytes[Send], r.bytes[Recv]) + r.bytes[Collective],
			})
		}
		p.Lines = append(p.Lines, out)
	}
	for _, f := range rec.flows {
		p.Flows = append(p.Flows, f)
	}
}
