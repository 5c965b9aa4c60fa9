package timing

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/rt/callsite"
)

// A Kind sorts calls.
type Kind uint8

// The kinds.
const (
	Send Kind = iota
	Recv
	Collective // or an access to a window
	Blocked    // a part of a call, which adds to its time only
	kinds
)

// Never is the Ready of a call that did nothing but wait.
const Never = time.Duration(math.MaxInt64)

// A Call is one that is about to return.
type Call struct {
	Kind  Kind
	Name  string  // or "" for that of the function which the program has called
	Comm  *string // the name that the program has given the communicator, or nil
	Began time.Duration
	Ready time.Duration // when the last of the ranks that it needed came
	Late  int           // that rank
	Peer  int           // to which it sent, or whose data was longest on its way
	Bytes int
}

// A Rank adds up one rank's calls, and shares no cache line with another while it does.
type Rank struct {
	recorder *Recorder
	rank     int
	began    atomic.Int64 // the latest call

	mu       sync.Mutex
	counted  time.Duration // the end of the latest call
	finished time.Duration
	carried  int // bytes, for the next collective
	entries  map[entryKey]*entry
	flows    map[Route]*Flow

	_ [64]byte
}

type entryKey struct {
	path       uint64
	comm       *string
	late, peer int32
}

type entry struct {
	line            *line
	kind            Kind
	calls, bytes    int64
	waiting, moving time.Duration
}

// Begin returns the time at which a call begins. Out of line, it lets the callers' test for a profile be inlined.
//
//go:noinline
func (r *Rank) Begin() time.Duration {
	now := r.recorder.Now()
	r.began.Store(int64(now))
	return now
}

// End records a call, on the goroutine that has made it. Where calls overlap, the time counts for the
// one that ends first.
func (r *Rank) End(c *Call) {
	var path callsite.Path
	callsite.CapturePath(&path)
	key := entryKey{path.Hash(), c.Comm, int32(c.Late), int32(c.Peer)}

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.finished != 0 {
		return
	}
	e := r.entries[key]
	if e == nil {
		if len(r.entries) == mostEntries {
			r.recorder.take(r)
		}
		e = &entry{line: r.recorder.lineOf(path, c), kind: c.Kind}
		r.entries[key] = e
	}
	began, ended := max(c.Began, r.counted), r.recorder.Now()
	ready := min(max(c.Ready, began), ended)
	r.counted = ended
	e.calls++
	e.waiting += ready - began
	e.moving += ended - ready
	bytes := c.Bytes
	switch c.Kind {
	case Send:
		r.flow(Route{r.rank, c.Peer}, bytes)
	case Collective:
		bytes, r.carried = max(bytes, r.carried), 0
	}
	e.bytes += int64(bytes)
}

// Carry notes data that the rank's next collective call moves.
func (r *Rank) Carry(route Route, bytes int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.carried += bytes
	r.flow(route, bytes)
}

func (r *Rank) flow(route Route, bytes int) {
	if route.From == Nobody || route.To == Nobody {
		return
	}
	route = Route{route.From / r.recorder.block, route.To / r.recorder.block}
	f := r.flows[route]
	if f == nil {
		f = new(Flow)
		r.flows[route] = f
	}
	f.Messages++
	f.Bytes += int64(bytes)
}

// Finish says that the rank has returned. Calls of goroutines that it has left behind do not count.
func (r *Rank) Finish() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.finished = r.recorder.Now()
}

// settle hands the rank's sums to the recorder, and returns the time that they cover.
func (r *Rank) settle() RankTime {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.recorder.take(r)
	started := time.Duration(r.recorder.started.Load())
	if r.finished != 0 {
		return RankTime{Rank: r.rank, Time: r.finished - started}
	}
	began, now := time.Duration(r.began.Load()), r.recorder.Now()
	t := RankTime{Rank: r.rank, Time: now - started}
	if began > r.counted {
		t.Unfinished = now - began
	}
	return t
}
