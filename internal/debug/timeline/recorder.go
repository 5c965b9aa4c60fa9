// Package timeline records the calls and waits of ranks on each node, and writes those of all nodes
// in the Trace Event format.
package timeline

import (
	"cmp"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/report/tap"
)

// MostEvents is how many events a node records for one trace. It takes about 5 MB.
const MostEvents = 250_000

// A Batch is the events that a node has recorded since its last one.
type Batch struct {
	Began   int64 // when recording did, in Unix nanoseconds by the node's clock
	Sources []tap.Source
	Names   []string
	Events  []byte
	FullAt  time.Duration // after Began, if the node has recorded MostEvents and stopped
}

// A Recorder is a tap.Listener.
type Recorder struct {
	start tap.Time
	stop  func()

	mu      sync.Mutex
	room    int
	batch   Batch
	sources map[tap.Source]int
	names   map[string]int
	comms   map[uint64]int // indices in Names
}

// Record starts to record at most so many events.
func Record(t *tap.Tap, most int) *Recorder {
	r := &Recorder{start: tap.Now(), room: most, batch: Batch{Began: time.Now().UnixNano()}}
	r.Take()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stop = t.Listen(r, tap.Send, tap.Recv, tap.Collective, tap.Wait, tap.Method, tap.Restart)
	return r
}

// Stop ends what the recording costs the ranks. It is harmless twice.
func (r *Recorder) Stop() { r.stop() }

// Hear implements tap.Listener.
func (r *Recorder) Hear(e tap.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.room == 0 {
		return
	}
	start := max(cmp.Or(e.Start, r.start), r.start)
	b := append(r.batch.Events, byte(e.Kind))
	b = wire.AppendInt(wire.AppendInt(b, intern(r.sources, &r.batch.Sources, e.Source)), e.Rank)
	b = wire.AppendInt(wire.AppendInt(b, intern(r.names, &r.batch.Names, e.Name)), r.comm(e))
	b = wire.AppendUint(wire.AppendUint(b, uint64(start-r.start)), uint64(max(e.End-start, 0)))
	r.batch.Events = wire.AppendInt(wire.AppendSigned(wire.AppendSigned(b, e.Peer), e.Tag), e.Bytes)
	if r.room--; r.room == 0 {
		r.batch.FullAt = max(e.End-r.start, 1)
		r.stop()
	}
}

func (r *Recorder) comm(e tap.Event) int {
	if e.Comm == nil {
		return intern(r.names, &r.batch.Names, "")
	}
	i, known := r.comms[e.CommID]
	if !known {
		i = intern(r.names, &r.batch.Names, e.Comm.Name())
		r.comms[e.CommID] = i
	}
	return i
}

func intern[T comparable](index map[T]int, list *[]T, v T) int {
	i, known := index[v]
	if !known {
		i, index[v], *list = len(*list), len(*list), append(*list, v)
	}
	return i
}

// Take returns what has been recorded since the last call.
func (r *Recorder) Take() Batch {
	r.mu.Lock()
	defer r.mu.Unlock()
	batch := r.batch
	r.batch = Batch{Began: batch.Began, FullAt: batch.FullAt}
	r.sources, r.names, r.comms = map[tap.Source]int{}, map[string]int{}, map[uint64]int{}
	return batch
}
