//go:build unix

package soak

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// What may differ without being a leak. Maps, queues and the runtime's lists keep the size of their
// busiest moment. A server caches whole blocks of its store, and its last 10,000 closed connections.
const (
	heapSlack            = 1 << 20
	serverHeapSlack      = 128 << 20
	serverGoroutineSlack = 10
)

// A sample is what is held while the load rests.
type sample struct {
	rounds, crashes                        int64
	heap, goroutines, subscriptions, links int
	server                                 report
	keys                                   int // in the arbiter, delete markers included
	stored                                 int // the bytes of those
	keyNames                               []string
	messages                               int // of the durable set: records and hints
}

const heading = "    time  rounds crashes | heap KiB goroutines subs links | servers: heap KiB goroutines subs conns | keys KiB | records"

func (m sample) row(elapsed time.Duration) string {
	return fmt.Sprintf("%8v %7d %7d | %8d %10d %4d %5d | %17d %10d %4d %5d | %4d %3d | %7d",
		elapsed.Round(time.Second), m.rounds, m.crashes, m.heap>>10, m.goroutines, m.subscriptions, m.links,
		m.server.Heap>>10, m.server.Goroutines, m.server.Subscriptions, m.server.Connections, m.keys, m.stored>>10, m.messages)
}

// growth says what m has more of than first.
func (m sample) growth(first sample) error {
	var errs []error
	compare := func(what string, now, then, slack int) {
		if now > then+slack {
			errs = append(errs, fmt.Errorf("%s grew from %d to %d", what, then, now))
		}
	}
	compare("the heap", m.heap, first.heap, heapSlack)
	compare("goroutines", m.goroutines, first.goroutines, 0)
	compare("subscriptions", m.subscriptions, first.subscriptions, 0)
	compare("links", m.links, first.links, 0)
	compare("the servers' heap", m.server.Heap, first.server.Heap, serverHeapSlack)
	compare("the servers' goroutines", m.server.Goroutines, first.server.Goroutines, serverGoroutineSlack)
	compare("the servers' subscriptions", m.server.Subscriptions, first.server.Subscriptions, 0)
	compare("the servers' connections", m.server.Connections, first.server.Connections, 0)
	compare("the arbiter's keys", m.keys, first.keys, 0)
	compare("the durable set's messages", m.messages, bankAccounts+1, 0) // one is that of the scan for hints
	// The list of evictions fills up to its size, or with those of an hour: two or three in each DeadAfter.
	compare("the arbiter's bytes", m.stored, first.stored, 32<<10+128*int(time.Hour / *deadAfter))
	return errors.Join(errs...)
}

// sample looks until the counts have stopped falling, since what has ended takes a moment to go, and
// leases are renewed even at rest.
func (s *soak) sample(t *testing.T) sample {
	m := sample{rounds: s.rounds.Load(), crashes: s.crashes.Load()}
	for look, calm := 0, 0; calm < 8; look, calm = look+1, calm+1 {
		time.Sleep(130 * time.Millisecond)
		lower := func(least *int, now int) {
			if look == 0 || now < *least {
				*least, calm = now, 0
			}
		}
		heap, subscriptions, links := liveHeap(), 0, 0
		if look == 0 || heap < m.heap {
			m.heap = heap
		}
		for _, n := range s.residents {
			subscriptions += n.conn.NumSubscriptions()
			links += len(n.Bus().Stats().Links)
		}
		r := s.servers.ask(false)
		lower(&m.goroutines, runtime.NumGoroutine())
		lower(&m.subscriptions, subscriptions)
		lower(&m.links, links)
		lower(&m.server.Goroutines, r.Goroutines)
		lower(&m.server.Subscriptions, r.Subscriptions)
		lower(&m.server.Connections, r.Connections)
	}
	m.server.Heap = s.servers.ask(true).Heap
	m.messages = int(s.stored(t, "troupe-troupe_accounts").Msgs)
	state := s.stored(t, "KV_"+s.residents[0].Bus().Bucket())
	m.keys, m.stored, m.keyNames = int(state.Msgs), int(state.Bytes), slices.Sorted(maps.Keys(state.Subjects))
	return m
}

// stored returns the state of a stream.
func (s *soak) stored(t *testing.T, name string) jetstream.StreamState {
	n := s.residents[0]
	js, err := jetstream.New(n.conn)
	check(t, err)
	for limit := time.Now().Add(patience); ; time.Sleep(time.Second) { // an election leaves requests unanswered
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		var info *jetstream.StreamInfo
		stream, err := js.Stream(ctx, name)
		if err == nil {
			info, err = stream.Info(ctx, jetstream.WithSubjectFilter(">"))
		}
		if cancel(); err == nil {
			return info.State
		}
		if time.Now().After(limit) {
			t.Fatalf("list the subjects of %s: %v", name, err)
		}
	}
}

func liveHeap() int {
	runtime.GC()
	runtime.GC() // a sync.Pool keeps its contents through one
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func goroutines() string {
	var text strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&text, 1) // a Builder does not fail
	return text.String()
}

func writeProfiles(t *testing.T, sample int) {
	for _, kind := range []string{"heap", "goroutine"} {
		file, err := os.Create(filepath.Join(t.ArtifactDir(), fmt.Sprintf("%s%d.prof", kind, sample)))
		check(t, err)
		check(t, errors.Join(pprof.Lookup(kind).WriteTo(file, 0), file.Close()))
	}
}
