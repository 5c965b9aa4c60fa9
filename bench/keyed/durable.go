package main

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/internal/encoding/record"
	"github.com/troupe/troupe/internal/store/keystore"
	"github.com/troupe/troupe/internal/store/stream"
	"github.com/troupe/troupe/natsbus"
)

const (
	callers    = 64
	activeKeys = 10_000
	shards     = 16
)

type counter struct{ Total int64 }

func (c *counter) Add(_ context.Context, n int64) (int64, error) {
	c.Total += n
	return c.Total, nil
}

var rung atomic.Int64

func (c *counter) Ring(context.Context, struct{}) error {
	c.Total++
	rung.Add(1)
	return nil
}

func (c *counter) RingAt(ctx context.Context, at time.Time) error {
	return actor.Remind(ctx, "ring", at, (*counter).Ring, struct{}{})
}

func newCounter(context.Context, string) (*counter, error) { return &counter{}, nil }

var quiet = natsbus.Config{Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))}

// serve takes a folder, whether to sync, and in a cluster its own route and all.
func serve(args []string) string {
	cfg := embedded.Config{Listen: "127.0.0.1:0", Bus: quiet}
	if check(os.Setenv("TMPDIR", args[0])); args[1] == "true" { // a temporary store is not synced
		cfg.StoreDir = args[0]
	}
	if len(args) > 2 {
		cfg.ClusterListen, cfg.Routes = args[2], args[3:]
	}
	return must(embedded.Start(ctx, cfg)).URL()
}

// startServers runs each in a process of its own.
func startServers(n int, synced bool) (url string, stop func()) {
	var routes []string
	for range n {
		l := must(net.Listen("tcp", "127.0.0.1:0"))
		routes = append(routes, l.Addr().String())
		check(l.Close())
	}
	var readies []func() string
	var stops []func()
	for _, route := range routes {
		args := []string{must(os.MkdirTemp("", "keyed")), fmt.Sprint(synced)}
		if n > 1 {
			args = append(append(args, route), routes...)
		}
		ready, stop := start("server", args...)
		readies, stops = append(readies, ready), append(stops, stop, func() { check(os.RemoveAll(args[0])) })
	}
	for _, ready := range readies {
		url = ready()
	}
	return url, func() {
		for _, stop := range stops {
			stop()
		}
	}
}

func connect(url string) *embedded.Node {
	cfg := embedded.Config{URL: url, Bus: quiet}
	cfg.Bus.Direct = true
	return must(embedded.Start(ctx, cfg))
}

func spawn(node *embedded.Node, opts ...actor.Option) *actor.Keyed[*counter] {
	return must(actor.SpawnKeyed(ctx, node.System(), shards, newCounter, append(opts, actor.Name("counters"))...))
}

func add(set *actor.Keyed[*counter], key string, n int64) int64 {
	return must(actor.Ask(ctx, set.Key(key), (*counter).Add, n))
}

var keys = sync.OnceValue(func() (all []string) {
	for i := range activeKeys {
		all = append(all, strconv.Itoa(i))
	}
	return all
})

// keyOf gives each caller keys of its own.
func keyOf(caller, n int) int { return caller + callers*(n%(activeKeys/callers)) }

// sampleRecord is as large as a counter's.
func sampleRecord() []byte {
	return (&record.Record{Write: 1 << 63, Clock: record.TimeOf(time.Now()), State: []byte("\x81\xa5Total\x01")}).Encode()
}

// writes compares with the same conditional writes on bare nats.go, to a stream of the same settings.
func writes(servers int, synced bool) {
	url, stop := startServers(servers, synced)
	defer stop()
	node := connect(url)
	defer func() { check(node.Close(ctx)) }()
	set := spawn(node, actor.Durable())

	js := must(jetstream.New(node.System().Bus().Conn()))
	ours := must(js.Stream(ctx, "troupe-troupe_counters"))
	cfg := ours.CachedInfo().Config
	cfg.Name, cfg.Subjects, cfg.Metadata = "floor", []string{"troupe.state.floor.>"}, nil
	if leader := ours.CachedInfo().Cluster; servers > 1 { // the same server is to lead both
		for must(js.CreateStream(ctx, cfg)).CachedInfo().Cluster.Leader != leader.Leader {
			check(js.DeleteStream(ctx, cfg.Name))
		}
	} else {
		must(js.CreateStream(ctx, cfg))
	}
	var subjects []string
	for _, key := range keys() {
		subjects = append(subjects, keystore.New(keystore.Config{Namespace: "troupe"}, "floor").Subject(key))
	}
	revisions, data := make([]uint64, activeKeys), sampleRecord()
	put := func(key int) {
		for {
			ack, err := js.Publish(ctx, subjects[key], data, jetstream.WithExpectLastSequencePerSubject(revisions[key]))
			// For a moment after its acknowledgement, a cluster may still count the last write as in flight.
			if !stream.LostRace(err) {
				revisions[key] = must(ack, err).Sequence
				return
			}
		}
	}
	each(activeKeys, func(i int) { add(set, keys()[i], 1) })
	if !synced || servers > 1 { // a lone server would take a sync for each
		each(activeKeys, put)
	}

	layout := fmt.Sprintf("%d server(s), sync %v", servers, synced)
	compare("10,000 keys, "+layout, callers,
		func(caller, n int) { add(set, keys()[keyOf(caller, n)], 1) },
		func(caller, n int) { put(keyOf(caller, n)) })
	var mu sync.Mutex
	compare("one key, "+layout, callers,
		func(int, int) { add(set, "0", 1) },
		func(int, int) {
			mu.Lock()
			defer mu.Unlock()
			put(0)
		})
}

// reads compares with an ask to a named pool's rank, in the caller's process and in another.
func reads() {
	url, stop := startServers(1, false)
	defer stop()
	node := connect(url)
	defer func() { check(node.Close(ctx)) }()
	set := spawn(node, actor.Durable())
	pool := must(actor.SpawnPool(ctx, node.System(), 1, func(context.Context) (*counter, error) { return &counter{}, nil }, actor.Name("pool")))
	add(set, "0", 1)
	read := func(name string, set *actor.Keyed[*counter], pool *actor.Pool[*counter]) {
		compare(name, 1, func(int, int) { add(set, "0", 0) }, func(int, int) { must(actor.Ask(ctx, pool.Rank(0), (*counter).Add, 0)) })
	}
	read("a call that changes nothing, on its node", set, pool)
	other := connect(url)
	defer func() { check(other.Close(ctx)) }()
	read("a call that changes nothing, from another node",
		must(actor.LookupKeyed[*counter](ctx, other.System(), "counters")), must(actor.LookupPool[*counter](ctx, other.System(), "pool")))
}

func memory() uint64 {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return m.HeapAlloc + m.StackInuse
}

// stored writes records as a host would, and has a new process take all shards over.
func stored() {
	url, stop := startServers(1, false)
	defer stop()
	node := connect(url)
	defer func() { check(node.Close(ctx)) }()
	check(spawn(node, actor.Durable()).Stop(ctx))
	js := must(jetstream.New(node.System().Bus().Conn(), jetstream.WithPublishAsyncMaxPending(4096)))
	store, data, count := keystore.New(keystore.Config{Namespace: "troupe"}, "counters"), sampleRecord(), 0
	for _, size := range []int{100_000, 1_000_000} {
		for ; count < size; count++ {
			must(js.PublishAsync(store.Subject(strconv.Itoa(count)), data, jetstream.WithStallWait(time.Minute)))
		}
		<-js.PublishAsyncComplete()
		ready, stop := start("takeover", url)
		fmt.Printf("| %d stored keys | %s |\n", size, ready())
		stop()
	}
}

// takeOver times a host's start until a reminder that was due has fired, and then measures its memory.
func takeOver(args []string) string {
	node := connect(args[0])
	set, due := spawn(node, actor.Durable()), time.Now().Add(time.Second)
	check(actor.Do(ctx, set.Key("alarm"), (*counter).RingAt, due))
	check(set.Stop(ctx))
	time.Sleep(time.Until(due))

	began := time.Now()
	for set = spawn(node, actor.Durable()); rung.Load() == 0; {
		time.Sleep(100 * time.Microsecond)
	}
	took := time.Since(began)
	all, before := keys(), memory()
	each(activeKeys, func(i int) { add(set, all[i], 1) })
	time.Sleep(100 * time.Millisecond)
	after := memory()
	check(node.Close(ctx))
	return strings.Join([]string{took.Round(100 * time.Microsecond).String(), fmt.Sprintf("%.1f MiB", float64(after)/(1<<20)),
		fmt.Sprintf("%d bytes an active key", (after-before)/activeKeys)}, " | ")
}

// reminders has them come due within a second, for keys that are not active.
func reminders() {
	const count = 100_000
	url, stop := startServers(1, false)
	defer stop()
	node := connect(url)
	defer func() { check(node.Close(ctx)) }()
	set := spawn(node, actor.Durable(), actor.Idle(time.Millisecond))
	remind := func(prefix string, count int, due time.Time) {
		each(count, func(i int) {
			check(actor.Do(ctx, set.Key(prefix+strconv.Itoa(i)), (*counter).RingAt, due.Add(time.Duration(i)*time.Second/time.Duration(count))))
		})
	}
	began := time.Now()
	remind("trial", count/20, began.AddDate(1, 0, 0))
	due := time.Now().Add(30 * time.Since(began))
	remind("", count, due)
	check(set.Stop(ctx))
	if rung.Load() > 0 {
		check(fmt.Errorf("%d reminders were due before all were set", rung.Load()))
	}
	spawn(node, actor.Durable())
	time.Sleep(time.Until(due))
	peak := memory()
	for time.Sleep(time.Second); rung.Load() < count; time.Sleep(time.Second) {
		peak = max(peak, memory())
	}
	fmt.Printf("| %d reminders | %d fired within %.0f s | at most %.0f MiB |\n", count, rung.Load(), time.Since(due).Seconds(), float64(peak)/(1<<20))
}
